// The policy view: the active policy as sentences, YAML and Rego.

import { getJSON, postJSON, startPolling } from "./api.js";
import { renderCode } from "./code.js";
import { createElement, replaceContent } from "./dom.js";
import { getActionTone, renderBadge, renderButton, renderCard, renderHeading, renderNotice, renderRadioGroup } from "./components.js";
import { createDryRunForm } from "./dry_run.js";

const renderers = { Rules: renderRules, YAML: (policy) => renderCode(policy.yaml, "yaml", "The policy as YAML"), Rego: renderRego };

export function renderPolicyView({ signal }) {
  const [revision, messages, source] = [createElement("span.revision"), createElement("div.notices"), createElement("div.source")];
  const reloadPanel = createElement("div.notices");
  const dryRunForm = createDryRunForm();
  let form = "Rules";
  let policy, shownStatus;
  let lastRefresh = Promise.resolve();

  const showPolicy = () => policy && replaceContent(source, renderers[form](policy));

  // Refreshes run in sequence, so that an older status cannot replace a newer one.
  const refreshPolicy = () => (lastRefresh = lastRefresh.then(loadPolicy, loadPolicy));

  // The revision does not cover the lock file and the servers, so the time of the load identifies what is in force.
  async function loadPolicy() {
    const status = await getJSON("status", signal);
    const loaded = status.loadedAt === shownStatus?.loadedAt ? policy : await getJSON("policy", signal);
    dryRunForm.showServers(status.servers.map(({ id }) => id));
    if (loaded !== policy || status.trouble !== shownStatus.trouble) replaceContent(reloadPanel);
    shownStatus = status;
    if (loaded === policy) return;
    if (policy) dryRunForm.discardResult();
    policy = loaded;
    replaceContent(revision, "Revision ", createElement("code", {}, policy.revision));
    replaceContent(messages, policy.warnings?.map((text) => renderNotice("warn", text)));
    showPolicy();
  }

  async function reloadConfig() {
    const notice = await postJSON("reload").then(
      ({ trouble }) => renderNotice("good", `The files were read again${trouble ? "." : " and are in force."}`),
      (error) => renderNotice("bad", error.status ? `Nothing has changed: ${error.message}` : error.message));
    await refreshPolicy().catch(() => {}); // the next poll reports the error
    replaceContent(reloadPanel, notice);
  }

  startPolling(signal, 3, refreshPolicy);
  const tabs = renderRadioGroup("Form", Object.keys(renderers).map((name) => [name, name]), form, (name) => ((form = name), showPolicy()));
  return [
    renderHeading("Policy", "A matching DENY wins, then APPROVE, then ALLOW, then the default.", revision, renderButton("Reload the files", reloadConfig)),
    reloadPanel,
    messages,
    createElement("div.bench", {}, renderCard("In force", source, tabs), renderCard("Try a request", dryRunForm.element)),
  ];
}

function renderRules({ rules }) {
  return createElement("ul.rules", {}, rules.map(({ name, action, sentence }) => createElement("li", {},
    action ? renderBadge(sentence.includes(" is in shadow mode;") ? "plain" : getActionTone(action), action) : createElement("span"),
    createElement("div", {}, name && createElement("b", {}, name), createElement("p", {}, name ? sentence.replace(/^Rule "(?:[^"\\]|\\.)*" /, "") : sentence)))));
}

function renderRego({ files }) {
  const text = createElement("div");
  const showFile = () => {
    const file = files[picker.selectedIndex];
    replaceContent(text, renderCode(file.text, file.name.split(".").at(-1), file.name));
  };
  const picker = createElement("select", { "aria-label": "File", onchange: showFile },
    files.map(({ name }) => createElement("option", { selected: name === "guardian/yaml.rego" }, name)));
  showFile();
  return [createElement("div.picker", {}, picker), text];
}
