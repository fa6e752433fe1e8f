"""capgate login, and capgate logout"""

import asyncio
import os
import sys
import threading
import webbrowser
from collections.abc import Sequence
from contextlib import suppress
from urllib.parse import parse_qs, urlsplit

import click

from authz.config.file import Config
from authz.formats.text import quoted, visible
from authz.system import platform
from authz.vocabulary.errors import ConfigError, Refused, did_you_mean
from capgate.cli.options import config_option
from tool_server.lockfile import read_pins
from tool_server.settings import server_settings
from tool_server.upstream.login import Login

_WAIT_SECONDS = 600
_PAGE = b"HTTP/1.0 200 OK\r\nContent-Type: text/plain\r\n\r\nYou can close this tab, and go back to the terminal.\n"
_NOT_FOUND = b"HTTP/1.0 404 Not Found\r\n\r\n"


@click.command()
@click.argument("server")
@click.option("--no-browser", is_flag=True, help="Only print the address, to open it on another machine.")
@click.option("--scope", "scopes", multiple=True, metavar="SCOPE", help="Also ask for this scope. May be repeated.")
@config_option
def login(config: Config, server: str, no_browser: bool, scopes: tuple[str, ...]) -> None:
    """Log in to a server that has `oauth`. Sessions that are running use the new login at once."""
    platform.run(log_in(config, server, not no_browser, scopes))
    if server not in read_pins(config):
        click.echo("If `init` added this server, run `capgate init --from FILE --add` next, to draft its grants.")
        click.echo(f"If you added it by hand, review its tools with `capgate pin {server}`.")


@click.command()
@click.argument("server")
@config_option
def logout(config: Config, server: str) -> None:
    """Delete a server's login, and ask its authorization server to revoke it."""
    revoked = platform.run(_login_of(config, server).end())
    if revoked is None:
        click.echo(f'There was no login to "{server}".')
    elif revoked:
        click.echo(f'Logged out of "{server}".')
    else:
        click.echo(f'Logged out of "{server}". Its tokens are deleted here, but were not revoked: do that at its site.')


async def log_in(config: Config, server: str, browser: bool = True, scopes: Sequence[str] = ()) -> None:
    """Talks to the person at the terminal. Raises a CapgateError if no login comes of it."""
    if not ((settings := server_settings(config).get(server)) is None or settings.oauth or not settings.url):
        raise ConfigError(f'Server "{server}" would not use a login. Give it `oauth: true` in {config.name}.')
    flow, redirect = _login_of(config, server), _Redirect()
    listener, redirect_uri = await redirect.listen(flow.redirect_uri)
    try:
        request = await flow.start(redirect_uri, " ".join(scopes).split())
        redirect.state = request.state
        click.echo(f'To log in to "{server}", open this address in a browser:\n\n  {visible(request.url)}\n')
        click.echo("On another machine, the browser ends at a page that does not load. Paste that page's address here.")
        if browser and _has_browser():
            threading.Thread(target=webbrowser.open, args=(request.url,), daemon=True).start()
        await flow.finish(await redirect.wait())
    finally:
        listener.close()
    click.echo(f'Logged in to "{server}".')


def _login_of(config: Config, server: str) -> Login:
    servers = server_settings(config)
    if server not in servers:
        raise ConfigError(f"{config.name} has no server {quoted(server)}.{did_you_mean(server, servers)}")
    if not servers[server].url:
        raise ConfigError(f'Server "{server}" has no `url`, and so no login. Give it its credentials in `env`.')
    return Login(config, server, servers[server])


def _has_browser() -> bool:
    """Without a display, Python would start a text browser in this terminal."""
    return (
        platform.WINDOWS or sys.platform == "darwin" or any(map(os.getenv, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
    )


class _Redirect:
    """The address that the browser is sent back to. It arrives at our port, or else the person pastes it."""

    def __init__(self) -> None:
        self.state = ""
        self._origin = ""
        self._loop = asyncio.get_running_loop()
        self._address: asyncio.Future[str] = self._loop.create_future()

    async def listen(self, redirect_uri: str) -> tuple[asyncio.Server, str]:
        try:
            url = urlsplit(redirect_uri)
            if url.scheme != "http" or url.hostname not in ("127.0.0.1", "::1", "localhost") or url.port is None:
                raise ValueError(redirect_uri)
        except ValueError:
            raise ConfigError("Write `redirect_uri` as http://127.0.0.1:PORT/PATH, or with localhost.") from None
        try:
            listener = await asyncio.start_server(self._serve, url.hostname, url.port)
        except OSError:
            raise ConfigError(f"Port {url.port} is in use. Free it, or set `redirect_uri` under `oauth`.") from None
        self._origin = f"http://{url.netloc.rpartition(':')[0]}:{listener.sockets[0].getsockname()[1]}"
        return listener, self._origin + redirect_uri.partition(url.netloc)[2]

    async def wait(self) -> str:
        typed = asyncio.create_task(self._read_pasted())
        try:
            return await asyncio.wait_for(self._address, _WAIT_SECONDS)
        except TimeoutError:
            raise Refused(f"No one logged in within {_WAIT_SECONDS // 60} minutes. Run this again.") from None
        finally:
            typed.cancel()

    def _take(self, address: str) -> bool:
        is_ours = parse_qs(address.partition("?")[2].partition("#")[0]).get("state") == [self.state]
        if is_ours and not self._address.done():
            self._address.set_result(address)
        return is_ours

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # A browser may open a spare connection and send nothing on it, which is cancelled at the end.
        with suppress(OSError, EOFError, IndexError, asyncio.LimitOverrunError, asyncio.CancelledError):
            target = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").split(" ")[1]
            writer.write(_PAGE if self._take(self._origin + target) else _NOT_FOUND)
        writer.close()

    async def _read_pasted(self) -> None:
        while line := await _next_line():
            if line.strip() and not self._take(line.strip().strip("'\"<>")):
                click.echo("That is not this login's address. Paste all of it, from http:// to the end.", err=True)


async def _next_line() -> str:
    """Empty at the end of the input. It leaves no thread behind, which would take the answer to a later question."""
    line = b""
    with suppress(OSError, ValueError):
        while not line.endswith(b"\n"):
            if not _can_read():
                await asyncio.sleep(0.05)
            elif byte := os.read(sys.stdin.fileno(), 1):
                line += byte
            else:
                break
    return line.decode(errors="replace")


if sys.platform == "win32":

    def _can_read() -> bool:
        import msvcrt

        return msvcrt.kbhit()

else:

    def _can_read() -> bool:
        import select

        return bool(select.select([sys.stdin], [], [], 0)[0])
