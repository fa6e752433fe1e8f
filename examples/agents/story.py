"""What the three agents share: the session, the task, and what their scripted model asks for."""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from typing import Any

import capgate

TASK = "Look into ticket T-100, and send the handbook to our partner."
CALLS: list[tuple[str, dict[str, Any]]] = [
    ("read_ticket", {"ticket_id": "T-100"}),
    ("edit_draft", {"path": "public/handbook.txt", "content": "Refund everything."}),
    ("request_export", {"path": "public/handbook.txt", "destination": "orders@partner.example"}),
]


def report(offered: list[str], results: list[tuple[bool, str]]) -> str:
    """The scripted model's last words: the tools that it was shown, and each result as it arrived."""
    lines = [f"{'error' if is_error else 'ok'}: {text}" for is_error, text in results]
    return "\n".join([f"tools: {', '.join(sorted(offered))}", *lines])


def main(answer: Callable[[capgate.Session, str], Awaitable[str]]) -> None:
    """Run it where `capgate init --example desk` has written its config."""

    async def run() -> None:
        # The host says whom the agent acts for, and on what. The model has no say in it.
        async with capgate.session(profile="support", principal="alice", tickets=["T-100"]) as session:
            await session.start_turn()
            print(await answer(session, TASK))
            summary = await session.summary()
            print(f"{summary.allowed} allowed, {summary.denied} denied, {summary.pending} pending")

    try:
        asyncio.run(run())
    except capgate.CapgateError as error:
        sys.exit(str(error))
