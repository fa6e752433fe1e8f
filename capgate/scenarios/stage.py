"""A throw-away folder that holds one of the shipped examples, and sessions in it."""

import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from pathlib import Path

from authz.config.file import Config
from authz.formats.text import visible
from authz.vocabulary.errors import ConfigError
from capgate.setup import examples
from launcher.enforcement import Ability
from launcher.host import Launcher, start_launcher
from launcher.opening import Hosting
from launcher.scope_request import ScopeRequest
from launcher.session import LiveSession, open_session


@contextmanager
def staged(example: str, keep: Path | None = None) -> Iterator[Config]:
    """The example's config, in `keep` or else in a folder that is removed afterwards."""
    if keep:
        yield _copy(example, keep.absolute())
        return
    with tempfile.TemporaryDirectory(prefix="capgate-", ignore_cleanup_errors=True) as folder:
        yield _copy(example, Path(folder))


@asynccontextmanager
async def launched(config: Config) -> AsyncIterator[Launcher]:
    """One authz process for many sessions."""
    async with start_launcher(config) as launcher:
        await launcher.adopt_config()
        yield launcher


def new_session(launcher: Launcher, asked: ScopeRequest) -> AbstractAsyncContextManager[LiveSession]:
    return open_session(launcher, asked, Hosting("capgate experiment", Ability.ALL))


def _copy(example: str, folder: Path) -> Config:
    name = visible(str(folder))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise ConfigError(f"{name}: this folder is not empty. Name a new one.")
    except OSError as error:
        raise ConfigError(f"{name}: cannot be written: {error.strerror}. Name another folder.") from None
    examples.example(example).write(folder / "capgate.yaml")
    return Config(folder / "capgate.yaml")
