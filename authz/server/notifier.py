"""`notify:` tells a person of each new request for approval: on their desktop, or through a command of theirs.

A notice holds nothing that an agent wrote. What it does hold is passed as data, and never through a shell.
"""

import asyncio
import html
import json
import logging
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from authz.client.wire import plain
from authz.config.file import Config
from authz.config.model import Model, Text
from authz.config.state import has_service
from authz.formats.text import visible
from authz.v1 import operator_pb2 as pb

if TYPE_CHECKING:
    from authz.decision.engine import Engine
    from authz.decision.unit_of_work import UnitOfWork

log = logging.getLogger("capgate.notify")

_FIELDS = ("id", "tool", "principal", "session", "profile", "tickets", "deferred", "created", "expires")
_TITLE = "Capgate: a call waits for approval"
_TIMEOUT_SECONDS = 10
_CLOSE_SECONDS = 2
_APPLESCRIPT = ("on run argv", "display notification (item 2 of argv) with title (item 1 of argv)", "end run")
_POWERSHELL = (
    "Add-Type -AssemblyName System.Windows.Forms, System.Drawing; $icon = New-Object Windows.Forms.NotifyIcon; "
    "$icon.Icon = [Drawing.SystemIcons]::Information; $icon.Visible = $true; "
    f"$icon.ShowBalloonTip(5000, '{_TITLE}', $env:CAPGATE_TEXT, 'Info'); Start-Sleep 5; $icon.Dispose()"
)


class NotifySettings(Model):
    desktop: bool = False
    """Show a desktop notification."""
    command: Annotated[list[Text], Field(min_length=1)] | None = None
    """A program and its arguments. It gets the request as JSON on stdin, and a sentence in CAPGATE_TEXT."""


class Notifier:
    """Runs one program at a time, in a thread, so that no decision waits for it. A failure is only logged."""

    def __init__(self, config: Config) -> None:
        settings = config.section("notify", NotifySettings)
        self._desktop, self._folder = settings.desktop, config.folder
        self._command = [config.expand(word) for word in settings.command or ()]
        self._thread = ThreadPoolExecutor(1, "notify")
        self._config_flag = f" --config {shlex.quote(str(config.path))}"
        self._has_service = has_service(config)

    def listen_to(self, engine: "Engine") -> None:
        from authz.server.handlers.approvals import approval_summary

        def committed(work: "UnitOfWork") -> None:
            for contents in work.new_contents:
                self.notify(approval_summary(work.requests[contents.id], work.now))

        engine.listeners.append(committed)
        if self._has_service:
            self._config_flag = ""  # This is the service's config, and each approver has their own.

    def notify(self, approval: pb.Approval) -> None:
        whole = plain(approval)
        text = visible(
            f"An agent acting for {approval.principal} asks to call {approval.tool}. "
            f"Review it with: capgate approvals approve {approval.id}{self._config_flag}"
        )
        request = {name: whole[name] for name in _FIELDS}
        event = {"type": "approval.requested", "version": 1, "text": text, "approval": request}
        for command in filter(None, (desktop_command(text) if self._desktop else [], self._command)):
            self._thread.submit(self._run, command, text, json.dumps(event))

    async def close(self) -> None:
        """Gives the notices that wait a moment to leave, and drops the rest."""
        await asyncio.wait([asyncio.wrap_future(self._thread.submit(lambda: None))], timeout=_CLOSE_SECONDS)
        self._thread.shutdown(wait=False, cancel_futures=True)

    def _run(self, command: list[str], text: str, event: str) -> None:
        try:
            subprocess.run(
                command,
                input=f"{event}\n".encode(),
                stdout=subprocess.DEVNULL,  # Ours may be a protocol's stream.
                cwd=self._folder,
                env=os.environ | {"CAPGATE_TEXT": text},
                timeout=_TIMEOUT_SECONDS,
                check=True,
            )
        except (OSError, subprocess.SubprocessError) as error:
            # The error's own text would quote the arguments, which may hold a secret.
            cause = error.strerror if isinstance(error, OSError) else "it failed, or took too long"
            log.warning("No notification was sent by %s: %s. Check `notify:`.", visible(command[0]), cause)


def desktop_command(text: str) -> list[str]:
    if sys.platform == "win32":
        return ["powershell", "-NoProfile", "-NonInteractive", "-Command", _POWERSHELL]
    if sys.platform == "darwin":
        return ["osascript", *(word for line in _APPLESCRIPT for word in ("-e", line)), _TITLE, text]
    # notify-send reads backslash escapes, and the desktop then reads markup.
    return ["notify-send", "--app-name=Capgate", "--", _TITLE, html.escape(text, quote=False).replace("\\", "\\\\")]
