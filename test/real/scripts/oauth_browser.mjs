// Real MCP clients sign in at the gateway's authorization server, and their users connect the server "tracker", all
// in Chromium. With SCREENSHOTS set to a directory, it writes screenshots of the pages there.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createServer } from "node:http";
import { createInterface } from "node:readline";
import { after, afterEach, test } from "node:test";
import { UnauthorizedError } from "@modelcontextprotocol/sdk/client/auth.js";
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { chromium } from "playwright-core";

const given = JSON.parse(process.argv[2]);
const endpoint = `${given.gateway}/mcp`;
const connectURL = `${given.gateway}/connect?server=tracker`;

// The providers' pages import a web font, so every other host is made unresolvable.
const browser = await chromium.launch({
  executablePath: given.chromium,
  args: ["--disable-gpu", "--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"],
});
const callbackServer = createServer((_, response) => response.end("signed in")).listen(0, "127.0.0.1");
await once(callbackServer, "listening");
const redirectUrl = `http://127.0.0.1:${callbackServer.address().port}/callback`;
after(() => Promise.all([browser.close(), callbackServer.close()]));

const pageErrors = [];
afterEach(() => assert.deepEqual(pageErrors.splice(0), []));

/** Opens a tab in a new browser profile. */
async function openTab() {
  const context = await browser.newContext({ viewport: { width: 900, height: 760 }, permissions: ["clipboard-read", "clipboard-write"] });
  const tab = await context.newPage();
  tab.on("pageerror", (error) => pageErrors.push(error.stack));
  tab.on("console", (message) => /Content.Security|Trusted/.test(message.text()) && pageErrors.push(message.text()));
  return tab;
}

async function saveScreenshots(tab, name) {
  for (const colorScheme of process.env.SCREENSHOTS ? ["dark", "light"] : []) {
    await tab.emulateMedia({ colorScheme });
    await tab.screenshot({ path: `${process.env.SCREENSHOTS}/${name}-${colorScheme}.png`, fullPage: true });
  }
}

/** Clicks a button that navigates, and waits for the resulting page. */
async function submitForm(tab, button) {
  await Promise.all([tab.waitForEvent("load"), button.click()]);
}

/** Submits a provider's login and consent forms as account, if the tab shows them. */
async function passProvider(tab, account) {
  for (let step = 0; step < 4 && tab.url().includes("/interaction/"); step++) {
    if (await tab.locator("[name=login]").count()) {
      await tab.locator("[name=login]").fill(account);
      await tab.locator("[name=password]").fill("any");
    }
    await submitForm(tab, tab.locator("button[type=submit]"));
  }
}

/** Consents at the gateway and signs in at the company's provider. Returns the URL of the client's callback. */
async function authorizeClient(tab, url, user) {
  assert.ok(String(url).startsWith(`${given.gateway}/oauth/authorize?`), url);
  await tab.goto(String(url));
  await saveScreenshots(tab, "consent");
  await submitForm(tab, tab.locator("button.primary"));
  await passProvider(tab, user);
  assert.ok(new URL(tab.url()).searchParams.has("code"), `${tab.url()} ${await tab.innerText("body")}`);
  return new URL(tab.url());
}

/** Adapts a connected TypeScript client to what each starter returns: a function that lists tools and calls one. */
function wrapClient(t, client) {
  t.after(() => client.close());
  return async (name) => ({
    tools: (await client.listTools()).tools.map((tool) => tool.name),
    outcome: await client.callTool({ name, arguments: {} }).catch(({ code, message, data }) => ({ code, message, data })),
  });
}

async function startTypeScriptClient(t, authorize) {
  const saved = {};
  const authProvider = {
    redirectUrl,
    clientMetadata: { client_name: "TypeScript", redirect_uris: [redirectUrl], token_endpoint_auth_method: "none" },
    clientInformation: () => saved.client,
    saveClientInformation: (client) => (saved.client = client),
    tokens: () => saved.tokens,
    saveTokens: (tokens) => (saved.tokens = tokens),
    codeVerifier: () => saved.verifier,
    saveCodeVerifier: (verifier) => (saved.verifier = verifier),
    redirectToAuthorization: (url) => (saved.authorizationURL = url),
  };
  const newTransport = () => new StreamableHTTPClientTransport(new URL(endpoint), { authProvider });
  const newClient = () => new Client({ name: "test", version: "1" }, { capabilities: { elicitation: { url: {} } } });
  const first = newTransport();
  await assert.rejects(newClient().connect(first), UnauthorizedError);
  await first.finishAuth((await authorize(saved.authorizationURL)).searchParams.get("code"));
  const client = newClient();
  await client.connect(newTransport());
  return wrapClient(t, client);
}

async function startPythonClient(t, authorize) {
  const child = spawn(given.python, [`${import.meta.dirname}/oauth_client.py`, endpoint, redirectUrl], { stdio: ["pipe", "pipe", "inherit"] });
  t.after(() => child.kill());
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
  const readMessage = async () => JSON.parse((await lines.next()).value);
  child.stdin.write(`${await authorize((await readMessage()).authorize)}\n`);
  return (name) => {
    child.stdin.write(`${name}\n`);
    return readMessage();
  };
}

// mcp-remote logs the authorization URL. BROWSER=true keeps it from starting the desktop's browser.
async function startRemoteClient(t, authorize) {
  const transport = new StdioClientTransport({
    command: process.execPath,
    args: [...process.execArgv, given.mcpRemote, endpoint, "--transport", "http-only"],
    env: { HOME: given.home, BROWSER: "true" },
    stderr: "pipe",
  });
  const { promise: authorizationURL, resolve } = Promise.withResolvers();
  createInterface(transport.stderr).on("line", (line) => line.startsWith(`${given.gateway}/oauth/authorize?`) && resolve(line));
  const client = new Client({ name: "test", version: "1" });
  const callTool = wrapClient(t, client);
  await Promise.all([client.connect(transport), authorizationURL.then(authorize)]);
  return callTool;
}

const getTrackerCard = (tab) => tab.getByRole("region", { name: given.trackerName });
const connectedUsers = [];

for (const [name, startClient, user, expectedCode] of [
  ["the TypeScript client", startTypeScriptClient, "ann", -32042],
  ["the Python client", startPythonClient, "ben"],
  ["mcp-remote", startRemoteClient, "cy"],
]) {
  test(`${name} signs in, is asked to connect the server, and calls it`, { timeout: 120_000 }, async (t) => {
    const tab = await openTab();
    const callTool = await startClient(t, (url) => authorizeClient(tab, url, user));
    const before = await callTool("tracker__whoami");
    assert.deepEqual(before.tools.filter((tool) => tool.startsWith("tracker__")), ["tracker__connect"]);
    assert.ok(before.outcome.message?.includes(connectURL), JSON.stringify(before));
    assert.equal(before.outcome.data?.elicitations?.[0].url, expectedCode && connectURL);
    assert.equal(before.outcome.code === -32042, expectedCode === -32042);

    await tab.goto(connectURL);
    await passProvider(tab, user);
    await saveScreenshots(tab, "not-connected");
    await submitForm(tab, getTrackerCard(tab).getByRole("button", { name: "Connect" }));
    await passProvider(tab, `${user}-at-tracker`);
    assert.match(await tab.innerText("main"), /Connected[^]*return to your MCP client/);
    await saveScreenshots(tab, "connected");

    connectedUsers.push({ user, tab });
    const { tools, outcome } = await callTool("tracker__whoami");
    assert.deepEqual(tools.filter((tool) => tool.startsWith("tracker__")), ["tracker__whoami"]);
    assert.equal(outcome.content?.[0].text, `account ${user}-at-tracker`, JSON.stringify(outcome));
  });
}

test("two users reach the server as two accounts, until one disconnects", async (t) => {
  const [ann, ben] = connectedUsers;
  for (const each of [ann, ben]) each.callTool = await startTypeScriptClient(t, (url) => authorizeClient(each.tab, url, each.user));
  const callBoth = () => Promise.all([ann, ben].map(async (each) => (await each.callTool("tracker__whoami")).outcome));
  assert.deepEqual((await callBoth()).map((outcome) => outcome.content[0].text), ["account ann-at-tracker", "account ben-at-tracker"]);

  await ann.tab.goto(connectURL);
  await submitForm(ann.tab, getTrackerCard(ann.tab).getByRole("button", { name: "Disconnect" }));
  const [annOutcome, benOutcome] = await callBoth();
  assert.equal(annOutcome.code, -32042);
  assert.equal(benOutcome.content[0].text, "account ben-at-tracker");
});

test("the page lists only permitted servers, and copies the client entry", async () => {
  const { tab } = connectedUsers[0];
  await tab.goto(`${given.gateway}/connect`);
  assert.deepEqual(await tab.locator("h3").allInnerTexts(), ["Sample database", given.trackerName]);
  await tab.getByRole("button", { name: "Copy" }).click();
  await tab.getByRole("button", { name: "Copied" }).waitFor();
  const entry = JSON.parse(await tab.evaluate(() => navigator.clipboard.readText()));
  assert.deepEqual(entry, { mcpServers: { guardian: { type: "http", url: endpoint } } });
  await submitForm(tab, tab.getByRole("button", { name: "Sign out" }));
  assert.equal(await tab.innerText("h1"), "Signed out");
});

test("an admin signs in to the console and out again, and an analyst is refused", async () => {
  async function signIn(user) {
    const tab = await openTab();
    await tab.goto(`${given.console}/#/servers`);
    await tab.getByRole("button", { name: "Sign in" }).waitFor();
    await saveScreenshots(tab, "console");
    await submitForm(tab, tab.getByRole("button", { name: "Sign in" }));
    await passProvider(tab, user);
    return tab;
  }
  await (await signIn("ann")).getByText("Your account has none of the roles").waitFor();

  const tab = await signIn("root");
  await tab.getByRole("heading", { name: "Servers", level: 1 }).waitFor();
  const headers = { Authorization: `Bearer ${await tab.evaluate(() => sessionStorage.getItem("guardian-token"))}` };
  const getStatus = async (url) => (await fetch(url, { headers })).status;
  assert.equal(await getStatus(`${given.console}/api/status`), 200);
  assert.equal(await getStatus(endpoint), 401);
  await submitForm(tab, tab.getByRole("button", { name: "Sign out" }));
  assert.equal(await getStatus(`${given.console}/api/status`), 401);
});
