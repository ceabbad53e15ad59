// The state of the servers, of the audit log and of its shipping.

import { createElement } from "./dom.js";
import { formatCount, formatDuration, formatNumber, formatSize, formatTimestamp } from "./format.js";
import { buildViewURL, renderBadge, renderDefinitionList } from "./components.js";

const stateBadges = { UP: ["good", "Up"], DOWN: ["bad", "Down"], UNKNOWN: ["plain", "Not used yet"], DISABLED: ["plain", "Disabled"] };

// The age below which a server's last answer is shown as its current state.
const recentAnswerMs = 60_000;

// The disk forecast, in days, below which it is shown as a warning.
const minDiskDays = 30;

/** Returns the warnings that every view shows, as [tone, text] pairs. */
export function listWarnings({ trouble, audit }) {
  return [
    !audit.writable && ["bad", `Calls are refused, because ${audit.lastError}`],
    audit.lost > 0 && ["bad", `${formatCount(audit.lost, "audit record")} could not be written since the start.`],
    audit.lowDisk && ["warn", `Only ${formatSize(audit.freeDiskBytes)} are free for the audit log. The users who write the most are refused first.`],
    trouble && ["warn", trouble],
  ].filter(Boolean);
}

/** Returns the server and shipping failures for the overview's heading, as [tone, text] pairs. */
export function listFaults({ servers, audit }) {
  const down = servers.filter(({ state }) => state === "DOWN").map(({ id }) => id);
  return [
    down.length > 0 && ["bad", down.length > 1 ? `${down.length} servers are down` : `${down[0]} is down`],
    audit.shipping && audit.writable && audit.lastError && ["warn", "Shipping is failing"],
  ].filter(Boolean);
}

/** Returns a server's state as { tone, label, detail }. Without a health check, it is the age of the last answer. */
export function describeHealth({ state, reason, since, healthCheck, lastAnswered, name, transport }) {
  let [tone, label] = stateBadges[state] ?? ["plain", state];
  if (state === "UP" && !healthCheck) {
    const ageMs = Date.now() - Math.max(Date.parse(since), Date.parse(lastAnswered ?? since));
    [tone, label] = ageMs < recentAnswerMs ? ["good", "Just answered"] : ["plain", `Answered ${formatDuration(ageMs)} ago`];
  }
  const source = state !== "DISABLED" && (healthCheck ? since && `since ${formatTimestamp(since)}` : "no health check");
  const detail = reason ? `${reason} Since ${formatTimestamp(since)}.` : [name, transport, source].filter(Boolean).join(" · ");
  return { tone, label, detail };
}

/** Returns a list of servers, each with its id and the result of describeHealth. */
export function renderServerList(servers) {
  return createElement("ul.servers", {}, servers.map(({ id, tone, label, detail }) => createElement("li", {},
    createElement("a", { href: buildViewURL("calls", { q: `server:${id}` }) }, id), renderBadge(tone, label), createElement("p", {}, detail))));
}

export function renderAuditStatus(audit) {
  return renderDefinitionList({
    "Local log": audit.writable ? renderBadge("good", formatCount(audit.records, "record")) : renderBadge("bad", "Cannot be written"),
    "Shipping": renderShippingStatus(audit),
    "Oldest": audit.lagSeconds >= 1 && `has waited ${formatDuration(audit.lagSeconds * 1000)}`,
    "Last error": audit.writable && audit.lastError,
    "Set aside": audit.setAside > 0 && renderBadge("warn", `${formatNumber(audit.setAside)} rejected`),
    "Free disk": formatSize(audit.freeDiskBytes),
    "Disk lasts": audit.diskForecast && formatForecast(audit.diskForecast),
    "Summarized": audit.summarized > 0 && formatCount(audit.summarized, "call"),
  });
}

function formatForecast({ daysLeft, bytesPerDay }) {
  const text = `${formatCount(daysLeft, "day")} at ${formatSize(bytesPerDay)} a day`;
  return daysLeft < minDiskDays ? renderBadge("warn", text) : text;
}

function renderShippingStatus({ shipping, lag, lastError }) {
  if (!shipping) return renderBadge("plain", "Not configured");
  if (lag === 0 && !lastError) return renderBadge("good", "Up to date");
  return renderBadge(lastError ? "bad" : "info", `${formatCount(lag, "record")} behind`);
}
