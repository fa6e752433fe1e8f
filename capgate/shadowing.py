"""Noticing a user's own `launcher.py` or `authz.py`, which Python would import in place of our package."""

from importlib.util import find_spec
from pathlib import Path

_PACKAGES = ("authz", "launcher", "tool_server")


def require_own_packages() -> None:
    """Raises an ImportError that names the file in the way. It runs none of that file's code."""
    installed = Path(__file__).resolve().parent.parent
    for name in _PACKAGES:
        spec = find_spec(name)
        if spec and spec.origin and Path(spec.origin).resolve() != installed / name / "__init__.py":
            theirs = Path(spec.origin).parent if spec.submodule_search_locations else Path(spec.origin)
            raise ImportError(
                f"{theirs} hides Capgate's own package `{name}`, because Python finds it first. "
                f"Rename it, for example to my_{theirs.name}, or move it into a package of your own.",
                name=name,
                path=str(theirs),
            )
