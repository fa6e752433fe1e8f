import sys

from capgate.shadowing import require_own_packages

# `python -m` looks for modules in the working folder first.
try:
    require_own_packages()
except ImportError as error:
    sys.exit(f"{error} Or run the `capgate` command, which ignores the working folder.")

from capgate.cli import main

main()
