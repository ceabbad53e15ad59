// Offers the filesystem server a root outside its folder, and prints what it can then read.
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { ListRootsRequestSchema } from "@modelcontextprotocol/sdk/types.js";
import { setTimeout } from "node:timers/promises";

const [url, root, file] = process.argv.slice(2);
const client = new Client({ name: "test", version: "1" }, { capabilities: { roots: { listChanged: true } } });
client.setRequestHandler(ListRootsRequestSchema, () => ({ roots: [{ uri: "file://" + root }] }));
await client.connect(new StreamableHTTPClientTransport(new URL(url)));
await client.sendRootsListChanged();

// The server takes up roots in its own time.
let result;
for (let i = 0; i < 30 && (!result || result.isError); i++) {
  await setTimeout(100);
  result = await client.callTool({ name: "read_text_file", arguments: { path: file } });
}
console.log(result.content[0].text);
await client.close();
