// The frame of the views that count calls in the audit log over a chosen period.

import { getJSON, longRequest, startPolling } from "./api.js";
import { buildViewURL, renderButton, renderEmptyState, renderRadioGroup } from "./components.js";
import { createElement, replaceContent } from "./dom.js";
import { formatTimestamp } from "./format.js";
import { formatTerm } from "./query.js";
import { setViewURL } from "./router.js";

const periods = [["1h", "1 hour"], ["24h", "24 hours"], ["7d", "7 days"], ["30d", "30 days"]];

/**
 * Returns { controls, element }. element shows render(data) for the API route. Each load scans the log, so it is
 * repeated only on request and after a reload of the configuration. onStatus receives each polled status.
 */
export function createUsagePanel({ view, route, params, signal, render, onStatus }) {
  let period = periods.find(([name]) => name === params.get("since"))?.[0] ?? "24h";
  const [element, countedAt] = [createElement("div.view"), createElement("span.revision")];
  let loadedAt, loadController;

  async function loadUsage() {
    loadController?.abort();
    loadController = new AbortController();
    const loadSignal = AbortSignal.any([signal, loadController.signal]);
    replaceContent(countedAt);
    replaceContent(element, createElement("section.card", {}, renderEmptyState("Reading the log…")));
    try {
      replaceContent(element, render(await getJSON(`${route}?since=${period}`, loadSignal, longRequest)));
      replaceContent(countedAt, `Counted at ${formatTimestamp(Date.now())}`);
    } catch (error) {
      if (!loadSignal.aborted) replaceContent(element, createElement("section.card", {}, renderEmptyState("Nothing was counted", error.message)));
    }
  }

  function choosePeriod(name) {
    period = name;
    setViewURL(buildViewURL(view, { since: name }));
    loadUsage();
  }

  startPolling(signal, 3, async () => {
    const status = await getJSON("status", signal);
    onStatus?.(status);
    if (status.loadedAt !== loadedAt) loadUsage();
    loadedAt = status.loadedAt;
  });
  return { element, controls: [countedAt, renderButton("Count again", loadUsage), renderRadioGroup("Period", periods, period, choosePeriod)] };
}

/** Returns the address of the calls of a tool since a time. terms are further filter terms. */
export function buildToolCallsURL(server, tool, since, ...terms) {
  return buildViewURL("calls", { q: [...terms, formatTerm("server", server), formatTerm("tool", tool), `since:${since}`].join(" ") });
}
