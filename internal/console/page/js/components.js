// UI components that the views share.

import { createElement } from "./dom.js";

/** Returns the address of a view. */
export const buildViewURL = (view, params) => `#/${view}${params ? `?${new URLSearchParams(params)}` : ""}`;

/** The tones are good, bad, warn, info and plain. */
export const renderBadge = (tone, text) => createElement(`span.badge.${tone}`, {}, text);

const actionTones = { ALLOW: "good", DENY: "bad", APPROVE: "info", LIMIT: "warn", REWRITE: "warn" };

export const getActionTone = (action) => actionTones[action] ?? "plain";

export const renderNotice = (tone, ...content) => createElement(`div.notice.${tone}`, { role: tone === "bad" ? "alert" : "status" }, content);

export const renderEmptyState = (title, hint) => createElement("div.empty", {}, createElement("strong", {}, title), hint && createElement("p", {}, hint));

export const renderHeading = (title, about, ...actions) =>
  createElement("header.heading", {}, createElement("div", {}, createElement("h1", { tabindex: -1 }, title), createElement("p", {}, about)), createElement("div.actions", {}, actions));

export const renderCard = (title, body, aside) => createElement("section.card", {}, createElement("header", {}, createElement("h2", {}, title), aside), body);

export const renderField = (label, control) => createElement("label.field", {}, createElement("span", {}, label), control);

export const renderButton = (text, onclick, kind = "") => createElement(`button.button${kind && `.${kind}`}`, { type: "button", onclick }, text);

/** Returns a <dl> of the entries of values, omitting the empty ones. */
export const renderDefinitionList = (values) =>
  createElement("dl.facts", {}, Object.entries(values).map(([name, value]) =>
    value && value.length !== 0 ? [createElement("dt", {}, name), createElement("dd", {}, value)] : null));

/** Returns a radio group for options, an array of [value, label] pairs. */
export function renderRadioGroup(label, options, chosen, choose) {
  return createElement("div.choice", { role: "radiogroup", "aria-label": label }, options.map(([value, text]) =>
    createElement("label", {}, createElement("input", { type: "radio", name: label, checked: value === chosen, onchange: () => choose(value) }), createElement("span", {}, text))));
}
