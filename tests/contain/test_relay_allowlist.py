"""What the relay passes on, and what it refuses by name. Every case checks what reached the provider."""

import gzip
import json

import pytest

from authz.vocabulary.errors import ConfigError
from launcher.relay.provider import configured_provider
from tests.contain.test_relay import relayed

CHAT, RESPONSES, MESSAGES = "/v1/chat/completions", "/v1/responses", "/v1/messages"
LINK = "http://elsewhere.invalid/a"
PICTURE = "data:image/png;base64,AA=="
FUNCTION = {"type": "function", "name": "f", "parameters": {"type": "object"}}
MCP = {"type": "mcp", "server_label": "s", "server_url": LINK}
WEB_FETCH = {"type": "web_fetch_20250910", "name": "web_fetch"}


def content(*parts):
    return {"messages": [{"role": "user", "content": list(parts)}]}


def items(*listed):
    return {"input": list(listed)}


def input_part(**part):
    return items({"role": "user", "content": [part]})


def tools(*listed):
    return {"tools": list(listed)}


def addition(tool):
    return {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": tool}}


def update(verb, tool):
    return items({"type": "configuration_update", "tools": {verb: [{"definition": tool}]}})


def answer(http):
    http.reply(200, {})


async def send(route, fields, headers=None, **settings):
    """Gives the answer, and the requests that reached the provider."""
    async with relayed(answer, api="anthropic" if route.startswith(MESSAGES) else "openai", **settings) as client:
        body = fields if isinstance(fields, bytes) else json.dumps({"model": "scripted"} | fields)
        response = await client.post(route, content=body, headers=headers)
    assert client.spent == len(client.model.requests)
    return response, client.model.requests


URL_IMAGE = {"type": "image", "source": {"type": "url", "url": LINK}}
ESCAPED_REF = json.dumps({"$ref": LINK}).replace("$", "\\u0024")
GRAMMARS = [json.dumps({"$ref": LINK}), f" {ESCAPED_REF}", f"start: %json {ESCAPED_REF}"]
NOT_DATA = ["/srv/reports", "reports/2026", "file-6F2ksmvXxt4VdoqmHRw6kL", "file_011CNha8iCJcU1wXNR6q4V8w"]
REFUSED = [
    (MESSAGES, content(addition(WEB_FETCH)), "tool.type=web_fetch_20250910"),
    (MESSAGES, content({"type": "compaction", "tool_changes": [addition(WEB_FETCH)]}), "tool.type=web_fetch_20250910"),
    (MESSAGES, {"fallbacks": [{"model": "another"}]}, "request.fallbacks"),
    (MESSAGES, {"fallbacks": "default"}, "request.fallbacks"),
    (MESSAGES, {"thread": {"type": "continue", "previous_message_id": "msg_1"}}, "request.thread"),
    (MESSAGES, {"mcp_servers": [{"url": LINK}]}, "request.mcp_servers"),
    (MESSAGES, tools({"type": "advisor_20260301", "model": "another"}), "tool.type=advisor_20260301"),
    (MESSAGES, tools({"name": "f", "allowed_callers": ["code"]}), "tool.allowed_callers=code"),
    (MESSAGES, content({"type": "next_month"}), "block.type=next_month"),
    (MESSAGES, {"system": [{"type": "text", "text": "", "next_month": 1}]}, "block.next_month"),
    (MESSAGES, content({"type": "container_upload", "file_id": "f"}), "block.type=container_upload"),
    (MESSAGES, content({"type": "document", "source": {"type": "file", "file_id": "f"}}), "source.type=file"),
    (MESSAGES, content({"type": "tool_result", "content": [URL_IMAGE]}), "source.type=url"),
    (MESSAGES, content({"type": "image", "source": {"type": "base64", "data": LINK}}), "source.data"),
    (MESSAGES, {"context_management": {"edits": [{"type": "next_month"}]}}, "edit.type=next_month"),
    (RESPONSES, update("add", MCP), "tool.type=mcp"),
    (RESPONSES, update("replace", MCP), "tool.type=mcp"),
    (RESPONSES, update("add", {"type": "web_search"}), "tool.type=web_search"),
    (RESPONSES, update("replace", {"type": "web_search"}), "tool.type=web_search"),
    (RESPONSES, items({"type": "additional_tools", "tools": [MCP]}), "tool.type=mcp"),
    (RESPONSES, tools({"type": "namespace", "name": "n", "tools": [FUNCTION, MCP]}), "tool.type=mcp"),
    (RESPONSES, tools("web_search"), "request.tools=web_search"),
    (RESPONSES, tools({"type": ["function"]}), 'tool.type=["function"]'),
    (RESPONSES, tools({"type": "shell", "environment": {"type": "container_auto"}}), "environment.type=container_auto"),
    (RESPONSES, tools({"type": "shell"}), "tool.environment=null"),
    (RESPONSES, tools({"type": "tool_search", "execution": "server"}), "tool.execution=server"),
    (RESPONSES, tools({"type": "tool_search"}), "tool.execution=null"),
    (RESPONSES, tools(FUNCTION | {"parameters": {"anyOf": [{"$ref": LINK}]}}), "schema.$ref"),
    (RESPONSES, {"tool_choice": {"type": "web_search_preview"}}, "tool_choice.type=web_search_preview"),
    (RESPONSES, items({"type": "next_month"}), "item.type=next_month"),
    (RESPONSES, items({"type": "item_reference", "id": "msg_1"}), "item.type=item_reference"),
    (RESPONSES, items({"id": "msg_1"}), "item.role=null"),
    (RESPONSES, {"previous_response_id": "resp_1"}, "request.previous_response_id"),
    (RESPONSES, {"prompt": {"id": "stored-with-its-own-tools"}}, "request.prompt"),
    (RESPONSES, {"moderation": {"model": "another"}}, "request.moderation"),
    (RESPONSES, {"background": True}, "request.background=true"),
    (RESPONSES, {"instructions": [{"role": "user"}]}, "request.instructions"),
    (RESPONSES, input_part(type="input_file", file_url=LINK), "part.file_url"),
    (RESPONSES, input_part(type="input_file", file_id="file-1"), "part.file_id"),
    (RESPONSES, input_part(type="input_image", image_url="//elsewhere.invalid/a"), "part.image_url"),
    (CHAT, {"next_month": False}, "request.next_month"),
    (CHAT, {"web_search_options": {}}, "request.web_search_options"),
    (CHAT, {"chat_template_kwargs": {"chat_template": "{{ 1 }}"}}, "request.chat_template_kwargs.chat_template"),
    (CHAT, {"structured_outputs": {"json": json.dumps({"$ref": LINK})}}, "request.structured_outputs.json"),
    (CHAT, content({"type": "image_url", "image_url": {"url": LINK}}), "image_url.url"),
    (CHAT, content({"type": "image_url", "image_url": {"url": "/srv/picture.png"}}), "image_url.url"),
    (CHAT, content({"type": "image_url", "image_url": LINK}), "part.image_url"),
    (CHAT, content({"image_url": LINK}), "part.type=null"),
    (CHAT, content({"type": "input_audio", "input_audio": {"data": LINK}}), "part.input_audio.data"),
    *((CHAT, {"structured_outputs": {"grammar": each}}, "request.structured_outputs.grammar") for each in GRAMMARS),
    (RESPONSES, {"text": {"format": {"type": "grammar", "definition": GRAMMARS[0]}}}, "format.definition"),
    *((RESPONSES, input_part(type="input_file", file_data=each), "part.file_data") for each in NOT_DATA),
    (CHAT, content({"type": "file", "file": {"file_data": NOT_DATA[0]}}), "part.file.file_data"),
    ("/v1/embeddings", {"input": [{"image": LINK}]}, "request.input"),
    # A server in Go ignores the case of a key, and reads the long s as an s.
    (CHAT, {"Model": "another"}, "request.Model"),
    (RESPONSES, {"tool\u017f": [MCP]}, "request.tool\u017f"),
    (RESPONSES, tools(FUNCTION | {"TYPE": "web_search"}), "tool.TYPE"),
]


@pytest.mark.parametrize(("route", "fields", "name"), REFUSED, ids=[name for *_, name in REFUSED])
async def test_what_is_not_known_is_refused_by_the_name_that_allows_it(project, route, fields, name):
    response, reached = await send(route, fields)
    assert reached == []
    error = response.json()["error"]
    assert (response.status_code, error["code"]) == (403, "hosted_feature")
    assert json.dumps(name, ensure_ascii=False) in error["message"]
    assert "model.allow" in error["message"]

    project.configure(model={"url": "https://api.example.com/v1", "name": "m", "allow": [name]})
    _, reached = await send(route, fields, allow=configured_provider(project.config).allow)
    assert [request.body for request in reached] == [{"model": "scripted"} | fields]


BOUNDED = {"type": "object", "properties": {"n": {"maximum": 9223372036854776000}, "$ref": {"$ref": "#/$defs/a"}}}
PASSED = {
    "namespace": (RESPONSES, tools({"type": "namespace", "name": "n", "description": "", "tools": [FUNCTION]})),
    "apply_patch": (RESPONSES, tools({"type": "apply_patch"})),
    "local shell": (RESPONSES, tools({"type": "shell", "environment": {"type": "local"}})),
    "bash": (MESSAGES, tools({"type": "bash_20250124", "name": "bash"})),
    "editor": (MESSAGES, tools({"type": "text_editor_20250728", "name": "str_replace_based_edit_tool"})),
    "schema bound": (RESPONSES, tools(FUNCTION | {"parameters": BOUNDED})),
    "added function": (RESPONSES, update("add", FUNCTION)),
    "added custom tool": (MESSAGES, content(addition({"name": "f", "input_schema": BOUNDED}))),
    "link in text": (RESPONSES, {"input": f"See {LINK}"}),
    "link in arguments": (MESSAGES, content({"type": "tool_use", "id": "1", "name": "f", "input": URL_IMAGE})),
    "inline image": (CHAT, content({"type": "image_url", "image_url": {"url": PICTURE}})),
    "inline file": (RESPONSES, input_part(type="input_file", filename="a.pdf", file_data="AA==")),
    "bare PDF": (RESPONSES, input_part(type="input_file", filename="a.pdf", file_data="JVBERi0xLjcK")),
    "grammar": (CHAT, {"structured_outputs": {"grammar": 'root ::= "{" [a-z]+ "}"'}}),
    "vLLM": (CHAT, {"top_k": 5, "min_p": 0.1, "chat_template_kwargs": {"enable_thinking": False}}),
    "Ollama": (CHAT, {"keep_alive": "5m", "options": {"num_ctx": 8192}, "reasoning": {"effort": "low"}}),
}


@pytest.mark.parametrize(("route", "fields"), PASSED.values(), ids=PASSED)
async def test_what_is_harmless_arrives_unchanged(route, fields):
    response, reached = await send(route, fields)
    assert [request.body for request in reached] == [{"model": "scripted"} | fields], response.text


async def test_an_unknown_field_that_is_null_is_left_out():
    _, (request,) = await send(CHAT, {"Model": None, "messages": [{"role": "user", "content": None, "audio": None}]})
    assert request.body == {"model": "scripted", "messages": [{"role": "user", "content": None}]}


async def test_one_refusal_names_all_that_is_unknown_and_an_allowed_name_covers_only_itself():
    fields = tools({"type": "web_search", "Type": "mcp"}, MCP, MCP) | {"conversation": "conv_1"}
    response, reached = await send(RESPONSES, fields, allow=("tool.type=web_search",))
    assert reached == []
    assert ': "tool.Type", "tool.type=mcp", "request.conversation". ' in response.json()["error"]["message"]


KNOWN_BETA = "interleaved-thinking-2025-05-14"


@pytest.mark.parametrize(
    ("route", "headers", "name"),
    [
        (MESSAGES, [("anthropic-beta", f"{KNOWN_BETA}, next-month")], "header.anthropic-beta=next-month"),
        (MESSAGES, [("anthropic-beta", "mcp"), ("Anthropic-Beta", KNOWN_BETA)], "header.anthropic-beta=mcp"),
        (MESSAGES, [("anthropic-version", "2031-01-01")], "header.anthropic-version=2031-01-01"),
        (RESPONSES, [("openai-beta", "responses_multi_agent=v1")], "header.openai-beta=responses_multi_agent=v1"),
        (f"{CHAT}?model=another", [], "query.model"),
        (f"{MESSAGES}?beta=other", [], "query.beta=other"),
        ("/v1/completions", [], "route=/v1/completions"),
    ],
)
async def test_an_unknown_beta_query_or_route_is_refused_by_the_name_that_allows_it(route, headers, name):
    response, reached = await send(route, {}, headers)
    assert reached == []
    assert f'"{name}"' in response.json()["error"]["message"]
    _, (request,) = await send(route, {}, headers, allow=(name,))
    assert request.path == route
    assert all(value.replace(" ", "") in request.headers[header.lower()] for header, value in headers)


@pytest.mark.parametrize("version", ["2023-06-01", "2026-10-21"])
async def test_the_api_versions_of_anthropics_sdks_arrive(version):
    _, (request,) = await send(MESSAGES, {}, {"anthropic-version": version})
    assert request.headers["anthropic-version"] == version


async def test_another_header_arrives_only_if_it_is_allowed():
    headers = {"x-title": "Desk", "openai-project": "another"}
    _, (request,) = await send(CHAT, {}, headers, allow=("header.x-title",))
    assert (request.headers["x-title"], "openai-project" in request.headers) == ("Desk", False)


@pytest.mark.parametrize(
    ("body", "headers", "cause"),
    [
        (b'{"model": "scripted", "tools": [{"type": "mcp", "typ\\u0065": "function"}]}', {}, "twice"),
        (b'{"seed": 9223372036854776000, "model": "another", "model": "scripted"}', {}, "twice"),
        (b'{"model": "scripted", "seed": 1%s.0}' % (b"0" * 400), {}, "too large"),
        (b'{"model": "scripted"} {"model": "another"}', {}, "not valid"),
        ('{"model": "scripted"}'.encode("utf-16"), {}, "not valid"),
        (gzip.compress(b'{"model": "scripted"}'), {"content-encoding": "gzip"}, "uncompressed"),
        (b'{"model": "scripted"}', {"content-encoding": "br"}, "uncompressed"),
        (b'{"model": "scripted"}', {"accept": b"\xff"}, "ASCII"),
    ],
    ids=range(8),
)
async def test_a_request_that_can_be_read_in_two_ways_is_refused(body, headers, cause):
    response, reached = await send(CHAT, body, headers)
    assert (reached, response.status_code) == ([], 400)
    assert cause in response.json()["error"]["message"]


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("web_search", "Copy it from"),
        ("route=/v1/../admin", "Copy it from"),
        ("header.X-Title", "lower case"),
        ("header.authorization", "sets .* itself"),
        ("header.host=elsewhere.invalid", "sets .* itself"),
    ],
)
def test_a_name_that_cannot_be_allowed_is_an_error_in_the_config(project, name, advice):
    project.configure(model={"url": "https://api.example.com/v1", "name": "m", "allow": [name]})
    with pytest.raises(ConfigError, match=advice):
        configured_provider(project.config)
