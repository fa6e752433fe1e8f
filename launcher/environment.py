"""What an agent on the host inherits of the launcher's environment: everything but Capgate's secrets."""

import json
import os
import shutil
import sysconfig
from collections.abc import Mapping
from pathlib import Path

from authz.config.file import VARIABLE, Config

_CREDENTIALS = frozenset({"CAPGATE_CONFIG", "VAULT_TOKEN", "VAULT_CLIENT_CERT", "VAULT_CLIENT_KEY"})
_STORE_CREDENTIALS = frozenset({"PGPASSWORD", "PGPASSFILE", "PGSERVICE", "PGSERVICEFILE", "PGSSLCERT", "PGSSLKEY"})
_NEVER_SECRET = frozenset(
    {"HOME", "LANG", "LOGNAME", "PATH", "PWD", "SHELL", "TERM", "TMPDIR", "TZ", "USER"}
    | {"APPDATA", "LOCALAPPDATA", "SYSTEMROOT", "TEMP", "TMP", "USERNAME", "USERPROFILE"}
)


def without_key(model_key: str) -> dict[str, str]:
    """This process's environment, without any variable whose value is the model's key."""
    return {name: value for name, value in os.environ.items() if not model_key or value.strip() != model_key}


def without_secrets(config: Config, environment: Mapping[str, str]) -> dict[str, str]:
    """Removes the variables that hold Capgate's secrets. One that was given a new value, as by the relay, stays."""
    names = {*_CREDENTIALS, *VARIABLE.findall(json.dumps(config.data))}
    if config.data.get("store"):
        names |= _STORE_CREDENTIALS
    names = {name.upper() for name in names} - _NEVER_SECRET  # Windows ignores case.
    return {
        name: value for name, value in environment.items() if name.upper() not in names or value != os.environ.get(name)
    }


def search_path(path: str, endpoint_folder: Path) -> str:
    """`path`, extended so that `capgate connect` is found, and finds its endpoint."""
    scripts = [] if shutil.which("capgate", path=path) else [sysconfig.get_path("scripts")]
    return os.pathsep.join(filter(None, [path, *scripts, str(endpoint_folder)]))
