// The approvals view: a list of requests and the details of the selected one.
//
// Only the selected request has buttons, and the selection persists when the list changes, so a refresh cannot
// redirect a click to another request.

import { getJSON, longRequest, postJSON, sendRequest, startPolling } from "./api.js";
import { renderDecisionForm } from "./approval_form.js";
import { renderParams } from "./code.js";
import { createElement, createUpdater } from "./dom.js";
import { formatDateTime, formatTimestamp } from "./format.js";
import { getMember } from "./json.js";
import { buildViewURL, renderBadge, renderDefinitionList, renderEmptyState, renderHeading, renderNotice } from "./components.js";
import { renderTraceLinks } from "./record.js";
import { setViewURL } from "./router.js";

const statusBadges = {
  pending: ["info", "Pending"], approved: ["good", "Approved"], denied: ["bad", "Denied"], running: ["good", "Running"],
  ran: ["good", "Ran"], expired: ["plain", "Expired"], lost: ["warn", "Lost"], unknown: ["plain", "Not found"],
};
const closedDescriptions = {
  running: "The call is running.",
  ran: "The call ran.",
  expired: "The request expired, and this gateway did not run the call.",
  lost: "The request was removed before its expiry, and this gateway did not run the call. " +
    "A restart or a loss of state dropped it, or another replica ran it.",
  unknown: "The request is not open, and this gateway's log of the last day does not name it.",
};
const finalStatuses = ["ran", "expired", "lost", "unknown"];

export function renderApprovalsView({ session, params, signal, showPending }) {
  const list = createElement("nav.card.queue", { "aria-label": "Requests", onkeydown });
  const [detail, failurePanel] = [createElement("section.card.request"), createElement("div.notices")];
  let openID = params.get("id")?.match(/^\w+$/)?.[0];
  let open;
  let latestRefreshID = 0;

  const showList = createUpdater(list, (summaries) => summaries.map((summary) => renderListEntry(summary, selectRequest)));
  const emptyState = renderEmptyState("Nothing waits for approval", "A call appears here when a rule with action APPROVE holds it.");
  const showDetail = createUpdater(detail, (shown) => (shown ? renderRequestDetail(shown, session, submitDecision) : emptyState));
  const showFailure = createUpdater(failurePanel, (text) => text && renderNotice("bad", text));
  const refreshQuietly = () => refreshRequests().catch(() => {}); // the next poll reports the error

  function selectRequest(event, id) {
    event.preventDefault();
    setViewURL(buildViewURL("approvals", { id }), { replace: true });
    openID = id;
    showFailure("");
    showDetail(open?.id === id ? open : { id }); // removes the buttons of the previous request at once
    refreshQuietly();
  }

  // The list is one stop for the Tab key, and the arrow keys select in it.
  function onkeydown(event) {
    const entry = event.target;
    const next = { ArrowDown: entry.nextSibling, ArrowUp: entry.previousSibling, Home: list.firstChild, End: list.lastChild }[event.key];
    if (next !== undefined) event.preventDefault();
    next?.focus();
    next?.click();
  }

  async function submitDecision(id, action, comment) {
    try {
      await postJSON(`approvals/${encodeURIComponent(id)}/${action}`, { comment });
      showFailure("");
    } catch (error) {
      const subject = `Your ${action === "approve" ? "approval" : "denial"} of request ${id}`;
      const cause = error.status === 404 ? "the request was no longer open" : error.message;
      showFailure(error.status ? `${subject} had no effect: ${cause}` : `${subject} was not confirmed: ${cause}`);
    }
    await refreshQuietly();
    if (!failurePanel.firstChild) list.querySelector('[tabindex="0"]')?.focus();
  }

  async function refreshRequests() {
    const refreshID = ++latestRefreshID;
    const all = (await getJSON("approvals?brief", signal)).sort((a, b) => (b.status === "pending") - (a.status === "pending"));
    openID ??= all.find(({ status }) => status === "pending")?.id;
    const loaded = openID && (await loadRequest(openID, all.some(({ id }) => id === openID)));
    if (refreshID !== latestRefreshID) return;
    open = loaded;
    const tabStopID = (all.find(({ id }) => id === openID) ?? all[0])?.id;
    showPending(all);
    showList(all.map((summary) => ({ ...summary, current: summary.id === openID, isTabStop: summary.id === tabStopID })));
    showDetail(open ?? null);
  }

  async function loadRequest(id, isListed) {
    const known = open?.id === id ? open : { id };
    if (!isListed && finalStatuses.includes(known.status)) return known; // each lookup scans the log
    try {
      const { data, text } = await sendRequest(`approvals/${id}`, { signal });
      return { ...data, params: getMember(text, "params") };
    } catch (error) {
      if (error.status !== 404) throw error;
    }
    const times = new URLSearchParams({ created: known.created ?? "", expires: known.expires ?? "" });
    const { state, ...outcome } = await getJSON(`approvals/${id}/outcome?${times}`, signal, longRequest);
    return state === "open" ? known : { ...known, ...outcome, status: state, canDecide: false, canWithdraw: false };
  }

  startPolling(signal, 2, refreshRequests);
  return [
    renderHeading("Approvals", "An approval lets one call run once, with exactly these arguments."),
    failurePanel,
    createElement("div.desk", {}, list, detail),
  ];
}

function renderListEntry({ id, status, tool, method, userId, serverId, created, current, isTabStop }, selectRequest) {
  const properties = {
    href: buildViewURL("approvals", { id }), "aria-current": current && "true", tabindex: isTabStop ? 0 : -1,
    onclick: (event) => selectRequest(event, id),
  };
  return createElement("a", properties,
    createElement("b", {}, tool || method), renderBadge(...statusBadges[status]),
    createElement("span", {}, `${userId} on ${serverId}`), createElement("span", {}, formatTimestamp(created)));
}

function renderRequestDetail(item, session, submitDecision) {
  const isClosed = item.status in closedDescriptions;
  return [
    createElement("header", {},
      createElement("h2", {}, item.tool || item.method || `Request ${item.id}`), item.status && renderBadge(...statusBadges[item.status])),
    createElement("div.body", {},
      isClosed && renderClosedNotice(item, session),
      renderDefinitionList({
        Why: item.reason,
        Rule: item.rule,
        User: item.userId,
        Server: item.serverId,
        "Read before": item.labels?.join(", "),
        Asked: item.created && formatDateTime(item.created),
        Expires: !isClosed && item.expires && formatDateTime(item.expires),
        Trace: session.admin ? renderTraceLinks(item.traceId, session) : item.traceId,
        Request: item.id,
        "Decided by": item.decidedBy,
        Comment: item.comment,
      }),
      item.params && renderParams(item.params, "The call's params"),
      renderDecisionForm(item, submitDecision)),
  ];
}

function renderClosedNotice({ status, decision, decidedBy, callOutcome, recordId }, session) {
  return renderNotice(statusBadges[status][0],
    decision && `${decidedBy} ${decision} it. `,
    closedDescriptions[status],
    callOutcome && ` Its outcome was ${callOutcome}. `,
    recordId && session.admin && createElement("a", { href: buildViewURL("calls", { record: recordId }) }, "Open its record"));
}
