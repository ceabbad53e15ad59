// Calls tools with the TypeScript client, which checks structuredContent against
// the listed outputSchema. Usage: dlp.mjs URL '[[tool, arguments], ...]'
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const [url, calls] = process.argv.slice(2);
const client = new Client({ name: "dlp", version: "1" });
await client.connect(new StreamableHTTPClientTransport(new URL(url)));
await client.listTools();
for (const [name, args] of JSON.parse(calls)) {
  const result = await client.callTool({ name, arguments: args }).catch((error) => ({ failed: error.message }));
  console.log(JSON.stringify(result));
}
await client.close();
