// All that a tool server needs of Capgate: three calls of protos/authz/v1/decision.proto.
import { randomUUID } from "node:crypto";
import { readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import grpc from "@grpc/grpc-js";
import protoLoader from "@grpc/proto-loader";

const PROTOS = fileURLToPath(new URL("../../protos", import.meta.url));
const DEADLINE_MS = 5000;
const REPORT_ATTEMPTS = 3;
const UNAVAILABLE = {
  effect: "EFFECT_DENY",
  reason: "REASON_UNAVAILABLE",
  message: "Denied (unavailable): nothing was done. The call could not be checked. Try again later.",
};

const json = (value) => Buffer.from(JSON.stringify(value));
const failure = (text) => ({ content: [{ type: "text", text }], isError: true });
const word = (name) => String(name).replace(/^[A-Z]+_/, "").toLowerCase();

export class Guard {
  #client;

  constructor({ address, ca, cert, key }) {
    const protos = protoLoader.loadSync("authz/v1/decision.proto", { includeDirs: [PROTOS], enums: String, defaults: true });
    const { DecisionService } = grpc.loadPackageDefinition(protos).authz.v1;
    const credentials = grpc.credentials.createSsl(readFileSync(ca), readFileSync(key), readFileSync(cert));
    this.#client = new DecisionService(address, credentials, {
      "grpc.max_reconnect_backoff_ms": 1000, // The default grows to two minutes.
      "grpc.enable_http_proxy": 0,
    });
  }

  /** The pinned definitions of the server's tools that this token may see. */
  async listTools(token, server) {
    const { reason, message, tools } = await this.#ask("ListTools", { token });
    if (reason !== "REASON_ALLOWED") throw new Error(message);
    return tools.filter(({ name }) => name.startsWith(`${server}/`)).map((tool) => JSON.parse(tool.definitionJson));
  }

  /** Decides, runs and reports one call, and gives its MCP result. `run` is undefined for a tool that does not exist. */
  async call(token, tool, args, factsOf, run) {
    // The facts and the tool get what these very bytes say, so that what is checked is what runs.
    const argumentsJson = json(args);
    const id = randomUUID();
    let decision;
    try {
      const resourceJson = json(await factsOf(JSON.parse(argumentsJson)));
      const refusal = run ? null : { reason: "REASON_TOOL_NOT_GRANTED", message: "This tool is not available." };
      decision = await this.#ask("Check", { id, token, tool, argumentsJson, resourceJson, refusal });
    } catch (error) {
      console.error(`No decision on ${id}: ${error.message}`);
      decision = UNAVAILABLE;
      // authz may have allowed it, and its answer been lost.
      this.#report({ id, outcome: "OUTCOME_NOT_RUN" });
    }

    const allowed = decision.effect === "EFFECT_ALLOW"; // Any other value, known or not, is a refusal.
    const result = allowed ? await this.#run(id, decision, () => run(JSON.parse(argumentsJson))) : failure(decision.message);
    const effect = allowed ? "allow" : decision.effect === "EFFECT_PENDING" ? "pending" : "deny";
    const ours = { effect, reason: word(decision.reason), id, approval: decision.approval || undefined };
    return { ...result, _meta: { "capgate/decision": ours } };
  }

  async #run(id, { wantsResult }, action) {
    let data;
    try {
      data = await action();
    } catch (error) {
      await this.#report({ id, outcome: "OUTCOME_FAILED", detail: error.message });
      return failure(error.message);
    }
    // A `seen_in` rule reads the result, so authz must have it before the agent does.
    const recorded = await this.#report({ id, outcome: "OUTCOME_DONE", resultJson: wantsResult ? json(data) : null });
    if (wantsResult && !recorded) return failure("The call was carried out, but its result could not be recorded.");
    return { content: [{ type: "text", text: JSON.stringify(data) }], structuredContent: data };
  }

  /** Never throws. Sending an outcome again changes nothing, and one that never arrives shows as unknown. */
  async #report(outcome) {
    for (let attempt = 1; attempt <= REPORT_ATTEMPTS; attempt++) {
      const receipt = await this.#ask("ReportOutcome", outcome).catch(() => ({}));
      if (receipt.recorded || receipt.error) return receipt.recorded;
      await sleep(500 * attempt);
    }
    console.error(`The outcome of ${outcome.id} was not recorded.`);
    return false;
  }

  #ask(method, request) {
    return new Promise((resolve, reject) => {
      const deadline = Date.now() + DEADLINE_MS;
      this.#client[method](request, { deadline }, (error, response) => (error ? reject(error) : resolve(response)));
    });
  }
}
