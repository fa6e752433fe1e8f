"""Every request but a plain call goes to the session's MCP server, on the SDK's transport."""

import msgspec
from starlette.types import Message

from authz.vocabulary import limits
from authz.vocabulary.reasons import Denial
from tool_server.front import CALLER, refusal_of
from tool_server.http.sessions import Admitted
from tool_server.http.transfer import BodyTooLarge, Transfer
from tool_server.lines import Unreadable

_GUARDED_METHODS = ("tools/call", "resources/", "prompts/")


class _Request(msgspec.Struct):
    method: str = ""


def is_costly(transfer: Transfer) -> bool:
    """Whether it must keep to its session's pace. A ping, a handshake or a cancellation must never wait."""
    if len(transfer.body) > limits.LARGE_BYTES:
        return True
    try:
        return msgspec.json.decode(transfer.body, type=_Request).method.startswith(_GUARDED_METHODS)
    except (ValueError, RecursionError):
        return bool(transfer.body)  # The SDK reads some bodies that are not JSON, such as one with NaN.


async def serve_by_sdk(transfer: Transfer, admitted: Admitted) -> None:
    """The token must have been verified for this very request. Raises BodyTooLarge."""
    # The SDK builds every value of a body, on the shared loop. This count is never too low.
    if sum(map(transfer.body.count, b",[{")) > 2 * limits.ARGUMENT_VALUES:
        raise BodyTooLarge
    session, message = admitted.session, transfer.edges(too_large=False)

    async def send(answer: Message) -> None:
        if answer.get("status") == 400 and transfer.connected:
            await record_refusal(transfer, admitted, message, refusal_of(message))
        elif answer.get("status") == 202 and message.field("method") == "notifications/cancelled":
            session.cancel(transfer.headers.get("mcp-session-id", ""), message.field("requestId"))
        elif (size := len(answer.get("body", b""))) > limits.LARGE_BYTES:
            session.pace.count_result(size)
        await transfer.send(answer)

    transfer.scope[CALLER] = admitted.caller(transfer)
    try:
        await session.mcp.handle_request(transfer.scope, transfer.receive, send)
    finally:
        transfer.connected = False
        session.tend_running_calls()


async def record_refusal(transfer: Transfer, admitted: Admitted, message: Unreadable, refusal: Denial) -> None:
    """A call that the transport could not take never reached the guard, but was attempted all the same."""
    if message.field("method") == "tools/call":
        await admitted.session.toolbox.refuse_call(admitted.caller(transfer), str(message.field("name") or ""), refusal)
