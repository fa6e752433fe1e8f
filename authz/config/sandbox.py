"""`sandbox:`, as a profile or a server writes it."""

import ipaddress
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from authz.config.destinations import Destination, check_entry, parse_destinations
from authz.config.model import Model, true_means_defaults
from authz.formats.text import quoted


def _no_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("This text holds a NUL character. Remove it.")
    return text


def _check_glob(glob: str) -> str:
    """Refuses what other kinds of glob understand, since here it would silently hide nothing."""
    segments = glob.removeprefix("!").split("/")
    if set(glob) & set("{}\\"):
        raise ValueError(f"The glob {quoted(glob)} has braces or a backslash. List each glob, with / in it.")
    if any("**" in segment and segment != "**" for segment in segments):
        raise ValueError(f"The glob {quoted(glob)} has ** inside a segment. Let it stand alone, as in **/*.pem.")
    if ".." in glob.partition("*")[2].split("/"):
        raise ValueError(f"The glob {quoted(glob)} has .. after a wildcard. Write the resolved path.")
    return glob


def _hides_something(globs: list[str]) -> list[str]:
    if globs and all(glob.startswith("!") for glob in globs):
        raise ValueError("A glob that begins with ! is only an exception to the others. Add what to hide.")
    return globs


def _check_range(text: str) -> str:
    try:
        ipaddress.ip_network(text)
    except ValueError:
        raise ValueError(f"{quoted(text)} is not a range of addresses. Write one such as 10.20.0.0/16.") from None
    return text


def _switch_or_hosts(value: Any) -> Any:
    """A plain union would report each mistake twice: once as no list, and once as no boolean."""
    if isinstance(value, list) and all(isinstance(entry, str) for entry in value):
        return [check_entry(entry) for entry in value]
    if not isinstance(value, bool):
        raise ValueError("Write true, false or a list of hosts, such as [docs.example].")
    return value


_Text = Annotated[str, AfterValidator(_no_nul)]
_Name = Annotated[str, Field(min_length=1), AfterValidator(_no_nul)]


class Sandbox(Model):
    read: list[_Name] = []
    """Files and folders to mount read-only."""
    write: list[_Name] = []
    """Files and folders to mount writable."""
    hide: Annotated[list[Annotated[_Name, AfterValidator(_check_glob)]], AfterValidator(_hides_something)] = []
    """Globs of what the sandbox must not read in those mounts. One that begins with ! names files to leave open."""
    env: dict[Annotated[str, Field(pattern="^[A-Za-z_][A-Za-z0-9_]*$")], _Text] = {}
    """Variables to add to the clean environment."""
    user: _Name = "nobody"
    """Whom to run as, when Capgate is started by root."""
    network: Annotated[bool | list[str], BeforeValidator(_switch_or_hosts)] = False
    """The hosts that the sandbox may reach. `true`, for a server only, shares the host's network."""
    private_ranges: list[Annotated[str, AfterValidator(_check_range)]] = []
    """The addresses, besides public ones, to which a name in `network` may resolve."""

    @property
    def shares_network(self) -> bool:
        return self.network is True

    @property
    def destinations(self) -> list[Destination]:
        entries = self.network if isinstance(self.network, list) else []
        return [destination for entry in entries for destination in parse_destinations(entry)]


SandboxSetting = Annotated[Sandbox | None, BeforeValidator(true_means_defaults, json_schema_input_type=Sandbox | bool)]
