// The page layout: navigation, warnings and routing between views.

import { renderAccessView } from "./access.js";
import { apiEvents, getJSON, startPolling } from "./api.js";
import { renderApprovalsView } from "./approvals.js";
import { renderCallsView } from "./calls.js";
import { createElement, createUpdater, replaceContent } from "./dom.js";
import { listWarnings } from "./health.js";
import { renderIcon } from "./icons.js";
import { renderOverviewView } from "./overview.js";
import { buildViewURL, renderNotice } from "./components.js";
import { renderPolicyView } from "./policy.js";
import { createRecordOpener } from "./record.js";
import { startRouter } from "./router.js";
import { renderServersView } from "./servers.js";
import { switchTheme } from "./theme.js";

// A view's render function takes { session, params, signal, showPending } and returns its elements. signal aborts on
// navigation.
const allViews = [
  { name: "overview", title: "Overview", render: renderOverviewView },
  { name: "calls", title: "Calls", render: renderCallsView },
  { name: "approvals", title: "Approvals", render: renderApprovalsView, forApprovers: true },
  { name: "access", title: "Access", render: renderAccessView },
  { name: "servers", title: "Servers", render: renderServersView },
  { name: "policy", title: "Policy", render: renderPolicyView },
];

export function showLayout(session, signOut) {
  const views = allViews.filter((view) => session.admin || view.forApprovers);
  const pending = createElement("span.pending");
  const links = views.map(({ name, title }) => createElement("a", { href: buildViewURL(name) }, renderIcon(name), createElement("span", {}, title), name === "approvals" && pending));
  const [pollErrorPanel, warningPanel, content] = [createElement("div.notices"), createElement("div.notices"), createElement("div.view")];
  const renderToolButton = (name, label, onclick) => createElement("button.tool", { type: "button", "aria-label": label, title: label, onclick }, renderIcon(name));
  const focusView = () => content.querySelector("h1").focus();

  replaceContent(document.body, createElement("div.shell", {},
    createElement("button.skip.button", { type: "button", onclick: focusView }, "Skip to the content"),
    createElement("aside.side", {},
      createElement("div.brand", {}, createElement("img", { src: "icon.svg", alt: "", width: 26, height: 26 }), createElement("span", {}, "MCP Guardian")),
      createElement("nav", { "aria-label": "Views" }, links),
      createElement("footer", {},
        createElement("div.who", {}, createElement("strong", {}, session.user), createElement("span", {}, session.version)),
        renderToolButton("theme", "Switch between light and dark", switchTheme),
        renderToolButton("leave", "Sign out", signOut))),
    createElement("main", {}, pollErrorPanel, warningPanel, content)));

  const showCount = createUpdater(pending, (n) => n > 0 && n);
  const showPending = (requests) => showCount(requests.filter((request) => request.status === "pending").length);
  let current, viewController;
  function showView(name, params) {
    const isFirstView = !current;
    current = views.find((view) => view.name === name) ?? views[0];
    links.forEach((a, i) => (a.ariaCurrent = views[i] === current ? "page" : null));
    document.title = `${current.title} · MCP Guardian`;
    viewController?.abort();
    viewController = new AbortController();
    replaceContent(content, current.render({ session, params, signal: viewController.signal, showPending }));
    scrollTo(0, 0);
    if (!isFirstView) focusView();
  }
  startRouter(showView, createRecordOpener(session));

  apiEvents.addEventListener("pollerrors", ({ detail }) => {
    replaceContent(pollErrorPanel, detail.map((text) => renderNotice("bad", `Not up to date: ${text}`)));
    content.classList.toggle("outdated", detail.length > 0);
  });
  const { signal } = new AbortController(); // these polls last as long as the page
  startPolling(signal, 5, async () => current.name === "approvals" || showPending(await getJSON("approvals?brief", signal)));
  const showWarnings = createUpdater(warningPanel, (all) => all.map(([tone, text]) => renderNotice(tone, text)));
  if (session.admin) startPolling(signal, 3, async () => showWarnings(listWarnings(await getJSON("status", signal))));
}
