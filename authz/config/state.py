"""Which files in `.capgate/` belong to which config.

An embedded config puts its policy in force at each start, so two of them must never share a store. The first to ask
for a file gets `.capgate/NAME`, and each later one gets its own under `.capgate/configs/`. `configs.json` records
that by the config's name, so the folder can be moved or copied, and by its file and contents, so it can be renamed.
"""

import hashlib
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from authz.config.file import Config
from authz.formats.text import visible
from authz.formats.values import object_at
from authz.system import platform
from authz.system.files import write_whole, writing_to
from authz.system.sqlitefile import is_in_use
from authz.system.textfile import read_text
from authz.vocabulary.errors import ConfigError, Unavailable
from authz.vocabulary.ids import new_id

VERSION = 1
_WAIT_SECONDS = 30
_VERSION_LINE = re.compile(r"""(^|[{,])\s?["']?version["']? *: *1(?![\d.])""", re.MULTILINE)


class _Owner(msgspec.Struct):
    name: str
    digest: str
    """The digest of the config's settings when it was last used."""
    inode: int = 0
    """The inode of its file at that time. It tells a config that was renamed from a copy of it."""
    files: dict[str, str] = {}
    """Where each of its files is, below the state folder."""


class _OwnersFile(msgspec.Struct):
    version: int
    configs: list[_Owner] = []


def own_file(config: Config, name: str) -> Path:
    """Where the config keeps the state file `name`."""
    with file_owners(config) as owners:
        return owners.file_of(config, name)


def named_store(config: Config) -> Path | str | None:
    """The SQLite file or the URL under `store:`, if there is one."""
    if not (written := config.section("store", str, "")):
        return None
    url = config.expand(written)
    return config.resolve(url.removeprefix("sqlite:").removeprefix("//")) if url.startswith("sqlite:") else url


def has_service(config: Config) -> bool:
    """Whether it is the config of an authz service, or of a client of one."""
    return any(map(object_at(config.data, "authz").get, ("address", "listen")))


def applies_own_policy(config: Config) -> bool:
    return not has_service(config) and config.data.get("profiles") is not None


def other_configs(config: Config) -> list[Config]:
    """The other YAML files in the config's folder that load as configs."""
    found: list[Config] = []
    for path in sorted({*config.folder.glob("*.yaml"), *config.folder.glob("*.yml")}):
        if path.is_file() and not any(_same_file(path, known.path) for known in (config, *config.included, *found)):
            # The version is looked for first, since parsing all of a project's YAML files would be slow.
            with suppress(ConfigError, OSError):
                if _VERSION_LINE.search(read_text(path)) and len((other := Config(path)).data) > 1:
                    found.append(other)
    return found


class FileOwners:
    def __init__(self, state: Path, owners: list[_Owner]) -> None:
        self._state = state
        self._base = state.resolve().parent
        self._owners = owners

    def is_claimed(self, name: str) -> bool:
        """Whether some config owns `.capgate/NAME`."""
        return any(owner.files.get(name) == name for owner in self._owners)

    def file_of(self, config: Config, name: str, afresh: bool = False) -> Path:
        """With `afresh`, a new config does not take over from one that is gone, and a lost folder is made again."""
        self._follow_moves(config)
        owner = self._named(config) or self._renamed(config, guess=not afresh)
        if self.is_claimed(name) and not applies_own_policy(config) and not (owner and name in owner.files):
            return self._state / name  # Replicas and operators' configs are meant to share.
        if owner is None:
            self._owners.append(owner := _Owner("", ""))
        owner.name, (owner.inode, owner.digest) = self._name_of(config), _identity(config)
        if not afresh and (lost := [file for file in owner.files.values() if not (self._state / file).parent.exists()]):
            raise ConfigError(
                f"{self._state / lost[0]}: its folder is missing. New state would refill spent limits and lift every "
                f"block. Restore it, or start afresh on purpose with `capgate store reset --config {config.name}`."
            )
        if name not in owner.files:
            owner.files[name] = f"{self._folder_of(owner)}/{name}" if self.is_claimed(name) else name
        for file in owner.files.values():
            (self._state / file).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        return self._state / owner.files[name]

    def _follow_moves(self, config: Config) -> None:
        """State goes with a renamed file, even if another config has taken the old name since."""
        if (named := self._named(config)) and (named.inode, named.digest) == _identity(config):
            return
        names = {_identity(each): self._name_of(each) for each in (config, *other_configs(config))}
        moves = [(owner, names.get((owner.inode, owner.digest), owner.name)) for owner in self._owners]
        kept = {name for owner, name in moves if name == owner.name}
        for owner, name in moves:
            if name not in kept:  # A file that was moved over another config counts as an edit of that one.
                owner.name = name

    def _named(self, config: Config) -> _Owner | None:
        return next((owner for owner in self._owners if _same_file(self._base / owner.name, config.path)), None)

    def _renamed(self, config: Config, guess: bool) -> _Owner | None:
        """The owner whose config file is gone and which `config` succeeds, if any. Raises if that is unclear."""
        orphans = [owner for owner in self._owners if not (self._base / owner.name).exists()]
        same = [owner for owner in orphans if owner.digest == _digest(config)]
        if len(same) == 1:
            return same[0]
        if not (orphans and guess and applies_own_policy(config)):
            return None
        newcomers = [other for other in other_configs(config) if applies_own_policy(other) and not self._named(other)]
        left = same or [owner for owner in orphans if owner.digest not in map(_digest, newcomers)]
        if not left:
            return None
        rivals = [other for other in newcomers if all(_digest(other) != owner.digest for owner in orphans)]
        if len(left) == 1 and not rivals and not any(is_in_use(self._state / file) for file in left[0].files.values()):
            return left[0]  # It was both renamed and edited.
        raise ConfigError(
            visible(
                f"{config.name}: {self._state} holds the state of {' and '.join(owner.name for owner in left)}, which "
                "is gone, and this config may or may not be its successor. If it is, give it the old name, run "
                "`capgate sessions list` on it, and rename it again without editing it. If it is a new config, run "
                f"`capgate store reset --config {config.name}`."
            )
        )

    def _name_of(self, config: Config) -> str:
        """The config's name in the record. Only a link within its folder is followed: another's target may vary."""
        folder, target = config.folder.resolve(), config.path.resolve()
        path = target if target.parent == folder else folder / config.path.name
        return Path(os.path.relpath(path, self._base)).as_posix()

    @staticmethod
    def _folder_of(owner: _Owner) -> str:
        folders = (file.rpartition("/")[0] for file in owner.files.values() if "/" in file)
        return next(folders, None) or f"configs/{new_id(Path(owner.name).stem[:40], 4)}"


@contextmanager
def file_owners(config: Config) -> Iterator[FileOwners]:
    """Records what the block has claimed. Other processes wait their turn."""
    path = config.state_folder() / "configs.json"
    with writing_to(path), path.with_suffix(".lock").open("ab") as lock:
        deadline = time.monotonic() + _WAIT_SECONDS
        while not platform.try_lock(lock.fileno()):
            if time.monotonic() > deadline:
                raise Unavailable(f"Another process holds {lock.name}. Resume or end it, and try again.")
            time.sleep(0.005)
        record = _read(path)
        before = msgspec.json.encode(record)
        yield FileOwners(path.parent, record.configs)
        if (after := msgspec.json.encode(record)) != before:
            write_whole(path, msgspec.json.format(after) + b"\n")


def _read(path: Path) -> _OwnersFile:
    advice = "It says which config owns which store. Restore it from a backup, or move the whole folder aside."
    if not path.exists():
        if any(path.parent.glob("configs/*/*")):
            raise ConfigError(f"{path}: is missing. {advice}")
        return _OwnersFile(VERSION)
    try:
        data = msgspec.json.decode(path.read_bytes())
        if isinstance(data, dict) and type(version := data.get("version")) is int and version > VERSION:
            raise ConfigError(f"{path}: has version {version}, and this release reads {VERSION}. Upgrade Capgate.")
        return msgspec.convert(data, _OwnersFile)
    except msgspec.DecodeError:
        raise ConfigError(f"{path}: is damaged. {advice}") from None


def _identity(config: Config) -> tuple[int, str]:
    return config.path.stat().st_ino, _digest(config)


def _digest(config: Config) -> str:
    return hashlib.sha256(ascii(config.data).encode()).hexdigest()


def _same_file(one: Path, other: Path) -> bool:
    try:
        return one.samefile(other)
    except OSError:
        return False
