// A table of audit records. The arrow keys move in it, and Enter or a click opens one.

import { createElement, replaceContent } from "./dom.js";
import { formatCount, formatDateTime, formatDuration, formatTimestamp } from "./format.js";
import { decodeStrings, getMember, splitItems } from "./json.js";
import { renderBadge } from "./components.js";
import { isUnverifiedUser, openRecord, renderOutcome } from "./record.js";

const columns = ["Time", "Outcome", "User", "Server", "Request", "Rule and findings", "Took"];
const maxPreview = 160;

/** Returns the element, and a function that shows records or, if there are none, a placeholder. */
export function createRecordTable() {
  const [body, emptyState] = [createElement("tbody", { onkeydown, onfocusin: ({ target }) => makeTabStop(target) }), createElement("div")];
  const rows = new Map();

  // The table is one stop for the Tab key, however long it is.
  function makeTabStop(row) {
    body.querySelector('[tabindex="0"]')?.setAttribute("tabindex", -1);
    row?.setAttribute("tabindex", 0);
  }

  function onkeydown(event) {
    const row = event.target;
    const next = { ArrowDown: row.nextSibling, ArrowUp: row.previousSibling, Home: body.firstChild, End: body.lastChild }[event.key];
    if (event.key === "Enter") row.click();
    if (next !== undefined || event.key === "Enter") event.preventDefault();
    next?.focus();
  }

  // Existing rows are not re-rendered, which preserves focus and selection. The focused row is kept even if it is no
  // longer in records.
  function show(records, placeholder) {
    const expectedSequences = new Set(records.map((record) => record.seq));
    const inUse = records.length > 0 && (body.contains(document.activeElement) || document.querySelector("dialog"));
    for (const [seq, row] of rows) {
      if (!expectedSequences.has(seq) && !(inUse && row.tabIndex === 0) && rows.delete(seq)) row.remove();
    }
    for (const record of records.toReversed().filter(({ seq }) => !rows.has(seq))) {
      const row = createElement("tr", { tabindex: -1, onclick: () => openRecord(record) }, renderCells(record));
      rows.set(record.seq, row);
      body.prepend(row);
    }
    if (!inUse) makeTabStop(body.firstChild);
    replaceContent(emptyState, !records.length && placeholder);
  }

  const head = createElement("thead", {}, createElement("tr", {}, columns.map((name) => createElement("th", { scope: "col" }, name))));
  return { show, element: createElement("div", {}, createElement("table.records", { "aria-label": "Audit records" }, head, body), emptyState) };
}

function renderCells(record) {
  const isCall = record.kind === "call";
  const name = record.tool || record.method;
  const findings = [...(record.requestFindings ?? []), ...(record.replyFindings ?? [])];
  const detectors = [...new Set(findings.map(({ detector }) => detector))];
  return [
    createElement("td", { title: formatDateTime(record.timestamp) }, formatTimestamp(record.timestamp)),
    createElement("td", {}, renderOutcome(record)),
    createElement("td", {}, isUnverifiedUser(record) && createElement("span.unverified", { title: "No token vouches for this name" }, "?"), record.userId),
    createElement("td", { title: record.serverId }, record.serverId),
    createElement("td", {}, name && createElement("b", {}, name), name && " ", createElement("span.preview", {}, decodeStrings(formatPreview(record)).slice(0, maxPreview))),
    createElement("td", {},
      record.policyRule && createElement(`span.rule.${record.outcome === "denied" ? "bad" : "plain"}`, {}, record.policyRule),
      record.wouldDeny && renderBadge("plain", `shadow: ${record.wouldDeny.join(", ")}`),
      record.driftedTools && renderBadge("bad", `${formatCount(record.driftedTools.length, "tool")} changed`),
      detectors.slice(0, 2).map((name) => createElement("span.tag", {}, name)),
      detectors.length > 2 && createElement("span.tag", {}, `+${detectors.length - 2}`)),
    createElement("td", {}, isCall && formatDuration(record.durationMs)),
  ];
}

// Formats the arguments as name="value", which is shorter than JSON.
function formatPreview({ tool, paramsSummary, paramsCut, detail }) {
  if (detail || paramsCut) return detail ?? paramsSummary;
  const object = tool ? (getMember(paramsSummary, "arguments") ?? "") : paramsSummary;
  return object.startsWith("{") ? splitItems(object).map((part, i) => (i % 2 ? `${part} ` : `${part.slice(1, -1)}=`)).join("") : object;
}
