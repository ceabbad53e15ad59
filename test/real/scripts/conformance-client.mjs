// The client command of the conformance suite. It hands the scenario to the test at argv[2], and waits for it.
const [driver, url] = process.argv.slice(2);
const context = JSON.parse(process.env.MCP_CONFORMANCE_CONTEXT ?? "{}");
const body = JSON.stringify({ ...context, url, name: process.env.MCP_CONFORMANCE_SCENARIO });
await fetch(driver, { method: "POST", body });
