"""What has to be mounted for a program to start: the system, Capgate itself, and the program's own installation."""

import os
import shutil
import site
import sys
from collections.abc import Iterator
from pathlib import Path

from authz.formats.text import quoted
from authz.vocabulary.errors import ConfigError
from launcher.sandbox.layout import Layout

PACKAGES = Path(__file__).resolve().parents[2]
"""The folder that holds Capgate's packages: site-packages, or a checkout."""
SYSTEM_PATH = ("/usr/local/bin", "/usr/bin", "/bin")
_SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store"),
    *("/etc/alternatives", "/etc/ld.so.cache", "/etc/localtime", "/etc/os-release", "/etc/terminfo"),
    *("/etc/ssl/certs", "/etc/ssl/openssl.cnf", "/etc/pki/tls/certs", "/etc/pki/ca-trust"),
)
_NETWORK = ("/etc/hosts", "/etc/resolv.conf", "/etc/nsswitch.conf")
_INTERPRETER_DEPTH = 4


def system(network: bool) -> list[Path]:
    return [path for path in map(Path, _SYSTEM + (_NETWORK if network else ())) if path.exists()]


def import_path() -> list[str]:
    """The folders to add to sys.path in the sandbox, which has another home and no PYTHONPATH."""
    user_site = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    return [str(PACKAGES), *(folder for folder in user_site if Path(folder).is_dir())]


def capgate_itself() -> list[Path]:
    """Python and Capgate's packages. The rest of a checkout is not mounted."""
    packages = [PACKAGES / name for name in ("authz", "capgate", "launcher", "tool_server")]
    return [*_installation(Path(sys.executable)), *packages, *map(Path, import_path()[1:])]


def find(name: str, search_path: str, cwd: Path) -> Path:
    found = shutil.which(cwd / name if os.sep in name else name, path=search_path)
    if found is None:
        raise ConfigError(f"{quoted(name)}: no such program, or it is not executable. Check its name and PATH.")
    return Path(found).absolute()


def mount_program(layout: Layout, program: Path, search_path: str) -> None:
    """Mounts the program and its interpreter, but no path named by a file that an agent could have written."""
    for _ in range(_INTERPRETER_DEPTH):
        trusted = not layout.agent_controls(program)
        for path in _installation(program) if trusted else ():
            if not layout.agent_controls(path):
                layout.add(path)
        name = _interpreter(program)
        found = shutil.which(name, path=search_path) if name and (trusted or os.sep not in name) else None
        if found is None:
            return
        program = Path(found).absolute()


def _installation(program: Path) -> Iterator[Path]:
    yield program
    real = program.resolve()
    if modules := [folder for folder in real.parents if folder.name == "node_modules"]:
        yield modules[-1]
    environment = program.parent.parent
    if (environment / "pyvenv.cfg").is_file():
        # `python -m venv .` makes a whole project look like an environment.
        whole = not Path.cwd().is_relative_to(environment)
        yield from [environment] if whole else _existing(environment, "bin", "lib", "lib64", "pyvenv.cfg")
    if real.parent.name == "bin" and _first_line(real).startswith(b"\x7fELF"):
        yield from _existing(real.parent.parent, "lib", "lib64")


def _interpreter(program: Path) -> str | None:
    line = _first_line(program)
    words = os.fsdecode(line[2:]).replace("\0", " ").split() if line.startswith(b"#!") else []
    if words and Path(words[0]).name == "env":
        words = [word for word in words[1:] if not word.startswith("-") and "=" not in word]
    return words[0] if words else None


def _first_line(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.readline(4096)
    except OSError:
        return b""


def _existing(folder: Path, *names: str) -> list[Path]:
    return [folder / name for name in names if (folder / name).exists()]
