// Obtains a token from the identity provider, the sign-in link, sessionStorage or the sign-in form.

import { getJSON, postJSON, sendRequest, tokenStore } from "./api.js";
import { createElement, replaceContent } from "./dom.js";
import { renderField, renderNotice } from "./components.js";

/** The sessionStorage key of an unfinished browser sign-in: its PKCE verifier, and the view to return to. */
const pendingKey = "guardian-login";

/** Resolves to the session. */
export async function signIn() {
  let reason;
  try {
    const token = await redeemFragment();
    if (token) return await startSession(token);
  } catch (error) {
    reason = error.message;
  }
  try {
    if (tokenStore.get()) return await getJSON("session");
  } catch (error) {
    if (error.status === 401) tokenStore.clear();
    reason = error.status === 401 ? "The token is no longer accepted. It may have expired." : error.message;
  }
  const loginURL = await getJSON("login").then((settings) => settings.url, () => "");
  return new Promise((resolve) => showSignInForm(reason, loginURL, resolve));
}

/** Ends the session at the gateway. The tab forgets the token even if the gateway does not answer. */
export async function signOut() {
  await sendRequest("session", { method: "DELETE", timeoutSeconds: 5 }).catch(() => {});
  tokenStore.clear();
  location.reload();
}

/** Removes a code from the URL's fragment, and resolves to its token. Without a code it resolves to undefined. */
async function redeemFragment() {
  const fragment = new URLSearchParams(location.hash.slice(1));
  if (fragment.get("code")) {
    history.replaceState(null, "", location.pathname);
    return (await postJSON("link", { code: fragment.get("code") })).token;
  }
  if (fragment.get("login")) {
    const { verifier = "", hash = "" } = JSON.parse(sessionStorage.getItem(pendingKey)) ?? {};
    sessionStorage.removeItem(pendingKey);
    history.replaceState(null, "", location.pathname + hash);
    return (await postJSON("login", { code: fragment.get("login"), verifier })).token;
  }
}

const encodeBase64URL = (bytes) => btoa(String.fromCharCode(...bytes)).replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "");

async function redirectToProvider(loginURL) {
  if (!isSecureContext) throw new Error("Sign-in needs the console on HTTPS or on localhost.");
  const verifier = encodeBase64URL(crypto.getRandomValues(new Uint8Array(32)));
  const challenge = encodeBase64URL(new Uint8Array(await crypto.subtle.digest("SHA-256", new TextEncoder().encode(verifier))));
  sessionStorage.setItem(pendingKey, JSON.stringify({ verifier, hash: location.hash }));
  location.assign(`${loginURL}?${new URLSearchParams({ challenge, console: location.origin + location.pathname })}`);
}

async function startSession(value) {
  tokenStore.set(value);
  try {
    return await postJSON("session");
  } catch (error) {
    tokenStore.clear();
    throw error;
  }
}

function showSignInForm(reason, loginURL, resolve) {
  const errorPanel = createElement("div", {}, reason && renderNotice("bad", reason));
  const input = createElement("input", { type: "password", required: true, autocomplete: "off", spellcheck: "false" });
  async function onsubmit(event) {
    event.preventDefault();
    const value = input.value.trim().replace(/^Bearer\s+/i, "");
    try {
      if (!/^[!-~]+$/.test(value)) throw new Error("A token is one word of ASCII characters.");
      resolve(await startSession(value));
    } catch (error) {
      replaceContent(errorPanel, renderNotice("bad", error.message));
      input.select();
    }
  }
  const tokenPath = createElement("code", {}, "<data-dir>/admin-token");
  const onclick = () => redirectToProvider(loginURL).catch((error) => replaceContent(errorPanel, renderNotice("bad", error.message)));
  const loginButton = loginURL && createElement("button.button.primary", { type: "button", onclick }, "Sign in");
  const content = loginURL
    ? [
      createElement("p", {}, "Use your organization's account. It needs an admin or approver role."),
      errorPanel,
      loginButton,
      createElement("details", {},
        createElement("summary", {}, "Use the admin token"),
        createElement("div", {},
          createElement("p", {}, "Paste the token from ", tokenPath, "."),
          renderField("Token", input),
          createElement("button.button", {}, "Use this token"))),
    ]
    : [
      createElement("p", {}, "Paste the token from ", tokenPath, ", or an access token with an admin or approver role."),
      errorPanel,
      renderField("Token", input),
      createElement("button.button.primary", {}, "Sign in"),
    ];
  document.title = "Sign in · MCP Guardian";
  replaceContent(document.body, createElement("main.sign-in", {},
    createElement("form.card", { onsubmit },
      createElement("img", { src: "icon.svg", alt: "", width: 44, height: 44 }),
      createElement("h1", {}, "Sign in to MCP Guardian"),
      ...content)));
  (loginButton || input).focus();
}
