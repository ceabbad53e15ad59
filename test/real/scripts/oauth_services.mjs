// Two OpenID providers and an MCP server on loopback, for the gateway whose public-url is the argument.
// The company's provider has one static client, no registration and opaque access tokens; only "root" is an admin.
// The server "tracker" accepts only tokens of its own provider, and its tool whoami returns their account.
import { generateKeyPairSync } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import Provider from "oidc-provider";

const [gateway] = process.argv.slice(2);

async function startServer() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  return [server, `http://127.0.0.1:${server.address().port}`];
}

// Ports of one host share their cookies, so each provider has its own cookie names.
async function startProvider(name, settings) {
  const [server, issuer] = await startServer();
  const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
  const provider = new Provider(issuer, {
    jwks: { keys: [privateKey.export({ format: "jwk" })] },
    cookies: { names: { session: `${name}_session`, interaction: `${name}_interaction`, resume: `${name}_resume` } },
    pkce: { required: () => true },
    rotateRefreshToken: true,
    ...settings,
  });
  server.on("request", provider.callback());
  return provider;
}

const company = await startProvider("company", {
  clients: [{
    client_id: "guardian-web",
    client_secret: "made-up-secret",
    redirect_uris: [`${gateway}/oauth/callback`],
    grant_types: ["authorization_code", "refresh_token"],
  }],
  claims: { openid: ["sub"], profile: ["roles"] },
  findAccount: (_, sub) => ({ accountId: sub, claims: () => ({ sub, roles: [sub === "root" ? "admin" : "analyst"] }) }),
  features: { registration: { enabled: false } },
});

const [tracker, trackerOrigin] = await startServer();
const resource = `${trackerOrigin}/mcp`;
const trackerProvider = await startProvider("tracker", {
  scopes: ["openid", "offline_access", "issues"],
  features: {
    registration: { enabled: true },
    revocation: { enabled: true },
    resourceIndicators: { enabled: true, getResourceServerInfo: (_, audience) => ({ audience, scope: "issues" }) },
  },
});

tracker.on("request", async (request, response) => {
  const metadataPath = "/.well-known/oauth-protected-resource/mcp";
  if (request.url === metadataPath) {
    response.setHeader("Content-Type", "application/json");
    response.end(JSON.stringify({ resource, authorization_servers: [trackerProvider.issuer], scopes_supported: ["issues"] }));
    return;
  }
  const token = await trackerProvider.AccessToken.find(request.headers.authorization?.replace("Bearer ", "") ?? "none");
  if (token?.aud !== resource) {
    response.writeHead(401, { "WWW-Authenticate": `Bearer resource_metadata="${trackerOrigin}${metadataPath}"` }).end();
    return;
  }
  const server = new McpServer({ name: "tracker", version: "1" });
  server.registerTool("whoami", {}, () => ({ content: [{ type: "text", text: `account ${token.accountId}` }] }));
  const transport = new StreamableHTTPServerTransport({ sessionIdGenerator: undefined });
  await server.connect(transport);
  await transport.handleRequest(request, response);
});
console.error(`issuer ${company.issuer} tracker ${resource}`);
