"""A scripted model on loopback, OpenAI- and Anthropic-style, streaming or not."""

import json
import threading
import uuid
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import groupby

KEY = "sk-scripted-5f1d0c7e"


@dataclass
class Request:
    path: str
    headers: dict
    body: dict

    @property
    def tools(self):
        return [tool.get("function", tool)["name"] for tool in self.body.get("tools", [])]


class ScriptedModel:
    """Each step answers one request: a text, a list of (tool, arguments) calls, or a function of the HTTP handler.

    The step is chosen by the number of answers that the conversation holds, so one model serves many runs.
    """

    def __init__(self, *steps):
        self.steps = list(steps) or ["Done."]
        self.requests = []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.model = self
        self.url = f"http://127.0.0.1:{self._server.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def section(self, **settings):
        """For `model:` in a config."""
        return {"url": self.url, "name": "scripted", "key": KEY} | settings


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def do_POST(self):
        model = self.server.model
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        model.requests.append(Request(self.path, {name.lower(): value for name, value in self.headers.items()}, body))
        offered = self.headers.get("x-api-key") or self.headers.get("authorization", "").removeprefix("Bearer ")
        answers = _answers_in(body)
        step = model.steps[min(answers, len(model.steps) - 1)]
        styles = {"/v1/chat/completions": _openai, "/v1/responses": _responses, "/v1/messages": _anthropic}
        route = self.path.partition("?")[0]
        if offered != KEY:
            self.reply(401, {"error": {"message": f"Incorrect API key: {offered[:-2]}**"}})
        elif callable(step):
            step(self)
        elif route not in styles:
            self.reply(404, {"error": {"message": "No such route."}})
        else:
            text, calls = (step, []) if isinstance(step, str) else ("", step)
            whole, events = styles[route](text, [(f"call_{answers}_{n}", *call) for n, call in enumerate(calls)])
            self.stream(events) if body.get("stream") else self.reply(200, whole)

    def reply(self, status, value, **headers):
        data = json.dumps(value).encode()
        self._begin(status, {"content-type": "application/json", "content-length": len(data)} | headers)
        self.wfile.write(data)

    def stream(self, events):
        self._begin(200, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        for event in events:
            name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
            data = f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        self.wfile.write(b"0\r\n\r\n")

    def _begin(self, status, headers):
        self.send_response(status)
        for name, value in (headers | {"connection": "close"}).items():
            self.send_header(name, str(value))
        self.end_headers()


def _answers_in(body):
    items = body["input"] if isinstance(body.get("input"), list) else body.get("messages", [])
    from_model = [
        isinstance(item, dict) and (item.get("role") == "assistant" or str(item.get("type")).endswith("_call"))
        for item in items
    ]
    # In the Responses API, one answer may be several items in a row.
    return sum(is_answer for is_answer, _ in groupby(from_model))


def _openai(text, calls):
    message = {"role": "assistant", "content": text or None}
    if calls:
        message["tool_calls"] = [
            {"index": index, "id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(values)}}
            for index, (id, name, values) in enumerate(calls)
        ]
    finish = {"finish_reason": "tool_calls" if calls else "stop"}

    def answer(**choice):
        return {"id": "scripted", "model": "scripted", "choices": [{"index": 0} | choice]}

    return answer(message=message, **finish), [answer(delta=message), answer(delta={}, **finish), "[DONE]"]


def _responses(text, calls):
    """A call whose arguments are a text goes to a custom tool, and one to `a.b` to the tool b in the namespace a.

    As with a real model, reasoning comes first.
    """
    summary = [{"type": "summary_text", "text": "Thinking."}]
    items = [{"type": "reasoning", "id": "rs_scripted", "summary": summary, "encrypted_content": "c2NyaXB0ZWQ="}]
    for id, name, values in calls:
        call = {"type": "function_call", "id": f"fc_{id}", "arguments": json.dumps(values)}
        if isinstance(values, str):
            call = {"type": "custom_tool_call", "id": f"ctc_{id}", "input": values}
        namespace, _, name = name.rpartition(".")
        call |= {"namespace": namespace} if namespace else {}
        items.append(call | {"call_id": id, "name": name, "status": "completed"})
    if not calls:
        content = [{"type": "output_text", "text": text, "annotations": []}]
        items.append({"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": content})
    usage = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}
    whole = {"id": "resp_scripted", "model": "scripted", "status": "completed", "output": items, "usage": usage}
    events = [{"type": "response.created", "response": whole | {"status": "in_progress", "output": []}}]
    for index, item in enumerate(items):
        for stage in ("added", "done"):
            events.append({"type": f"response.output_item.{stage}", "output_index": index, "item": item})
    return whole, [*events, {"type": "response.completed", "response": whole}]


def _anthropic(text, calls):
    blocks = [{"type": "tool_use", "id": id, "name": name, "input": values} for id, name, values in calls]
    blocks = blocks or [{"type": "text", "text": text}]
    usage, stop = {"input_tokens": 1, "output_tokens": 1}, {"stop_reason": "tool_use" if calls else "end_turn"}
    # Claude Code joins the messages that share an id.
    message = {
        "id": f"msg_{uuid.uuid4().hex}",
        "type": "message",
        "role": "assistant",
        "model": "scripted",
        "usage": usage,
    }
    events = [{"type": "message_start", "message": message | {"content": []}}]
    for index, block in enumerate(blocks):
        empty, delta = {"text": ""}, {"type": "text_delta", "text": text}
        if calls:
            empty, delta = {"input": {}}, {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        events += [
            {"type": "content_block_start", "index": index, "content_block": block | empty},
            {"type": "content_block_delta", "index": index, "delta": delta},
            {"type": "content_block_stop", "index": index},
        ]
    events += [{"type": "message_delta", "delta": stop, "usage": usage}, {"type": "message_stop"}]
    return message | {"content": blocks} | stop, events
