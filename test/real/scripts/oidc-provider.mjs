// A certified OpenID provider on loopback. Any name signs in with any password,
// and only "root" has the role admin. Its address goes to standard error.
import { generateKeyPairSync } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import Provider from "oidc-provider";

const server = createServer().listen(0, "127.0.0.1");
await once(server, "listening");
const issuer = `http://127.0.0.1:${server.address().port}`;
const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });

const provider = new Provider(issuer, {
  jwks: { keys: [privateKey.export({ format: "jwk" })] },
  scopes: ["openid", "offline_access", "mcp", "db"],
  clients: [
    {
      client_id: "registered",
      token_endpoint_auth_method: "none",
      redirect_uris: ["http://127.0.0.1/callback"],
    },
    {
      client_id: "gateway",
      client_secret: "made-up-secret",
      grant_types: ["client_credentials"],
      response_types: [],
    },
  ],
  pkce: { required: () => true },
  features: {
    registration: { enabled: true },
    clientCredentials: { enabled: true },
    resourceIndicators: {
      enabled: true,
      getResourceServerInfo: () => ({ audience: "guardian", scope: "mcp db", accessTokenFormat: "jwt" }),
    },
  },
  extraTokenClaims: (_, token) => ({ roles: token.accountId === "root" ? ["admin"] : ["analyst"] }),
});
server.on("request", provider.callback());
console.error(`issuer ${issuer}`);
