// Works through server-everything with the TypeScript client, and prints what it saw as JSON.
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { SSEClientTransport } from "@modelcontextprotocol/sdk/client/sse.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { CreateMessageRequestSchema, ElicitRequestSchema, ResourceUpdatedNotificationSchema } from "@modelcontextprotocol/sdk/types.js";

const url = new URL(process.argv[2]);
const client = new Client({ name: "test", version: "1" }, { capabilities: { sampling: {}, elicitation: {}, tasks: {} } });
client.setRequestHandler(CreateMessageRequestSchema, () => ({ role: "assistant", model: "m", content: { type: "text", text: "sampled!" } }));
client.setRequestHandler(ElicitRequestSchema, () => ({ action: "accept", content: { name: "elicited!" } }));
await client.connect(url.pathname.endsWith("/sse") ? new SSEClientTransport(url) : new StreamableHTTPClientTransport(url));

const call = (name, args, options) => client.callTool({ name, arguments: args }, undefined, options);
const says = async (text, result) => JSON.stringify(await result).includes(text);
const seen = { progress: 0 };

await client.listTools();
seen.echo = (await call("echo", { message: "li.wei@example.com" })).content[0].text;
seen.denied = await call("echo", { message: "drop table" }).catch((e) => e.code);
seen.image = (await call("get-tiny-image", {})).content.some((c) => c.data?.startsWith("iVBOR"));
seen.structured = "temperature" in (await call("get-structured-content", { location: "Chicago" })).structuredContent;
seen.sampling = await says("sampled!", call("trigger-sampling-request", { prompt: "p" }));
seen.elicitation = await says("elicited!", call("trigger-elicitation-request", {}));
await call("trigger-long-running-operation", { duration: 0.4, steps: 2 }, { onprogress: () => (seen.progress = 1) });
seen.prompt = (await client.getPrompt({ name: "simple-prompt" })).messages.length;

const { uri } = (await client.listResources()).resources[0];
seen.resource = (await client.readResource({ uri })).contents.length;
const updated = new Promise((resolve) => client.setNotificationHandler(ResourceUpdatedNotificationSchema, (n) => resolve(n.params.uri)));
await client.subscribeResource({ uri });
await call("toggle-subscriber-updates", {});
seen.subscription = (await updated) === uri;

for await (const step of client.experimental.tasks.callToolStream({ name: `${process.argv[3] ?? ""}simulate-research-query`, arguments: { topic: "t" } })) {
  seen.task = step.type === "error" ? step.error.message : step.type;
}
seen.tasksListed = (await client.experimental.tasks.listTasks()).tasks.length;

console.log(JSON.stringify(seen));
await client.close();
