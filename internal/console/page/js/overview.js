// The overview: recent activity, and the health of the servers and the audit log.

import { getJSON, startPolling } from "./api.js";
import { createChart } from "./chart.js";
import { createElement, createUpdater } from "./dom.js";
import { Feed } from "./feed.js";
import { formatCount, formatNumber, formatPercent } from "./format.js";
import { describeHealth, listFaults, renderAuditStatus, renderServerList } from "./health.js";
import { buildViewURL, renderBadge, renderCard, renderEmptyState, renderHeading, renderNotice, renderRadioGroup } from "./components.js";
import { formatTerm } from "./query.js";
import { setViewURL } from "./router.js";
import { createRecordTable } from "./table.js";

const windows = [["15m", "15 min"], ["1h", "1 hour"], ["24h", "24 hours"]];
const windowLabels = { "15m": "15 minutes", "1h": "hour", "24h": "24 hours" };
const latestCallCount = 6;
const maxRankingRows = 5;
// The ranking entry for the names over the gateway's limit, which no filter selects.
const otherName = "(other)";

export function renderOverviewView({ params, signal }) {
  let windowName = windows.find(([name]) => name === params.get("window"))?.[0] ?? "15m";
  const createBarHandler = (filter) => (from, to) => {
    location.hash = buildViewURL("calls", { q: `${filter} since:${new Date(from).toISOString()} until:${new Date(to).toISOString()}` });
  };
  const charts = {
    calls: createChart("Calls", "info", createBarHandler("kind:call,summary")),
    denied: createChart("Denied", "bad", createBarHandler("outcome:denied")),
    findings: createChart("Sensitive values found", "warn", createBarHandler("found:any")),
  };
  const [rules, detectors, servers, audit] = [createElement("div.body"), createElement("div.body"), createElement("div.body"), createElement("div.body")];
  const showRules = createUpdater(rules, (ranking) =>
    renderRanking(ranking, "bad", (name) => `outcome:denied ${formatTerm("rule", name)}`, "No call was denied"));
  const showDetectors = createUpdater(detectors, (ranking) => renderRanking(ranking, "warn", (name) => formatTerm("found", name), "Nothing was found"));
  const [showServers, showAudit] = [createUpdater(servers, renderServerList), createUpdater(audit, renderAuditStatus)];
  const notices = createElement("div.notices");
  const showIncomplete = createUpdater(notices, (text) => text && renderNotice("warn", text));
  const alerts = createElement("div.alerts", { role: "status" });
  const showFaults = createUpdater(alerts, (all) => all.map(([tone, text]) => renderBadge(tone, text)));

  async function showActivity() {
    const requestedWindow = windowName;
    const activity = await getJSON(`activity?window=${requestedWindow}`, signal);
    if (requestedWindow !== windowName) return;
    const getSeries = (key) => activity.steps.map((step) => step[key]);
    const sumSeries = (key) => getSeries(key).reduce((a, b) => a + b);
    const notes = {
      calls: `in the last ${windowLabels[windowName]}`,
      denied: `${formatPercent(sumSeries("denied"), sumSeries("calls"))} of calls`,
      findings: `by ${formatCount(activity.detectors.length, "detector")}`,
    };
    for (const [key, { show }] of Object.entries(charts)) {
      show({ values: getSeries(key), total: sumSeries(key), note: notes[key], start: Date.parse(activity.start), step: activity.stepSeconds * 1000 });
    }
    showRules({ entries: activity.rules, start: activity.start });
    showDetectors({ entries: activity.detectors, start: activity.start });
    showIncomplete(activity.incomplete);
  }
  function chooseWindow(name) {
    windowName = name;
    setViewURL(buildViewURL("overview", { window: name }));
    showActivity().catch(() => {}); // the next poll reports the error
  }

  const feed = new Feed(new URLSearchParams({ kind: "call" }), latestCallCount, signal);
  const table = createRecordTable();
  startPolling(signal, 2, showActivity);
  startPolling(signal, 2, async () => {
    const status = await getJSON("status", signal);
    showServers(status.servers.map((server) => ({ id: server.id, ...describeHealth(server) })));
    showAudit(status.audit);
    showFaults(listFaults(status));
  });
  startPolling(signal, 1, async () => {
    await feed.fetchRecords();
    table.show(feed.records, renderEmptyState("No calls yet", "Point an MCP client at the gateway, and its calls appear here as they end."));
  });

  return [
    renderHeading("Overview", "What agents have asked of your servers, and what the gateway did about it.",
      alerts, renderRadioGroup("Time window", windows, windowName, chooseWindow)),
    notices,
    createElement("div.columns", {}, Object.values(charts).map(({ element }) => element)),
    renderCard("Latest calls", table.element, createElement("a", { href: buildViewURL("calls") }, "All calls")),
    createElement("div.columns.four", {},
      renderCard("Denials by rule", rules), renderCard("Findings by detector", detectors), renderCard("Servers", servers), renderCard("Audit trail", audit)),
  ];
}

function renderRanking({ entries, start }, tone, formatFilter, emptyText) {
  if (!entries.length) return renderEmptyState(emptyText);
  return createElement(`ol.ranking.${tone}`, {}, entries.slice(0, maxRankingRows).map(({ name, count }) => createElement("li", {},
    createElement("a", { href: name !== otherName && buildViewURL("calls", { q: `${formatFilter(name)} since:${start}` }) }, name),
    createElement("span", {}, formatNumber(count)),
    createElement("progress", { value: count, max: entries[0].count, "aria-hidden": "true" }))));
}
