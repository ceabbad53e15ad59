// Makes the given calls on an endpoint with the TypeScript client, directly or through the stdio command in the
// remaining arguments, and prints the results and the tool names. To sign in, it prints the authorization URL to
// standard error and reads the code from standard input.
import { once } from "node:events";
import { UnauthorizedError } from "@modelcontextprotocol/sdk/client/auth.js";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { createAuthProvider } from "./auth-provider.mjs";

const [url, calls, command, ...args] = process.argv.slice(2);
const createClient = () => new Client({ name: "test", version: "1" });

async function createSignedInTransport() {
  const authProvider = createAuthProvider((authorizationUrl) => console.error(authorizationUrl.href));
  const createTransport = () => new StreamableHTTPClientTransport(new URL(url), { authProvider });
  const first = createTransport();
  const refusal = await createClient().connect(first).catch((error) => error);
  if (!(refusal instanceof UnauthorizedError)) throw refusal ?? new Error("the gateway did not ask for sign-in");
  const [line] = await once(process.stdin, "data");
  process.stdin.destroy();
  await first.finishAuth(String(line).split(" ")[0]);
  await first.close();
  return createTransport();
}

const client = createClient();
await client.connect(command ? new StdioClientTransport({ command, args, env: process.env }) : await createSignedInTransport());
for (const call of JSON.parse(calls)) console.log(JSON.stringify((await client.callTool(call)).content));
console.log((await client.listTools()).tools.map((tool) => tool.name).join(" "));
await client.close();
