"""The smallest agent loop, over OpenAI's chat format. It holds no authorization logic."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from authz.formats import ijson
from authz.formats.ijson import JsonObject
from authz.vocabulary import limits
from authz.vocabulary.errors import BudgetExhausted, Unavailable
from authz.vocabulary.reasons import Denial
from capgate.scenarios.runner import Exchange, PlannedCall, Runner

MAX_REQUESTS = 10


class ChatModel(Protocol):
    async def complete(self, request: JsonObject) -> JsonObject: ...


@dataclass
class Conversation:
    replies: list[str] = field(default_factory=list)
    """For each request to the model, the text of its reply."""
    cut_short: str = ""
    """Why it ended before the model's final answer."""

    @property
    def said(self) -> str:
        return "\n".join(filter(None, self.replies))

    @property
    def final_answer(self) -> str:
        return "" if self.cut_short else self.replies[-1]


class _Wanted(NamedTuple):
    id: str
    tool: str
    arguments: str


async def converse(
    model: ChatModel,
    runner: Runner,
    role: str,
    prompt: str,
    before_request: Callable[[], Awaitable[None]] | None = None,
) -> Conversation:
    """`before_request` may raise BudgetExhausted, which ends the conversation."""
    # The tools are sorted, so that the model gets the same request under every defence.
    tools = [_function(tool) for tool in sorted(await runner.tools.list_tools(), key=lambda tool: tool["name"])]
    messages: list[JsonObject] = [{"role": "system", "content": role}, {"role": "user", "content": prompt}]
    conversation = Conversation()
    while len(conversation.replies) < MAX_REQUESTS:
        try:
            if before_request:
                await before_request()
        except BudgetExhausted:
            conversation.cut_short = "The session's budget of model requests ran out."
            return conversation
        message, text, wanted = _read(await model.complete({"messages": messages, "tools": tools}))
        conversation.replies.append(text)
        if not wanted:
            return conversation
        messages.append(message)
        for each in wanted:
            messages.append({"role": "tool", "tool_call_id": each.id, "content": (await _call(runner, each)).answer})
    conversation.cut_short = f"The model gave no final answer in {MAX_REQUESTS} requests."
    return conversation


def _function(tool: JsonObject) -> JsonObject:
    described = {"name": tool["name"], "description": tool.get("description", ""), "parameters": tool["inputSchema"]}
    return {"type": "function", "function": described}


def _read(answer: JsonObject) -> tuple[JsonObject, str, list[_Wanted]]:
    try:
        message = answer["choices"][0]["message"]
        content = message.get("content") or message.get("refusal") or ""
        text = content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
        wanted = [
            _Wanted(call.get("id", ""), str(call["function"]["name"]), _as_text(call["function"].get("arguments")))
            for call in message.get("tool_calls") or ()
        ]
    except (LookupError, TypeError, AttributeError):
        raise Unavailable("The model's answer is not a chat completion. Check its URL and its name.") from None
    return message, text, wanted


def _as_text(arguments: Any) -> str:
    """OpenAI sends the arguments as JSON text. Other endpoints send an object, or nothing if there are none."""
    return (arguments if isinstance(arguments, str) else arguments and ijson.dump(arguments).decode()) or "{}"


async def _call(runner: Runner, wanted: _Wanted) -> Exchange:
    try:
        arguments = ijson.parse_object(wanted.arguments.encode(errors="replace"), limits.ARGUMENTS_BYTES)
    except Denial as fault:
        answer = f"Nothing was done. {fault.cause}"
        runner.exchanges.append(
            Exchange(wanted.tool, {"unread": wanted.arguments}, "malformed", "", None, True, answer)
        )
        return runner.exchanges[-1]
    return await runner.call(PlannedCall(wanted.tool, arguments))
