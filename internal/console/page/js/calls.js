// The calls view: a live, filtered table of audit records.

import { apiEvents, longRequest, sendRequest, startPolling } from "./api.js";
import { createElement, createUpdater, replaceContent } from "./dom.js";
import { Feed } from "./feed.js";
import { formatCount } from "./format.js";
import { renderIcon } from "./icons.js";
import { buildViewURL, renderButton, renderEmptyState, renderHeading, renderNotice } from "./components.js";
import { filterKeys, parseFilter, splitTerms } from "./query.js";
import { setViewURL } from "./router.js";
import { createRecordTable } from "./table.js";

const maxRows = 500;

const shortcuts = [
  ["Denied", "outcome:denied"],
  ["With findings", "found:any"],
  ["Failed", "outcome:error,failed,timeout"],
  ["Rejected", "outcome:unauthenticated,invalid"],
  ["Tool calls", "method:tools/call"],
  ["Admin events", "kind:admin,reload"],
];

export function renderCallsView({ params, signal }) {
  const input = createElement("input", {
    type: "search", value: params.get("q") ?? "", "aria-label": "Filter", "aria-describedby": "filter-help", spellcheck: "false",
    placeholder: "user:alice tool:query_db since:2h, a trace ID, or any text",
    oninput: () => input.value || startSearch(),
  });
  const [errorPanel, summary] = [createElement("div.notices"), createElement("span.summary")];
  const exportPanel = createElement("div.notices");
  const table = createRecordTable();
  const chips = shortcuts.map(([label, filter]) => createElement("button.chip", { type: "button", onclick: () => toggleFilter(filter) }, label));
  const getFilterTerms = () => splitTerms(input.value);
  let live = true;
  let isOutdated = false;
  let searchController, oldest, shownFilter;

  const older = renderButton("Older records", () => {
    const terms = splitTerms(shownFilter).filter((term) => !/^before:/i.test(term));
    location.hash = buildViewURL("calls", { q: [...terms, `before:${oldest.seq}`].join(" ") });
  }, "older");

  // Exports every record that matches the filter of the shown list, including those of other pages.
  async function exportRecords(format) {
    replaceContent(exportPanel, renderNotice("plain", "Reading the log…"));
    try {
      const terms = [...parseFilter(shownFilter)].filter(([key]) => key !== "before");
      const { text } = await sendRequest(`audit/export?${new URLSearchParams([...terms, ["format", format]])}`, { signal, ...longRequest });
      saveFile(`guardian-calls.${format}`, format === "csv" ? `\uFEFF${text}` : text); // decoding has removed the BOM
      replaceContent(exportPanel);
    } catch (error) {
      replaceContent(exportPanel, renderNotice("bad", error.message));
    }
  }

  function toggleFilter(filter) {
    input.value = (getFilterTerms().includes(filter) ? getFilterTerms().filter((word) => word !== filter) : [...getFilterTerms(), filter]).join(" ");
    startSearch();
  }

  function startSearch({ isInitial } = {}) {
    searchController?.abort();
    searchController = new AbortController();
    if (!isInitial) setViewURL(buildViewURL("calls", input.value && { q: input.value }));
    chips.forEach((chip, i) => (chip.ariaPressed = getFilterTerms().includes(shortcuts[i][1])));
    shownFilter = input.value;
    replaceContent(errorPanel);
    replaceContent(exportPanel);
    replaceContent(summary);
    older.hidden = true;
    table.show([], renderEmptyState("Searching the log…"));
    try {
      followFeed(parseFilter(input.value), AbortSignal.any([signal, searchController.signal]));
    } catch (error) {
      showFilterError(error);
    }
  }

  function showFilterError(error) {
    searchController.abort();
    replaceContent(errorPanel, renderNotice("bad", error.message));
    table.show([], renderEmptyState("The filter cannot be read"));
  }

  function followFeed(terms, until) {
    const feed = new Feed(terms, maxRows, until);
    const showGap = createUpdater(errorPanel, (gap) => gap &&
      renderNotice("warn", "More calls have ended than this page can follow, so some may be missing. ", renderButton("Search again", startSearch)));
    let loaded = false;
    startPolling(until, 1, async () => {
      if (loaded && !live) return;
      try {
        await feed.fetchRecords();
      } catch (error) {
        if (error.status === 400) return showFilterError(error);
        throw error;
      }
      loaded = true;
      oldest = feed.records.at(-1);
      older.hidden = feed.records.length < maxRows;
      replaceContent(summary, !older.hidden && "the newest ", formatCount(feed.records.length, "record"),
        feed.inconclusiveCount > 0 && `; ${formatCount(feed.inconclusiveCount, "incomplete record")} could hide a match`);
      showGap(feed.gap);
      table.show(feed.records, terms.size ? renderEmptyState("Nothing matches") : renderEmptyState("No calls yet", "They appear here as they end."));
    });
  }

  const pause = renderButton("Live", () => {
    live = !live;
    showLiveState();
  }, "live");
  function showLiveState() {
    pause.classList.toggle("paused", !live || isOutdated);
    replaceContent(pause, live ? (isOutdated ? "Not up to date" : "Live") : "Paused");
  }
  apiEvents.addEventListener("pollerrors", ({ detail }) => {
    isOutdated = detail.length > 0;
    showLiveState();
  }, { signal });
  pause.title = "Pause or resume";
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target.closest("input, dialog")) return;
    event.preventDefault();
    input.select();
    input.focus();
  }, { signal });
  startSearch({ isInitial: true });

  return [
    renderHeading("Calls", "Every request and admin event in this gateway's audit log.",
      renderButton("Export CSV", () => exportRecords("csv")), renderButton("Export JSON", () => exportRecords("jsonl")), pause),
    createElement("form.filter", { role: "search", onsubmit: (event) => (event.preventDefault(), startSearch()) },
      createElement("div.box", {}, renderIcon("search"), input, createElement("kbd", { "aria-hidden": "true" }, "/")),
      createElement("button.button", {}, "Search"),
      createElement("p", { id: "filter-help" }, "Filter by ", filterKeys.map((key) => [createElement("code", {}, `${key}:`), " "])),
      createElement("div.chips", {}, chips, summary)),
    errorPanel,
    exportPanel,
    createElement("section.card", {}, table.element),
    older,
  ];
}

function saveFile(name, text) {
  const href = URL.createObjectURL(new Blob([text]));
  createElement("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
}
