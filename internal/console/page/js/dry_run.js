// The dry-run form: evaluates a request against the policy without calling a server.

import { sendRequest } from "./api.js";
import { renderCode } from "./code.js";
import { createElement, createUpdater, replaceContent } from "./dom.js";
import { formatCount, formatDuration } from "./format.js";
import { getMember, indentJSON } from "./json.js";
import { getActionTone, renderBadge, renderDefinitionList, renderField, renderNotice } from "./components.js";

const pinStates = ["locked", "changed", "new", "unverified"];

// The form's values. They are module state, so they persist across view changes.
const draft = {
  server: "", method: "tools/call", tool: "", json: "{}", redacted: false,
  user: "", roles: "", scopes: "", labels: "", pin: "", claims: "", time: "", client: "", response: "",
};

/** Fills the form from the call in an audit record. */
export function prefillDryRun(record) {
  const convertList = (values = []) => values.join(", ");
  Object.assign(draft, {
    server: record.serverId, method: record.method, tool: record.tool ?? "", redacted: Boolean(record.paramsRedacted),
    json: indentJSON(record.tool ? (getMember(record.paramsSummary, "arguments") ?? "{}") : record.paramsSummary),
    user: record.userVerified ? record.userId : "", roles: convertList(record.roles), scopes: convertList(record.scopes), labels: convertList(record.readLabels),
    pin: record.pin ?? "", claims: "", time: "", client: record.clientId ?? "", response: "",
  });
}

export function createDryRunForm() {
  const createControl = (tag, key, properties) =>
    Object.assign(createElement(tag, { name: key, spellcheck: "false", autocomplete: "off", ...properties }), { value: draft[key] });
  const server = createElement("select", { name: "server" });
  const pin = createElement("select", { name: "pin" },
    ["", ...pinStates].map((value) => createElement("option", { value, selected: value === draft.pin }, value || "as the lock file has it")));
  const tool = renderField("Tool", createControl("input", "tool", { placeholder: "query_db" }));
  const json = renderField("", createControl("textarea", "json", { rows: 5 }));
  const resultPanel = createElement("div.answer", { "aria-live": "polite" },
    draft.redacted && renderNotice("warn", "The audit log holds this call redacted, so the decision may differ from the one it got."));
  let latestRequestID = 0;

  function updateFieldVisibility() {
    tool.hidden = !isToolCall();
    replaceContent(json.firstChild, isToolCall() ? "Arguments, as JSON" : "Params, as JSON");
  }

  function oninput({ target }) {
    Object.assign(draft, { [target.name]: target.value, redacted: false });
    latestRequestID++;
    resultPanel.classList.add("stale");
    updateFieldVisibility();
  }

  async function onsubmit(event) {
    event.preventDefault();
    const requestID = ++latestRequestID;
    const result = await evaluateDraft(server.value).catch((error) => renderNotice("bad", error.message));
    if (requestID !== latestRequestID) return;
    resultPanel.classList.remove("stale");
    replaceContent(resultPanel, result);
  }

  function discardResult() {
    latestRequestID++;
    if (!resultPanel.querySelector(".verdict")) return;
    resultPanel.classList.remove("stale");
    replaceContent(resultPanel, renderNotice("plain", "The configuration was loaded again after this decision. Decide again."));
  }

  updateFieldVisibility();
  const onkeydown = (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && form.requestSubmit();
  const form = createElement("form.try", { oninput, onsubmit, onkeydown },
    createElement("div.row", {}, renderField("Server", server), renderField("Method", createControl("input", "method", { required: true })), tool),
    json,
    createElement("div.row", {},
      renderField("User", createControl("input", "user", { placeholder: "anonymous" })),
      renderField("Roles", createControl("input", "roles", { placeholder: "analyst, dba" }))),
    createElement("details", { open: Boolean(draft.scopes || draft.labels || draft.pin || draft.claims || draft.time || draft.client || draft.response) },
      createElement("summary", {}, "Scopes, labels, pin, time, claims, client and response"),
      createElement("div.row", {}, renderField("Scopes", createControl("input", "scopes")), renderField("Labels read before", createControl("input", "labels"))),
      createElement("div.row", {}, renderField("The tool's pin", pin), renderField("Local time", createControl("input", "time", { type: "datetime-local" }))),
      createElement("div.row", {}, renderField("Claims, as JSON", createControl("input", "claims")), renderField("OAuth client", createControl("input", "client"))),
      createElement("div.row", {},
        renderField("Facts of the response, as JSON", createControl("input", "response", { placeholder: '{"bytes": 2048, "findings": {"email": 150}}' })))),
    createElement("div.submit", {}, createElement("button.button.primary", {}, "Decide"), createElement("span.muted", {}, "No server is called.")));
  return {
    element: createElement("div.body", {}, form, resultPanel),
    discardResult,
    showServers: createUpdater(server, (ids) => ids.map((id) => createElement("option", { selected: id === draft.server }, id))),
  };
}

const isToolCall = () => draft.method.trim() === "tools/call";

function parseJSONField(json, fieldName) {
  try {
    return JSON.parse(json);
  } catch (error) {
    throw new Error(`The ${fieldName} are not JSON: ${error.message}`);
  }
}

async function evaluateDraft(server) {
  const json = draft.json.trim() || "{}";
  parseJSONField(json, isToolCall() ? "arguments" : "params");
  if (isToolCall() && !draft.tool.trim()) throw new Error("Name the tool to call.");
  const claims = draft.claims.trim() ? parseJSONField(draft.claims, "claims") : undefined;
  const response = draft.response.trim() ? parseJSONField(draft.response, "facts of the response") : undefined;
  const convertList = (text) => (text.trim() ? text.split(",").map((word) => word.trim()).filter(Boolean) : undefined);
  const rest = JSON.stringify({
    server, method: draft.method.trim(), tool: isToolCall() ? draft.tool.trim() : "", labels: convertList(draft.labels),
    pin: isToolCall() ? draft.pin : "", time: draft.time ? new Date(draft.time) : undefined,
    user: { id: draft.user.trim(), roles: convertList(draft.roles), scopes: convertList(draft.scopes), claims },
    client: draft.client.trim(), response,
  });
  // The JSON is sent as typed, which preserves large numbers and duplicate keys.
  const body = `{"${isToolCall() ? "arguments" : "params"}":${json},${rest.slice(1)}`;
  const { data, text } = await sendRequest("policy/try", { method: "POST", body });
  return renderExplanation(data, data.input && getMember(text, "input"), data.rewrites && getMember(text, "rewrittenArguments"));
}

function renderRuleResults(rules, isOpen) {
  const describeResult = ({ failedCondition, reason }) => (failedCondition ? `Fails on ${failedCondition}: ${reason}` : "Matches");
  return createElement("details", { open: isOpen },
    createElement("summary", {}, "Each rule's result"),
    renderDefinitionList(Object.fromEntries(rules.map((result) => [`${result.rule} (${result.action})`, describeResult(result)]))));
}

function renderExplanation(explanation, inputText, rewrittenText) {
  const { action, rule, message, file, line, wouldDeny, limits, failure, input, rewrites, wouldRewrite, notice, withheld, rules } = explanation;
  const tone = getActionTone(action);
  const title = withheld ? "It would run, and its response would be withheld" : { ALLOW: "It would be forwarded", DENY: "It would be refused", APPROVE: "It would wait for approval" }[action];
  return createElement(`div.verdict.${tone}`, {},
    createElement("header", {}, renderBadge(tone, action), createElement("b", {}, title)),
    renderDefinitionList({
      Rule: rule === "default-action" ? "default-action, as no rule decides it" : rule,
      "Written in": file && `${file}:${line}`,
      "Caller is told": message,
      "Rewritten by": rewrites?.join(", "),
      "Added to the result": notice,
      "Shadow rewrites": wouldRewrite?.join(", "),
      Failure: failure?.code,
      "Shadow rules": wouldDeny?.join(", "),
      "Rate limits": limits?.map(({ rule, calls, seconds }) => `${rule}, ${formatCount(calls, "call")} in ${formatDuration(seconds * 1000)}`).join("; "),
      Keywords: input?.keywords?.join(", "),
      Findings: input?.findings?.join(", "),
    }),
    rewrittenText && createElement("details", { open: true },
      createElement("summary", {}, "The rewritten arguments"), renderCode(indentJSON(rewrittenText), "json", "The rewritten arguments")),
    rules && renderRuleResults(rules, action === "DENY" && rule === "default-action"),
    inputText && createElement("details", {}, createElement("summary", {}, "The input that Rego saw"), renderCode(indentJSON(inputText), "json", "The input")));
}
