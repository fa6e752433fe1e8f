"""Finding rules that compile, but cannot do what their author meant. `rules.py` is the way in."""
