// Gives Pi the tools of a Capgate session. It decides nothing: a later extension could undo any check made here.
import { createConnection } from "node:net";

export default async function (pi) {
  const session = new Session(process.env.CAPGATE_ENDPOINT);
  await session.request("initialize", {
    protocolVersion: "2025-06-18",
    capabilities: {},
    clientInfo: { name: "capgate-pi", version: "1" },
  });
  session.send({ method: "notifications/initialized" });

  const tools = await listTools(session);
  const listed = JSON.stringify(tools.map((tool) => tool.name).sort());
  const expected = JSON.stringify(JSON.parse(process.env.CAPGATE_PI_TOOLS).sort());
  if (listed !== expected) {
    throw new Error(`The session lists ${listed}, but the launcher expected ${expected}. Start the run again.`);
  }

  for (const tool of tools) {
    pi.registerTool({
      name: tool.name,
      label: tool.title ?? tool.name,
      description: tool.description ?? "",
      promptSnippet: tool.description?.split("\n")[0],
      parameters: tool.inputSchema,
      // Pi calls this after every tool_call hook, so these arguments are the final ones.
      async execute(_id, finalArguments, signal) {
        const result = await session.request("tools/call", { name: tool.name, arguments: finalArguments }, signal);
        const content = contentOf(result);
        if (result.isError) throw new Error(content.map((part) => part.text ?? "").join("\n"));
        return { content, details: { decision: result._meta?.["capgate/decision"] } };
      },
    });
  }
  pi.on("session_shutdown", () => session.close());
  if (process.env.CAPGATE_PI_MODE === "print") failWithTheModel(pi);
}

// In JSON mode Pi exits with 0 even when its last request to the model failed, which a script would take for success.
function failWithTheModel(pi) {
  let failed = false;
  pi.on("message_end", ({ message }) => {
    if (message.role === "assistant") failed = message.stopReason === "error";
  });
  process.on("exit", (status) => {
    if (failed && status === 0) process.exitCode = 1;
  });
}

async function listTools(session) {
  const tools = [];
  let cursor;
  do {
    const page = await session.request("tools/list", { cursor });
    tools.push(...page.tools);
    cursor = page.nextCursor;
  } while (cursor);
  return tools;
}

// Pi takes text and images. Anything else reaches the model as JSON.
function contentOf({ content = [], structuredContent }) {
  const text = (value) => ({ type: "text", text: typeof value === "string" ? value : JSON.stringify(value) });
  if (content.length === 0 && structuredContent !== undefined) return [text(structuredContent)];
  return content.map((part) =>
    part.type === "image"
      ? { type: "image", data: part.data, mimeType: part.mimeType }
      : text(part.text ?? part.resource?.text ?? part),
  );
}

// MCP on the session's socket: one JSON-RPC message a line.
class Session {
  #socket;
  #waiting = new Map();
  #lastId = 0;
  #partial = "";

  constructor(endpoint) {
    if (!endpoint) throw new Error("There is no Capgate session. Start Pi with `capgate run --agent pi`.");
    const [scheme, host, port, secret] = endpoint.split(":");
    const address = scheme === "tcp" ? { host, port } : { path: endpoint.slice("unix:".length) };
    this.#socket = createConnection(address).setEncoding("utf8");
    if (scheme === "tcp") this.#socket.write(`${secret}\n`);
    this.#socket.on("data", (text) => this.#receive(text));
    this.#socket.on("error", () => {}); // "close" follows.
    this.#socket.on("close", () => {
      const error = new Error("The Capgate session ended before it answered. The call may or may not have run.");
      for (const id of this.#waiting.keys()) this.#settle(id, { error });
    });
  }

  request(method, params, signal) {
    signal?.throwIfAborted();
    if (!this.#socket.writable) throw new Error("The Capgate session has ended. Nothing was done.");
    const id = ++this.#lastId;
    const cancel = () => {
      this.send({ method: "notifications/cancelled", params: { requestId: id } });
      this.#settle(id, { error: new Error("Cancelled. The call may or may not have run.") });
    };
    signal?.addEventListener("abort", cancel);
    return new Promise((resolve, reject) => {
      this.#waiting.set(id, { resolve, reject });
      this.#socket.ref();
      this.send({ id, method, params });
    }).finally(() => signal?.removeEventListener("abort", cancel));
  }

  send(message) {
    this.#socket.write(`${JSON.stringify({ jsonrpc: "2.0", ...message })}\n`);
  }

  close() {
    this.#socket.end();
  }

  #receive(text) {
    const lines = text.split("\n");
    lines[0] = this.#partial + lines[0];
    this.#partial = lines.pop();
    for (const message of lines.filter(Boolean).map((line) => JSON.parse(line))) {
      if (!message.method) this.#settle(message.id, message);
    }
  }

  #settle(id, { result, error }) {
    const waiter = this.#waiting.get(id);
    this.#waiting.delete(id);
    if (this.#waiting.size === 0) this.#socket.unref(); // An idle connection must not keep Pi from exiting.
    if (error) waiter?.reject(new Error(error.message));
    else waiter?.resolve(result);
  }
}
