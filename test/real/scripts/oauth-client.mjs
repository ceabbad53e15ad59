// The official client, given the gateway's URL and nothing about the provider.
// It signs in, with a client ID or else by registering itself, runs some SQL,
// and prints the result or the error as JSON.
import { UnauthorizedError } from "@modelcontextprotocol/sdk/client/auth.js";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { SSEClientTransport } from "@modelcontextprotocol/sdk/client/sse.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { createAuthProvider, redirectUrl } from "./auth-provider.mjs";

const [endpoint, login, sql, clientId] = process.argv.slice(2);

// browse does what the user's browser would: it follows redirects and submits the
// login and consent forms, up to the callback. It returns the code from that.
async function browse(url) {
  const cookies = new Map();
  let body;
  for (let step = 0; step < 20; step++) {
    if (url.href.startsWith(redirectUrl)) {
      if (!url.searchParams.has("code")) throw new Error(`sign-in failed: ${url.search}`);
      return url.searchParams.get("code");
    }
    const headers = { cookie: [...cookies.values()].join("; ") };
    const response = await fetch(url, { method: body ? "POST" : "GET", body, headers, redirect: "manual" });
    for (const cookie of response.headers.getSetCookie()) cookies.set(cookie.split("=")[0], cookie.split(";")[0]);
    const page = await response.text();
    if (response.status >= 400) throw new Error(`the provider answered ${response.status}: ${page}`);
    const prompt = page.match(/name="prompt" value="(\w+)"/)?.[1];
    body = prompt && new URLSearchParams({ prompt, login, password: "any" });
    url = new URL(response.headers.get("location") ?? url, url);
  }
  throw new Error("sign-in did not end");
}

let code;
const authProvider = createAuthProvider(async (url) => (code = await browse(url)), clientId);

const Transport = endpoint.endsWith("/sse") ? SSEClientTransport : StreamableHTTPClientTransport;
const newTransport = () => new Transport(new URL(endpoint), { authProvider });
const newClient = () => new Client({ name: "test", version: "1" });

const first = newTransport();
const refusal = await newClient().connect(first).catch((error) => error);
if (!(refusal instanceof UnauthorizedError)) throw refusal ?? new Error("the gateway did not ask for sign-in");
await first.finishAuth(code);
await first.close();

const client = newClient();
await client.connect(newTransport());
const outcome = await client.callTool({ name: "query_db", arguments: { sql } }).then(
  (result) => ({ text: result.content[0].text }),
  (error) => ({ code: error.code, text: error.message }),
);
console.log(JSON.stringify({ ...outcome, clientId: authProvider.clientInformation().client_id }));
await client.close();
