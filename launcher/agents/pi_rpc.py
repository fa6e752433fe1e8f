"""The filter between a host program and Pi's RPC mode. No flag removes that mode's `bash` command."""

import asyncio
import json
import os
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import CancelledError
from contextlib import asynccontextmanager, suppress
from typing import Any

from authz.formats.text import quoted
from authz.vocabulary import limits
from authz.vocabulary.errors import CapgateError, Refused

_USER_MESSAGES = ("prompt", "steer", "follow_up")
# Left out: bash and abort_bash; export_html and switch_session, which take a path; and whatever a later Pi adds.
_PASSED = (
    *_USER_MESSAGES,
    *("abort", "abort_retry", "compact", "new_session", "fork", "clone", "extension_ui_response"),
    *("get_state", "get_messages", "get_commands", "get_available_models", "get_session_stats"),
    *("get_fork_messages", "get_last_assistant_text", "cycle_model", "cycle_thinking_level"),
    *("set_model", "set_thinking_level", "set_steering_mode", "set_follow_up_mode", "set_session_name"),
    *("set_auto_compaction", "set_auto_retry", "clear_queue", "get_available_thinking_levels"),
    *("get_entries", "get_tree"),
)
_PIECE_BYTES = limits.MIB
_DRAIN_SECONDS = 10


@asynccontextmanager
async def filtered(
    stdin: int, stdout: int, start_turn: Callable[[list[Any], str], Awaitable[None]]
) -> AsyncIterator[tuple[int, int]]:
    """Gives the descriptors for Pi's standard input and output. Each message from the user starts a turn."""
    loop = asyncio.get_running_loop()
    pi_stdin, to_pi = os.pipe()
    from_pi, pi_stdout = os.pipe()
    writing = threading.Lock()

    async def turn(command: dict[str, Any]) -> None:
        chosen, message = command.pop("chosen", []), command.get("message")
        if not isinstance(chosen, list) or not isinstance(message, str):
            raise Refused("`message` must be text, and `chosen`, if it is given, a list of values.")
        await start_turn(chosen, message)

    def commands() -> None:
        with suppress(OSError, RuntimeError, CancelledError), open(stdin, "rb", closefd=False) as lines:
            for line in filter(bytes.strip, lines):
                command: dict[str, Any] = {}
                try:
                    command = _parse(line)
                    if command.get("type") not in _PASSED:
                        raise Refused(f"The command {quoted(command.get('type'))} is not passed on to Pi.")
                    if command["type"] in _USER_MESSAGES:
                        asyncio.run_coroutine_threadsafe(turn(command), loop).result()
                except CapgateError as error:
                    with writing:
                        _write(stdout, _refusal(command, error))
                else:
                    # Pi gets the parsed command, so it cannot read the original line in another way.
                    _write(to_pi, json.dumps(command).encode() + b"\n")
        os.close(to_pi)

    def events() -> None:
        with suppress(OSError), os.fdopen(from_pi, "rb") as lines:
            while piece := lines.readline(_PIECE_BYTES):
                with writing:  # A refusal never lands in the middle of a line.
                    _write(stdout, piece)
                    while not piece.endswith(b"\n") and (piece := lines.readline(_PIECE_BYTES)):
                        _write(stdout, piece)

    output = threading.Thread(target=events, daemon=True)
    output.start()
    threading.Thread(target=commands, daemon=True).start()
    try:
        yield pi_stdin, pi_stdout
    finally:
        os.close(pi_stdin)
        os.close(pi_stdout)
        await asyncio.to_thread(output.join, _DRAIN_SECONDS)


def _parse(line: bytes) -> dict[str, Any]:
    try:
        command = json.loads(line)
    except (ValueError, RecursionError):
        command = None
    if not isinstance(command, dict):
        raise Refused("A command is one JSON object on one line.")
    return command


def _refusal(command: dict[str, Any], error: CapgateError) -> bytes:
    """A response in the form that Pi uses for its own errors."""
    response = {"type": "response", "command": command.get("type", "parse"), "success": False}
    identity = {"id": command["id"]} if "id" in command else {}
    return json.dumps(identity | response | {"error": f"Capgate: {error}"}).encode() + b"\n"


def _write(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]
