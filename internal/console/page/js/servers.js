// The servers view: each server's health, tools and pin states.

import { buildViewURL, renderBadge, renderCard, renderEmptyState, renderHeading, renderNotice } from "./components.js";
import { createElement, createUpdater } from "./dom.js";
import { formatNumber, formatTimestamp } from "./format.js";
import { describeHealth } from "./health.js";
import { formatTerm } from "./query.js";
import { buildToolCallsURL, createUsagePanel } from "./usage_period.js";

const columns = ["Tool", "Pin", "Calls", "Denied", "Last call"];
const pinBadges = {
  locked: ["good", "As reviewed"], changed: ["bad", "Changed"], new: ["warn", "Not reviewed"], unverified: ["warn", "Check failed"],
};

export function renderServersView({ params, signal }) {
  let servers = [];
  const healthUpdaters = new Map();

  function onStatus(status) {
    servers = status.servers;
    for (const server of servers) healthUpdaters.get(server.id)?.(describeHealth(server));
  }

  function renderServer(server, { tools, since, listingErrors }) {
    const health = createElement("div.health");
    const showHealth = createUpdater(health, ({ tone, label, detail }) => [createElement("span.muted", {}, detail), renderBadge(tone, label)]);
    healthUpdaters.set(server.id, showHealth);
    showHealth(describeHealth(server));
    const title = createElement("a", { href: buildViewURL("calls", { q: formatTerm("server", server.id) }) }, server.id);
    const listingError = listingErrors?.[server.id];
    return renderCard(title, [
      listingError && createElement("div.body", {}, renderNotice("plain", `Only locked and called tools are shown: ${listingError}`)),
      renderToolTable(tools.filter((tool) => tool.server === server.id), since),
    ], health);
  }

  const render = (list) => [
    list.truncated && renderNotice("warn", "There are too many tools to show. The least used are left out."),
    servers.map((server) => renderServer(server, list)),
  ];
  const { controls, element } = createUsagePanel({ view: "servers", route: "tools", params, signal, render, onStatus });
  element.classList.add("inventory");
  return [renderHeading("Servers", "Each server's health, tools and pin states.", controls), element];
}

function renderToolTable(tools, since) {
  if (!tools.length) return renderEmptyState("No tools");
  return createElement("div.scrollable", {}, createElement("table.grid.tools", {},
    createElement("thead", {}, createElement("tr", {}, columns.map((name) => createElement("th", { scope: "col" }, name)))),
    createElement("tbody", {}, tools.map((tool) => createElement("tr", {},
      createElement("th", { scope: "row" }, createElement("a", { href: buildToolCallsURL(tool.server, tool.name, since) }, tool.name)),
      [renderPin(tool), formatNumber(tool.calls), formatNumber(tool.denials), tool.lastCall && formatTimestamp(tool.lastCall)]
        .map((content) => createElement("td", {}, content)))))));
}

function renderPin({ pin, pinCheckedAt }) {
  if (!pin) return createElement("span.muted", {}, "Not pinned");
  if (pin === "locked" && !pinCheckedAt) return renderBadge("plain", "In the lock file");
  return [renderBadge(...pinBadges[pin]), pinCheckedAt && createElement("span.muted", {}, ` checked ${formatTimestamp(pinCheckedAt)}`)];
}
