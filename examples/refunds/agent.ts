// The agent. It holds one short-lived token and nothing else. A model would choose its calls.
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

export async function refund(token: string, order: string, amount: number): Promise<string> {
  const client = new Client({ name: "refund-agent", version: "1.0.0" });
  const requestInit = { headers: { Authorization: `Bearer ${token}` } };
  await client.connect(new StreamableHTTPClientTransport(new URL("http://127.0.0.1:4002/mcp"), { requestInit }));
  try {
    const result = await client.callTool({ name: "refund", arguments: { order, amount } });
    return (result.content as { text: string }[])[0].text;
  } finally {
    await client.close();
  }
}
