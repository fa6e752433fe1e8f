// The official TypeScript client: starts the command in its arguments, and prints all that the server offers.
import { Client } from "../node/node_modules/@modelcontextprotocol/sdk/dist/esm/client/index.js";
import { StdioClientTransport } from "../node/node_modules/@modelcontextprotocol/sdk/dist/esm/client/stdio.js";

const [requests, command, ...args] = process.argv.slice(2);
const client = new Client({ name: "test", version: "1" });
await client.connect(new StdioClientTransport({ command, args }));
const answers = [];
for (const [method, params] of JSON.parse(requests)) {
  answers.push(await client[method](params).catch((error) => ({ code: error.code, error: error.message })));
}
await client.close();
console.log(JSON.stringify({ instructions: client.getInstructions(), answers }));
