// Reads the code of an MCP App with the TypeScript client, and checks that each of its scripts parses.
// Prints the code's SHA-256 and the number of scripts. Usage: apps.mjs URI (URL | SERVER_SCRIPT ARGUMENT...)
import { execFileSync } from "node:child_process";
import { hash } from "node:crypto";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";

const [uri, ...target] = process.argv.slice(2);
const client = new Client({ name: "apps", version: "1" });
await client.connect(
  target[0].startsWith("http:")
    ? new StreamableHTTPClientTransport(new URL(target[0]))
    : new StdioClientTransport({ command: process.execPath, args: target }),
);
const { tools } = await client.listTools();
const { contents } = await client.readResource({ uri });
await client.close();

const scripts = [...contents[0].text.matchAll(/<script[^>]*>(.*?)<\/script>/gs)];
for (const [, input] of scripts) {
  execFileSync(process.execPath, ["--check", "--input-type=module"], { input, stdio: "pipe" });
}
console.log(JSON.stringify({
  digest: hash("sha256", JSON.stringify(contents)),
  markerCount: contents[0].text.split("REDACTED_BY_GUARDIAN").length - 1,
  hasScripts: scripts.length > 0,
  hasAppTool: tools.some((tool) => tool._meta?.ui?.resourceUri === uri),
}));
