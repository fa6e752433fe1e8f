"""Pi, with the session's tools and no others."""

import asyncio
import json
import logging
import os
import select
import shutil
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from authz.formats.text import quoted
from authz.vocabulary.errors import ConfigError
from launcher.agents import pi_arguments
from launcher.agents.invocation import Invocation
from launcher.session import LiveSession

if TYPE_CHECKING:
    from launcher.relay.server import Relay

log = logging.getLogger(__name__)

EXTENSION = Path(__file__).with_name("pi_extension.mjs")
_DISCOVERY_OFF = ("--no-extensions", "--no-skills", "--no-prompt-templates", "--no-themes", "--no-context-files")
_APIS = {"openai": "openai-completions", "anthropic": "anthropic-messages"}
_PROVIDER = "capgate"
_INPUT_SECONDS = 3


def user_input(command: Invocation) -> set[str]:
    """Interactive mode supplies nothing: only Pi sees those prompts, and the launcher cannot trust Pi."""
    return {"interactive": set(), "print": {"typed"}, "rpc": {"typed", "chosen"}}[pi_arguments.parse(command).mode]


@asynccontextmanager
async def adapt(
    command: Invocation,
    session: LiveSession,
    chosen: Sequence[Any],
    folder: Path,
    relay: "Relay | None",
    sandboxed: bool,
) -> AsyncIterator[Invocation]:
    parsed = pi_arguments.parse(command)
    if (program := shutil.which("pi")) is None:
        raise ConfigError("Pi is not on PATH. Install it: `npm install -g @earendil-works/pi-coding-agent`.")
    if sandboxed and relay is None:
        raise ConfigError("In the sandbox, Pi reaches a model only through the relay. Add a `model:` section.")
    if chosen and parsed.mode == "rpc":
        raise ConfigError("In RPC mode each prompt is a turn. Leave out --chosen, and give the prompt a `chosen` list.")
    tools = [tool["name"] for tool in await session.server.list_tools()]
    for name in tools:
        # Pi reads * as a wildcard, and a leading + or - as a change to its built-in tools.
        if set(name) & set(",*") or name.startswith(("+", "-")) or name != name.strip():
            raise ConfigError(f"Pi cannot name the tool {quoted(name)} in its list. Leave it out of the profile.")
    async with AsyncExitStack() as stack:
        _write_folder(folder, relay)
        # --no-builtin-tools would not be enough, because any extension could switch bash back on.
        argv = [program, "--tools", ",".join(tools), *_DISCOVERY_OFF, "--extension", str(EXTENSION)]
        if relay:
            argv += ["--provider", _PROVIDER, "--model", relay.provider.name]
        env = {
            "PI_CODING_AGENT_DIR": str(folder / "config"),
            "PI_CODING_AGENT_SESSION_DIR": str(folder / "sessions"),
            "PI_OFFLINE": "1",
            "CAPGATE_PI_TOOLS": json.dumps(tools),
            "CAPGATE_PI_MODE": parsed.mode,
        }
        stdin, stdout = command.stdin, command.stdout
        if parsed.mode == "rpc":
            from launcher.agents.pi_rpc import filtered

            stdin, stdout = await stack.enter_async_context(filtered(stdin, stdout, session.start_turn))
        elif parsed.mode == "print" or chosen:
            # Files and piped input do not count as typed, since they often hold other people's text.
            await session.start_turn(chosen, "\n".join(parsed.messages))
        has_prompt = parsed.messages or any(word.startswith("@") for word in parsed.arguments)
        if parsed.mode == "print" and has_prompt and not await asyncio.to_thread(_has_input, stdin):
            stdin = os.open(os.devnull, os.O_RDONLY)
            stack.callback(os.close, stdin)
        yield Invocation([*argv, *parsed.arguments], folder / "work", env, parsed.files, [folder], stdin, stdout)


def _write_folder(folder: Path, relay: "Relay | None") -> None:
    """The working folder stays empty: Pi reads .pi/ in it, whatever the flags."""
    (folder / "work").mkdir(parents=True)
    (folder / "config").mkdir()
    files: dict[str, Any] = {
        "settings.json": {"enableInstallTelemetry": False},
        "keybindings.json": {"app.suspend": []},  # In the sandbox, no shell could resume it.
    }
    if relay:
        provider = relay.provider
        files["models.json"] = {
            "providers": {
                _PROVIDER: {
                    "baseUrl": relay.url,
                    "api": _APIS[provider.api],
                    "apiKey": relay.password,  # Pi's versions differ in how they name a variable here.
                    "models": [{"id": name} for name in (provider.name, *provider.other_names)],
                }
            }
        }
    for name, content in files.items():
        (folder / "config" / name).write_text(json.dumps(content))


def _has_input(stdin: int) -> bool:
    """Pi reads its input to the end before it begins, so it would hang on a pipe that is only held open."""
    with suppress(OSError):  # Windows cannot tell.
        if os.isatty(stdin):
            return False
        if not select.select([stdin], [], [], _INPUT_SECONDS)[0]:
            log.warning("Nothing came on standard input in %s s, so Pi starts without it.", _INPUT_SECONDS)
            return False
    return True
