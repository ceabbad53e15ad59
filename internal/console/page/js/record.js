// The dialog with the details of one audit record.

import { renderCode, renderParams } from "./code.js";
import { createElement } from "./dom.js";
import { Feed } from "./feed.js";
import { formatDateTime, formatDuration, formatSize } from "./format.js";
import { renderIcon } from "./icons.js";
import { getMember, indentJSON } from "./json.js";
import { buildViewURL, renderBadge, renderButton, renderDefinitionList, renderNotice } from "./components.js";
import { formatTerm } from "./query.js";
import { navigateFromRecord, navigateToRecord } from "./router.js";
import { prefillDryRun } from "./dry_run.js";

const outcomeBadges = {
  success: ["good", "Allowed"], denied: ["bad", "Denied"], pending: ["info", "Pending"], error: ["plain", "Error"],
  invalid: ["bad", "Invalid"], unauthenticated: ["bad", "No sign-in"], failed: ["bad", "Failed"], timeout: ["bad", "Timed out"],
  cancelled: ["plain", "Cancelled"], disconnected: ["plain", "Client left"], shutdown: ["plain", "Shut down"], unknown: ["bad", "Unknown"],
};
const eventBadges = { admin: ["info", "Admin"], reload: ["info", "Reload"], process: ["warn", "Process replaced"], prune: ["plain", "Pruned"], repair: ["warn", "Repaired"] };
const pinDescriptions = {
  locked: "The tool is as it was reviewed", changed: "The tool has changed since its review",
  new: "The tool has not been reviewed", unverified: "The tool could not be checked",
};

export function renderOutcome(record) {
  if (record.kind === "damage") return renderBadge("bad", "Log damage");
  if (record.outcome === "success" && record.dlpRedacted) return renderBadge("warn", "Redacted");
  return renderBadge(...((record.outcome === "success" && eventBadges[record.kind]) || outcomeBadges[record.outcome] || ["plain", record.outcome]));
}

/** Reports whether the record's userId is caller-supplied and not verified. */
export const isUnverifiedUser = (record) => record.kind === "call" && !record.userVerified && record.userId !== "anonymous";

/** Returns a trace ID, and a link to the trace where admin.trace-url is set. */
export function renderTraceLinks(id, { traceUrl }) {
  const href = traceUrl?.replaceAll("{traceId}", encodeURIComponent(id));
  return id && [renderFilterLink("trace", id), href && createElement("a.outside", { href, target: "_blank", rel: "noreferrer" }, "Open the trace ↗")];
}

const renderFilterLink = (key, value) => value && createElement("a", { href: buildViewURL("calls", { q: formatTerm(key, value) }), title: `Show the calls with this ${key}` }, value);

// The record that was opened from a table, which needs no request.
let selectedRecord;

export function openRecord(record) {
  selectedRecord = record;
  navigateToRecord(record.id);
}

/** Returns a function that shows the record with an ID in a dialog, or closes the dialog if the ID is null. */
export function createRecordOpener(session) {
  let controller;
  return async (id) => {
    controller?.abort();
    if (!id) return;
    controller = new AbortController();
    const { signal } = controller;
    try {
      const record = selectedRecord?.id === id ? selectedRecord : await fetchRecord(id, signal);
      showDialog(id, signal, renderRecord(record, session));
    } catch (error) {
      if (!signal.aborted) showDialog(id, signal, [renderDialogHeader("The record cannot be shown"), renderNotice("bad", error.message)]);
    }
  };
}

async function fetchRecord(id, signal) {
  const feed = new Feed(new URLSearchParams({ id }), 1, signal);
  await feed.fetchRecords();
  if (!feed.records.length) throw new Error(`This gateway's log has no record ${id}.`);
  return feed.records[0];
}

function showDialog(id, signal, content) {
  function closeDialog() {
    dialog.close();
    dialog.remove();
  }
  function dismissDialog(event) {
    event.preventDefault();
    closeDialog();
    navigateFromRecord(id);
  }
  // The panel fills the dialog, so a click on the dialog itself is one on its backdrop.
  const onclick = (event) => (event.target === dialog || event.target.closest("header .tool")) && dismissDialog(event);
  const dialog = createElement("dialog.drawer", { "aria-labelledby": "record-title", oncancel: dismissDialog, onclick },
    createElement("div", {}, content));
  signal.addEventListener("abort", closeDialog);
  document.body.append(dialog);
  dialog.showModal();
}

function renderDialogHeader(title, badge, action) {
  return createElement("header", {}, badge, createElement("h2", { id: "record-title" }, title), action,
    createElement("button.tool", { type: "button", "aria-label": "Close", autofocus: true }, renderIcon("close")));
}

function renderRecord(record, session) {
  const isCall = record.kind === "call";
  const hasCompleteParams = isCall && record.paramsSummary && !record.paramsCut;
  return [
    renderDialogHeader(record.tool || record.method || record.kind, renderOutcome(record),
      hasCompleteParams && renderButton("Try it on the policy", () => openInDryRun(record))),
    renderRefusal(record),
    renderDefinitionList({
      Time: formatDateTime(record.timestamp),
      Server: renderFilterLink("server", record.serverId),
      Method: record.method,
      Calls: record.count,
      Detail: record.detail,
      Forwarded: isCall && (record.forwarded ? `Yes, and it took ${formatDuration(record.durationMs)}` : "No, the server never saw it"),
      Rule: renderFilterLink("rule", record.policyRule),
      "Shadow rules": record.wouldDeny?.join(", "),
      "Rewritten by": record.rewrites?.join(", "),
      "SQL tables": record.sqlTables?.map((table) => renderFilterLink("table", table)),
      "Read before": record.readLabels?.join(", "),
      "Labels gained": record.addedLabels?.join(", "),
      "Lock file": pinDescriptions[record.pin] ?? (record.driftedTools && `These tools differ: ${record.driftedTools.join(", ")}`),
      Approval: renderApproval(record),
      "Error code": record.errorCode,
      Trace: renderTraceLinks(record.traceId, session),
      Policy: record.policyRevision,
    }),
    createElement("h3", {}, "Caller"),
    renderDefinitionList({
      User: record.userId && [renderFilterLink("user", record.userId), isUnverifiedUser(record) && renderBadge("warn", "Not verified")],
      Roles: record.roles?.join(", "),
      Scopes: record.scopes?.join(", "),
      Issuer: record.issuer,
      Client: [record.clientId, record.clientAddress].filter(Boolean).join(" at "),
      Session: renderFilterLink("session", record.sessionId),
    }),
    isCall && [
      renderMessage("Request", record.paramsSummary, record.requestFindings, record.paramsCut && "not stored whole"),
      record.rewrittenParams && renderMessage("Request as forwarded", record.rewrittenParams),
      renderMessage("Reply", record.resultSummary, record.replyFindings, record.replySize && `${formatSize(record.replySize)} in all`),
    ],
    createElement("details", {}, createElement("summary", {}, `Record ${record.seq} as JSON`), renderCode(indentJSON(record.source), "json", "The record")),
  ];
}

// Returns a notice with the error message that the caller received, if the call was not forwarded.
function renderRefusal({ forwarded, errorCode, outcome, resultSummary }) {
  const text = !forwarded && errorCode && getMember(resultSummary, "message");
  return text && renderNotice(outcomeBadges[outcome]?.[0] ?? "plain", createElement("b", {}, "The caller was told: "), JSON.parse(text));
}

function renderApproval({ approvalId: id, approver }) {
  return id && (approver ? `${id}, decided by ${approver}` : createElement("a", { href: buildViewURL("approvals", { id }) }, id));
}

function renderMessage(title, summary, found = [], note) {
  return [
    createElement("h3", {}, title, note && createElement("span", {}, note)),
    found.length > 0 && createElement("p.found", {}, found.map(({ detector, count }) => createElement("span.tag", {}, `${detector} × ${count}`))),
    summary ? renderParams(summary, title) : createElement("p.muted", {}, "Nothing was stored."),
  ];
}

function openInDryRun(record) {
  prefillDryRun(record);
  location.hash = buildViewURL("policy");
}
