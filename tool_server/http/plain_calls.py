"""Recognizing a `tools/call` that passes every check of the SDK's transport, and so can be answered without it.

Nothing is refused here. Whatever is unusual or wrong goes to the SDK, which answers as the specification says.
"""

from typing import Any, Literal, NamedTuple

import mcp_types as types
import msgspec
from mcp.server.streamable_http import check_accept_headers
from mcp.shared.inbound import (
    InboundModernRoute,
    classify_inbound_request,
    find_duplicated_routing_header,
    validate_mcp_param_headers,
)
from mcp_types.methods import validate_client_request
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS
from pydantic_core import from_json
from starlette.requests import Request

from authz.formats.ijson import JsonObject
from authz.vocabulary import limits
from tool_server.front import NOTICE_TOOL
from tool_server.http.sessions import HttpSession
from tool_server.http.transfer import Transfer

_EMPTY = msgspec.Raw(b"{}")


class _Params(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    arguments: msgspec.Raw = _EMPTY
    meta: msgspec.Raw = msgspec.field(name="_meta", default=_EMPTY)


class _CallRequest(msgspec.Struct, forbid_unknown_fields=True):
    jsonrpc: Literal["2.0"]
    id: int | str
    method: Literal["tools/call"]
    params: _Params


_CALLS = msgspec.json.Decoder(_CallRequest)


class PlainCall(NamedTuple):
    id: int | str
    name: str
    arguments: JsonObject | bytes
    meta: JsonObject
    mcp_session: str | None
    """None in the stateless revisions."""


def plain_call(transfer: Transfer, session: HttpSession) -> PlainCall | None:
    headers = transfer.headers
    is_json = headers.get("content-type", "").partition(";")[0] == "application/json"
    if transfer.scope["method"] != "POST" or not is_json or not all(check_accept_headers(Request(transfer.scope))):
        return None
    try:
        message = _CALLS.decode(transfer.body)
        params = message.params
        arguments, meta = _object(params.arguments), _object(params.meta)
    except (ValueError, RecursionError):
        return None
    if isinstance(meta, bytes) or type(meta.get("progressToken", 0)) not in (int, str) or params.name == NOTICE_TOOL:
        return None
    call = PlainCall(message.id, params.name, arguments, meta, None)
    if (revision := headers.get("mcp-protocol-version")) is not None and revision not in HANDSHAKE_PROTOCOL_VERSIONS:
        return call if _agrees_with_headers(call, revision, transfer, session) else None
    mcp_session = headers.get("mcp-session-id", "")
    if types.PROTOCOL_VERSION_META_KEY in meta or not session.mcp.keep_alive(mcp_session):
        return None
    return call._replace(mcp_session=mcp_session)


def _object(raw: msgspec.Raw) -> JsonObject | bytes:
    """A large one stays bytes, so that the guard can count its values before anything is built from them."""
    if not (data := bytes(raw)).startswith(b"{"):
        raise ValueError("It is not an object.")
    value: JsonObject | bytes = from_json(data) if len(data) <= limits.LARGE_BYTES else data
    return value


def _agrees_with_headers(call: PlainCall, revision: str, transfer: Transfer, session: HttpSession) -> bool:
    """The stateless revisions repeat parts of the body in headers, by which a gateway may have routed it."""
    headers = transfer.headers
    params: dict[str, Any] = {"name": call.name, "_meta": call.meta}
    route = classify_inbound_request({"method": "tools/call", "params": params}, headers=headers)
    if not isinstance(route, InboundModernRoute) or find_duplicated_routing_header(headers.items()):
        return False
    try:
        validate_client_request("tools/call", revision, params)
    except ValueError:
        return False
    if (schema := session.toolbox.granted.schema_with_headers(call.name)) is None:
        return True
    return isinstance(call.arguments, dict) and validate_mcp_param_headers(schema, call.arguments, headers) is None
