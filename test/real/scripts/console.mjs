// Uses the console in Chromium as a person would, while calls go through the gateway. The steps build on each other.
// With SCREENSHOTS set to a folder, it leaves pictures of what it saw there.
import assert from "node:assert/strict";
import fs from "node:fs";
import { after, afterEach, test } from "node:test";
import { chromium } from "playwright-core";

const given = JSON.parse(process.argv[2]);
const admin = new URL(given.link).origin;
const adminToken = fs.readFileSync(`${given.dir}/data/admin-token`, "utf8").trim();

const browser = await chromium.launch({
  executablePath: given.chromium,
  args: ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"],
});
after(() => browser.close());
const context = await browser.newContext({ viewport: { width: 1360, height: 900 }, timezoneId: "Asia/Shanghai", hasTouch: true });

// Whatever a step does, the page may throw nothing, break no rule of its CSP and send its credentials nowhere else.
const faults = [];
afterEach(() => assert.deepEqual(faults.splice(0), []));

async function open(url) {
  const tab = await context.newPage();
  tab.on("pageerror", (error) => faults.push(error.stack));
  tab.on("console", (message) => /Content.Security|Trusted/.test(message.text()) && faults.push(message.text()));
  tab.on("request", (request) => {
    const exposed = `${request.url().split("#")[0]} ${request.headers().referer ?? ""}`;
    if (!exposed.startsWith(admin) || exposed.includes(adminToken) || exposed.includes(given.link.split("=")[1])) faults.push(exposed);
  });
  await tab.goto(url);
  return tab;
}

async function signIn(token) {
  const tab = await open(admin);
  await tab.getByLabel("Token").fill(token);
  await tab.keyboard.press("Enter");
  return tab;
}

async function call(token, args, name = "query_db", server = "db") {
  const body = `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":${JSON.stringify(name)},"arguments":${args}}}`;
  const response = await fetch(`${given.gateway}/mcp/${server}/message`, { method: "POST", body, headers: { Authorization: `Bearer ${token}` } });
  return response.json();
}

const query = (sql) => call(given.ana, JSON.stringify({ sql }));
const records = async (filter) => (await fetch(`${admin}/api/audit?${filter}`, { headers: { Authorization: `Bearer ${adminToken}` } })).json();

const page = await open(given.link);
const rows = page.locator("tbody tr");
const sees = (text, where = page) => where.getByText(text).first().waitFor();
const visit = (view) => page.getByRole("navigation", { name: "Views" }).getByRole("link", { name: view }).click();
const press = (name, tab = page) => tab.getByRole("button", { name, exact: true }).click();
const shoot = (name) => process.env.SCREENSHOTS && page.screenshot({ path: `${process.env.SCREENSHOTS}/${name}.png`, animations: "disabled" });

async function shootBothThemes(name) {
  for (const colorScheme of ["dark", "light"]) {
    await page.emulateMedia({ colorScheme });
    await shoot(`${name}-${colorScheme}`);
  }
}

// boundingBox returns null if a poll replaces the element during the call.
async function getBoundingBox(locator) {
  for (let attempt = 0; attempt < 10; attempt++) {
    const box = await locator.boundingBox();
    if (box) return box;
  }
  assert.fail(`${locator} has no bounding box`);
}

async function filter(text) {
  await page.getByRole("searchbox").fill(text);
  await page.keyboard.press("Enter");
}

test("the link signs in once, and leaves the address", async () => {
  await sees("No calls yet");
  assert.equal(page.url(), `${admin}/`);
  await shoot("empty");
  await page.reload();
  await sees("No calls yet");
  const second = await open(given.link);
  await sees("This link has been used", second);
  await second.close();
  assert.equal((await records("method=sign-in")).length, 1);
});

test("the overview follows calls, health and shipping", async () => {
  await query("SELECT email FROM users LIMIT 3");
  await query("SELECT count(*) FROM orders");
  await query("DROP TABLE users");
  await sees("33.3% of calls");
  assert.deepEqual(await page.locator(".total strong").allTextContents(), ["3", "1", "6"]); // each address is in the reply twice
  await rows.nth(2).waitFor();
  assert.deepEqual(await rows.locator(".badge").allTextContents(), ["Denied", "Allowed", "Redacted"]);
  await sees("Down", page.locator(".servers li", { hasText: "broken" }));
  await sees(/4 records behind/);
  await sees("broken is down");
  await shoot("overview");
});

test("a bar leads to its calls, by keyboard", async () => {
  const plot = page.getByRole("slider", { name: "Denied over time" });
  await plot.focus();
  for (let i = 0; i < 60 && (await plot.getAttribute("aria-valuetext")).startsWith("0"); i++) await page.keyboard.press("ArrowLeft");
  await page.keyboard.press("Enter");
  await sees(/^1 record$/);
  await sees("DROP TABLE", rows);
});

test("a tap opens the bar under it, and a ranking row the calls that it counts", async () => {
  await page.goBack();
  await sees("33.3% of calls");
  const bar = await getBoundingBox(page.locator(".chart.bad .bar:not(.none)"));
  await page.touchscreen.tap(bar.x + bar.width / 2, bar.y + bar.height / 2);
  await sees(/^1 record$/);
  await page.goBack();
  await page.locator(".ranking").getByRole("link", { name: "no-drop" }).click();
  await sees(/^1 record$/);
  assert.match(await page.getByRole("searchbox").inputValue(), /^outcome:denied rule:no-drop since:20/);
});

test("Back returns to the previous filter and closes a record, which has its own address", async () => {
  const dialog = page.getByRole("dialog");
  await filter("user:ana");
  await sees(/^3 records$/);
  await filter("found:email");
  await sees(/^1 record$/);
  await rows.first().click();
  await sees("email × 6", dialog);
  await page.goBack();
  await dialog.waitFor({ state: "detached" });
  await page.goForward();
  await page.reload();
  await sees("email × 6", dialog);
  await press("Close");
  await page.waitForURL((url) => !url.hash.includes("record="));
  await page.goBack();
  await sees(/^3 records$/);
  assert.equal(await page.getByRole("searchbox").inputValue(), "user:ana");
});

test("filters select, and say what they cannot read", async () => {
  const [denied] = await records("outcome=denied");
  const localTime = new Date(denied.timestamp).toLocaleString("sv", { timeZone: "Asia/Shanghai" });
  for (const [text, want] of [
    ["user: ana -outcome:denied", /^2 records$/], ["found:emial", 'did you mean "email"'], ["user:ana outcome:allowed", /^2 records$/],
    ["user:", "needs a value"], [`outcome:denied since:${localTime}`, /^1 record$/], [`outcome:denied until:${localTime}`, "Nothing matches"],
    ["user:ana", /^3 records$/], [denied.traceId, /^1 record$/], ["found:email", /^1 record$/], ["kind:call ORDERS", "FROM orders"],
    ["user:nobody", "Nothing matches"], ["usr:ana", 'no filter "usr"'], ["outcome:denyed", 'did you mean "denied"'],
  ]) {
    await filter(text);
    await sees(want);
  }
  await filter("");
  await press("Denied");
  await sees(/^1 record$/);
  await page.reload();
  await sees(/^1 record$/);
});

test("new calls arrive unless the list is paused", async () => {
  await query("DROP TABLE orders");
  await sees("DROP TABLE orders");
  await press("Live");
  await query("DROP TABLE integrations");
  for (let i = 0; i < 2; i++) await page.waitForResponse(/api\/status/); // several turns of the list's own poll
  assert.equal(await rows.count(), 2);
  await press("Paused");
  await sees("DROP TABLE integrations");
});

test("a record opens in full, by keyboard", async () => {
  await page.keyboard.press("/");
  await page.keyboard.type("kind:call");
  await page.keyboard.press("Enter");
  await sees(/^5 records$/);
  for (let i = 0; i < 10 && !(await page.locator("tr:focus").count()); i++) await page.keyboard.press("Tab");
  await page.keyboard.press("End");
  await page.keyboard.press("Enter");
  const dialog = page.getByRole("dialog");
  await sees("email × 6", dialog);
  await sees("[REDACTED_BY_GUARDIAN]", dialog.locator("mark"));
  const [{ traceId }] = await records("kind=call");
  assert.equal(await dialog.getByText("Open the trace").getAttribute("href"), `${given.otherSite}/trace/${traceId}`);
  assert.doesNotMatch(await dialog.textContent(), /@example/);
  await page.keyboard.press("Escape");
  await page.keyboard.press("ArrowUp");
  assert.match(await page.locator("tr:focus").textContent(), /FROM orders/);
});

test("the policy shows three ways, and a denied call can be tried as another role", async () => {
  await rows.filter({ hasText: "DROP TABLE users" }).click();
  await press("Try it on the policy");
  await sees('unless the user has the role "admin"');
  assert.deepEqual(await page.locator(".rules .badge").allTextContents(), ["DENY", "APPROVE", "LIMIT", "DENY", "REWRITE", "DENY"]);
  await press("Decide");
  await sees("It would be refused");
  await sees(/guardian\.yaml:\d+/);
  await page.getByLabel("Roles").fill("analyst, admin");
  await page.keyboard.press("Control+Enter");
  await sees("It would be forwarded");
  await page.getByText("Each rule's result").click();
  await sees('Fails on exempt-roles: it matches only if the user does not have the role "admin"');
  await page.getByLabel("Tool", { exact: true }).fill("export");
  await page.locator('textarea[name="json"]').fill('{"limit":500}');
  await press("Decide");
  await sees('The gateway limited the argument "limit" to 10');
  await page.locator("form.try details").evaluate((details) => (details.open = true));
  await page.getByLabel("Facts of the response").fill('{"findings":{"email":101}}');
  await press("Decide");
  await sees("It would run, and its response would be withheld");
  await shoot("data-rules");
  await page.locator('textarea[name="json"]').fill("{sql}");
  await press("Decide");
  await sees("The arguments are not JSON");
  await page.getByLabel("YAML", { exact: true }).check();
  await sees("exempt-roles: [admin]");
  await shoot("yaml");
  assert.doesNotMatch(await page.content(), /hunter2/);
  await page.getByLabel("Rego", { exact: true }).check();
  await sees('"rule": "no-drop"');
});

test("a broken file shows on every view until it is mended", async () => {
  const file = `${given.dir}/guardian.yaml`;
  const good = fs.readFileSync(file, "utf8");
  fs.writeFileSync(file, good.replace("keywords: drop", "keyword: drop"));
  await press("Reload the files");
  await sees(/Nothing has changed.*did you mean "keywords"/);
  await visit("Overview");
  await sees("The last reload failed");
  await shoot("trouble");
  fs.writeFileSync(file, good);
  await page.getByText("The last reload failed").waitFor({ state: "detached" });
});

test("the policy view drops a verdict and a reload notice that no longer hold", async () => {
  const file = `${given.dir}/guardian.yaml`;
  const original = fs.readFileSync(file, "utf8");
  await visit("Policy");
  await sees("no-leak");
  await page.locator('textarea[name="json"]').fill("{}");
  await press("Decide");
  await page.locator(".verdict").waitFor();
  fs.writeFileSync(file, original.replace("keywords: drop", "keyword: drop"));
  await press("Reload the files");
  await sees("Nothing has changed");
  fs.writeFileSync(file, original.replace("no-leak", "no-sending"));
  await sees("no-sending");
  await sees("Decide again");
  assert.equal(await page.locator(".verdict").or(page.getByText("Nothing has changed")).count(), 0);
  const badge = await getBoundingBox(page.locator(".rules .badge", { hasText: "APPROVE" }));
  assert.equal(badge.height, 20);
});

test("an approval lets a waiting call run, and a denial stops one", async () => {
  await visit("Approvals");
  await sees("Nothing waits for approval");
  const first = query("UPDATE users SET plan = 'team' WHERE id = 1");
  await sees("WHERE id = 1");
  await page.getByLabel("Comment").fill("ticket 7");
  const second = query("UPDATE users SET plan = 'free'");
  await sees("2", page.locator(".pending"));
  await press("Approve");
  assert.ok((await first).result);
  assert.match((await records("method=approve"))[0].detail, /ticket 7/);

  // The other request does not take the place of the one that was open.
  await sees("admin-token approved it. The call ran.");
  assert.equal(await page.getByRole("button", { name: "Approve" }).count(), 0);

  const approver = await signIn(given.checker);
  await sees("plan = 'free'", approver);
  assert.equal(await approver.getByRole("navigation", { name: "Views" }).getByRole("link").count(), 1);
  await press("Deny", approver);
  assert.equal((await second).error.code, -32602);
  await approver.close();
});

test("a late denial says who decided and that the call ran", async () => {
  const held = query("UPDATE users\nSET plan = 'late'\nWHERE id = 2");
  await page.locator(".queue a", { hasText: "Denied" }).waitFor(); // until then, the previous request shows as pending
  await page.locator(".queue a", { hasText: "Pending" }).waitFor();
  await page.locator('.queue [tabindex="0"]').focus();
  await page.keyboard.press("End");
  await page.keyboard.press("Home");
  await sees("plan = 'late'");
  assert.equal(await page.locator(".lines pre").textContent(), "UPDATE users\nSET plan = 'late'\nWHERE id = 2");
  assert.equal(await page.locator('.queue [tabindex="0"]').count(), 1);
  await page.getByLabel("Comment").fill("删".repeat(501));
  await sees("at most 500 characters");
  await page.getByLabel("Comment").fill("ask dana@example.com");
  await sees("A denied caller reads: ask [REDACTED_BY_GUARDIAN]");
  await shootBothThemes("approval");

  // The colleague's approval overtakes the denial on its way to the gateway.
  await page.route("**/deny", async (route) => {
    const headers = { Authorization: `Bearer ${given.checker}` };
    await fetch(route.request().url().replace(/deny$/, "approve"), { method: "POST", headers });
    await held;
    await route.continue();
  }, { times: 1 });
  await press("Deny");
  await sees("bo approved it. The call ran.");
  for (let i = 0; i < 2; i++) await page.waitForResponse(/approvals\?brief/);
  assert.equal(await page.getByText(/Your denial of request \w+ had no effect/).count(), 1);
  await shoot("late-denial");
});

test("a caller's text stays text, whole and in order", async () => {
  const text = `${given.hostile}</pre><script>document.title='owned'</script> invoice\u202Efdp.exe \u{E0041} a\u00A0b ${"W".repeat(900)}`;
  const held = call(given.mallory, `{"sql":"UPDATE","id":12345678901234567891,"javascript:alert(1)":${JSON.stringify(text)}}`, given.hostile);
  await page.locator(".queue a", { hasText: given.hostile }).click();
  const shown = async (where) => {
    for (const part of [given.hostile, "</pre><script>", "12345678901234567891", "invoiceU+202Efdp.exe U+E0041 aU+00A0b"]) await sees(part, where.locator("pre"));
    assert.equal(await page.locator("main img, dialog img, body script").count(), 0);
  };
  await shown(page.locator(".request"));
  await shoot("hostile-approval");
  await press("Deny");
  await held;
  await visit("Calls");
  await rows.filter({ hasText: given.hostile }).filter({ hasText: "review" }).first().click();
  await shown(page.getByRole("dialog"));
  await sees("decided by admin-token", page.getByRole("dialog"));
  await shoot("hostile-record");
  await page.getByRole("dialog").getByRole("link", { name: given.hostile }).click();
  await sees(/^1 record$/);
  assert.equal(await page.title(), "Calls · MCP Guardian");
});

test("labels, pins and rate limits show in a record and in a trial", async () => {
  const dialog = page.getByRole("dialog");
  const fact = (name) => dialog.locator(`dt:text-is("${name}") + dd`).textContent();
  for (const server of ["crm", "crm", "pinned"]) await call(given.ana, '{"sql":"SELECT 1"}', "query_db", server);
  await filter("server:crm");
  await sees(/^2 records$/);
  await rows.first().click();
  assert.match(await fact("Read before"), /confidential/);
  assert.equal(await fact("Labels gained"), "confidential");
  await press("Try it on the policy");
  await press("Decide");
  await sees("gently, 100 calls in 1 min");

  await visit("Calls");
  await rows.filter({ hasText: "pinned-tools" }).click();
  assert.equal(await fact("Lock file"), "The tool has changed since its review");
  await sees("until it is reviewed again", dialog.getByRole("alert"));
  await press("Try it on the policy");
  await press("Decide");
  await sees("pinned-tools", page.locator(".verdict.bad"));
});

test("the access view shows policy beside usage, and a cell leads to its calls", async () => {
  await visit("Access");
  const row = page.locator("tbody", { has: page.getByRole("rowheader", { name: "crm" }) }).locator("tr", { hasText: "query_db" });
  await sees("2 calls", row);
  assert.deepEqual(await page.locator("thead th").allTextContents(), ["Tool", "No role", given.hostile, "admin", "analyst"]);
  assert.equal(await page.locator("main img").count(), 0);
  await shootBothThemes("access");
  await row.getByRole("link", { name: "2 calls" }).click();
  await sees(/^2 records$/);
});

test("the servers view shows health with its age, tools and pins", async () => {
  await visit("Servers");
  const getCard = (name) => page.locator(".card", { has: page.getByRole("heading", { name, exact: true }) });
  await sees("Changed", getCard("pinned"));
  await sees("Down", getCard("broken"));
  await sees(/Just answered|Answered .* ago/, getCard("crm"));
  await shootBothThemes("servers");
  await getCard("crm").getByRole("link", { name: "query_db" }).click();
  await sees(/^2 records$/);
});

test("escaped text is found, shown decoded and exported", async () => {
  await call(given.ana, String.raw`{"sql":"SELECT 'M\u00fcller', 'C:\\Users' WHERE 9001 \u003e 9000"}`);
  for (const text of ["Müller", '"9001 > 9000"', String.raw`C:\Users`]) {
    await filter(text);
    await sees(String.raw`'Müller', 'C:\Users' WHERE 9001 > 9000`, rows);
    assert.equal(await rows.count(), 1);
  }
  const exportCalls = async (button) => {
    const [download] = await Promise.all([page.waitForEvent("download"), press(button)]);
    return fs.readFileSync(await download.path(), "utf8");
  };
  assert.match(await exportCalls("Export CSV"), /^\uFEFFtimestamp,.*\n.*,ana,.*\n$/);
  assert.equal(JSON.parse(await exportCalls("Export JSON")).userId, "ana");
  await filter("");
  await sees("DROP TABLE users", rows);
  await shootBothThemes("calls");
});

test("the keyboard keeps its place while new calls push rows out", async () => {
  await visit("Overview");
  await rows.nth(5).focus();
  const chosen = await page.locator("tr:focus").textContent();
  await query("SELECT 'one more'");
  await sees("one more", rows);
  assert.equal(await page.locator("tr:focus").textContent(), chosen);
  await page.keyboard.press("ArrowUp");
  await rows.nth(6).waitFor({ state: "detached" });
});

test("a full list leads on to older records", async () => {
  for (let i = 0; i < 500; i++) await query("SELECT 'filler'");
  await visit("Calls");
  await sees("the newest 500 records");
  await press("Older records");
  await page.waitForURL(/before%3A\d+/);
  await sees("one more", rows);
  await sees("SELECT email FROM users", rows);
  await filter("found:email");
  await sees(/^1 record$/);
});

test("JSON is laid out and split as JSON.parse reads it, and any start of it loses nothing", async () => {
  let seed = 1;
  const pick = (all) => all[(seed = (seed * 48271) % 2147483647) % all.length];
  const some = (make) => Array.from({ length: pick([0, 1, 2, 3]) }, make);
  const text = () => some(() => pick([...'a删"\\{}[],:\n'])).join("");
  const object = (depth) => Object.fromEntries(some(() => [text(), value(depth + 1)]));
  const value = (depth) => pick([text, () => pick([0, -1.5, true, null]), ...(depth < 4 ? [object, () => some(() => value(depth + 1))] : [])])(depth);
  const samples = Array.from({ length: 500 }, () => JSON.stringify({ key: value(0), ...object(0) }));
  const results = await page.evaluate(async (samples) => {
    const { indentJSON, splitItems, getMember } = await import("./js/json.js");
    return samples.map((s) => ({ laid: indentJSON(s), parts: splitItems(s), key: getMember(s, "key"), cut: indentJSON(s.slice(0, s.length / 2)) }));
  }, samples);
  samples.forEach((sample, i) => {
    const parsed = JSON.parse(sample);
    assert.deepEqual({ ...results[i], cut: results[i].cut.replace(/\s/g, "") }, {
      laid: JSON.stringify(parsed, null, 2), parts: Object.entries(parsed).flat().map((part) => JSON.stringify(part)),
      key: JSON.stringify(parsed.key), cut: sample.slice(0, sample.length / 2),
    });
  });
});

test("every view fits a phone, in light and dark", async () => {
  await page.setViewportSize({ width: 375, height: 800 });
  const backgrounds = new Set();
  for (const [view, text] of [["Overview", "no-drop"], ["Calls", "filler"], ["Approvals", "ana on db"], ["Access", "query_db"], ["Servers", "query_db"], ["Policy", "no-drop"]]) {
    await press("Switch between light and dark");
    await visit(view);
    await sees(text);
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 375, view);
    backgrounds.add(await page.evaluate(() => getComputedStyle(document.body).backgroundColor));
    await shoot(`narrow-${view}`);
  }
  assert.equal(backgrounds.size, 2);
  await page.setViewportSize({ width: 1360, height: 900 });
});

test("another site can neither act nor frame the console", async () => {
  const before = (await records("kind=reload")).length;
  const other = await context.newPage();
  await other.goto(given.otherSite);
  const read = await other.evaluate(async (admin) => {
    await fetch(`${admin}/api/reload`, { method: "POST", mode: "no-cors", credentials: "include" }).catch(() => {});
    await new Promise((onload) => document.body.append(Object.assign(document.createElement("iframe"), { src: admin, onload })));
    return fetch(`${admin}/api/audit`, { credentials: "include" }).then(() => true, () => false);
  }, admin);
  assert.equal(read, false);
  assert.match(other.frames()[1].url(), /^chrome-error:/);
  assert.equal((await records("kind=reload")).length, before);
  await other.close();
});

test("the overview lists the latest calls when the ring buffer is empty, as after a restart", async () => {
  await page.route("**/api/audit?*", (route) => route.fulfill({ json: [], headers: { "Last-Seq": "1" } }));
  await visit("Overview");
  await sees("filler", rows);
  await page.unrouteAll();
});

test("the page says when the gateway does not answer, and recovers", async () => {
  await context.setOffline(true);
  await sees("Not up to date: The gateway does not answer.");
  await context.setOffline(false);
  await page.getByText("Not up to date").waitFor({ state: "detached" });
});

test("a gateway that hangs is not shown as live", async () => {
  await visit("Calls");
  await sees("filler", rows);
  await page.route("**/api/**", () => {});
  await page.getByRole("button", { name: "Not up to date" }).waitFor();
  await page.unrouteAll();
  await page.getByRole("button", { name: "Live" }).waitFor();
});

test("the form takes only a credential with a role, and signing out forgets it", async () => {
  await press("Sign out");
  await sees("Sign in to MCP Guardian");
  assert.equal(await page.evaluate(() => sessionStorage.length), 0);
  for (const [token, want] of [["wrong", "not accepted"], [given.ana, "none of the roles"], [` Bearer ${given.ops} `, /^cy$/]]) {
    await page.getByLabel("Token").fill(token);
    await page.keyboard.press("Enter");
    await sees(want);
    if (token === "wrong") await shoot("sign-in");
  }
  await page.evaluate(() => sessionStorage.setItem("guardian-token", "expired"));
  await sees("The token is no longer accepted");
});
