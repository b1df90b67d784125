// The official MCP client. Usage: node mcp.mjs URL CALLS. It prints the tools, and each call's progress and result.

import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const client = new Client({ name: "test", version: "1" });
await client.connect(new StreamableHTTPClientTransport(new URL(process.argv[2])));
const { tools } = await client.listTools();
const calls = [];
for (const call of JSON.parse(process.argv[3])) {
  const progress = [];
  const result = await client.callTool(call, undefined, { onprogress: ({ message }) => progress.push(message) });
  calls.push({ progress, result });
}
await client.close();
console.log(JSON.stringify({ tools, calls }));
