// The access view: for each role and tool, what the policy allows beside what was used.

import { renderBadge, renderEmptyState, renderHeading, renderNotice } from "./components.js";
import { createElement } from "./dom.js";
import { formatCount, formatNumber } from "./format.js";
import { formatTerm } from "./query.js";
import { buildToolCallsURL, createUsagePanel } from "./usage_period.js";

const policyBadges = {
  ALLOW: ["good", "Allowed"], CONDITIONAL: ["warn", "Conditional"], APPROVE: ["info", "Approval"], DENY: ["plain", "Denied"],
};

export function renderAccessView({ params, signal }) {
  const { controls, element } = createUsagePanel({ view: "access", route: "access", params, signal, render: renderMatrix });
  return [renderHeading("Access", "What the policy allows each role, beside what the role has used.", controls), element];
}

const isUnusedGrant = ({ policy, calls }) => calls === 0 && Boolean(policy) && policy !== "DENY";

function renderMatrix({ roles, rows, since, truncated, observeOnly }) {
  if (!rows.length) {
    return createElement("section.card", {}, renderEmptyState("No tools yet", "A tool appears here if its server lists it, it was called or it is in the lock file."));
  }
  const renderRow = ({ server, tool, cells }) => createElement("tr", {},
    createElement("th", { scope: "row" }, tool),
    cells.map((cell, i) => renderCell(cell, buildToolCallsURL(server, tool, since, formatTerm("role", roles[i])))));
  const unusedCount = rows.flatMap(({ cells }) => cells).filter(isUnusedGrant).length;
  return [
    observeOnly && renderNotice("warn", "observe-only is set, so this policy is recorded and not enforced."),
    truncated && renderNotice("warn", "There are too many roles or tools to show. Some are left out, and counts may be too low."),
    createElement("section.card.scrollable", {}, createElement("table.grid.matrix", { "aria-label": "Access by role and tool" },
      createElement("thead", {}, createElement("tr", {},
        ["Tool", ...roles].map((role) => createElement("th", { scope: "col" }, role || createElement("i", {}, "No role"))))),
      Array.from(Map.groupBy(rows, ({ server }) => server), ([server, serverRows]) => createElement("tbody", {},
        createElement("tr.group", {}, createElement("th", { scope: "rowgroup", colspan: roles.length + 1 }, server)),
        serverRows.map(renderRow))))),
    createElement("p.legend", {},
      `${formatCount(unusedCount, "grant")} unused in this period. A badge is the policy's answer to a user with that role alone. `,
      "Conditional means that it depends on arguments, labels, time or the user. A call counts for each role of its caller."),
  ];
}

function renderCell(cell, href) {
  const { policy, calls, denials } = cell;
  return createElement("td", {}, createElement(`a${isUnusedGrant(cell) ? ".unused" : ""}`, { href },
    renderBadge(...(policyBadges[policy] ?? ["plain", "Not evaluated"])),
    createElement("span.usage", {},
      calls > 0 ? formatCount(calls, "call") : isUnusedGrant(cell) && "unused",
      denials > 0 && [", ", createElement("span.rule.bad", {}, `${formatNumber(denials)} denied`)])));
}
