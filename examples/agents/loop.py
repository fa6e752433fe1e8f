"""A hand-written agent loop on a Capgate session."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import story

import capgate

Message = dict[str, Any]
Model = Callable[[list[Message], list[capgate.ToolSpec]], Awaitable[Message]]
"""Yours puts the messages and the tools into your provider's form, and its reply into this one."""


async def answer(model: Model, session: capgate.Session, task: str) -> str:
    messages: list[Message] = [{"role": "user", "text": task}]
    while True:
        await session.count_model_request()  # Raises BudgetExhausted, which ends a loop that would not end.
        reply = await model(messages, await session.list_tools())
        messages.append(reply)
        if not reply["calls"]:
            return str(reply["text"])
        for name, arguments in reply["calls"]:
            # No check belongs here. A denial comes back as text that tells the model what it can do next.
            seen = await session.call_tool(name, arguments)
            messages.append({"role": "tool", "text": seen.text, "is_error": seen.is_error})


async def scripted_model(messages: list[Message], tools: list[capgate.ToolSpec]) -> Message:
    results = [(message["is_error"], message["text"]) for message in messages if message["role"] == "tool"]
    if len(results) < len(story.CALLS):
        return {"role": "assistant", "text": "", "calls": [story.CALLS[len(results)]]}
    return {"role": "assistant", "text": story.report([tool.name for tool in tools], results), "calls": []}


if __name__ == "__main__":
    story.main(partial(answer, scripted_model))
