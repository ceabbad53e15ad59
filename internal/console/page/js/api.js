// The client of the admin API.
//
// The token is stored in sessionStorage and sent in a header. A cookie would also be sent to other ports of this
// host, and with cross-site requests.

const tokenKey = "guardian-token";

export const tokenStore = {
  get: () => sessionStorage.getItem(tokenKey),
  set: (value) => sessionStorage.setItem(tokenKey, value),
  clear: () => sessionStorage.removeItem(tokenKey),
};

/** Emits "unauthorized" on status 401, and "pollerrors" when the set of poll errors changes. */
export const apiEvents = new EventTarget();

// Without a timeout, a request to a gateway that hangs would leave old data on the page without a warning.
const defaultTimeoutSeconds = 5;

/** The options for a request that reads the log or loads the configuration, and may take long. */
export const longRequest = { timeoutSeconds: 600 };

/** Returns the response as { data, text, headers }. Throws an Error with the API's message and status. */
export async function sendRequest(path, { method = "GET", body, signal, timeoutSeconds } = {}) {
  const headers = { "Content-Type": "application/json" };
  if (tokenStore.get()) headers.Authorization = `Bearer ${tokenStore.get()}`;
  timeoutSeconds ??= method === "GET" ? defaultTimeoutSeconds : longRequest.timeoutSeconds;
  const signals = [signal, AbortSignal.timeout(timeoutSeconds * 1000)].filter(Boolean);
  const rethrowError = (error) => {
    throw signal?.aborted ? error : new Error("The gateway does not answer.");
  };
  const response = await fetch(`api/${path}`, { method, headers, body, signal: AbortSignal.any(signals) }).catch(rethrowError);
  const text = await response.text().catch(rethrowError);
  const data = response.headers.get("Content-Type")?.startsWith("application/json") ? JSON.parse(text) : undefined;
  if (response.ok) return { data, text, headers: response.headers };
  if (response.status === 401) apiEvents.dispatchEvent(new Event("unauthorized"));
  throw Object.assign(new Error(data?.message ?? `The gateway answered with status ${response.status}.`), { status: response.status });
}

export const getJSON = async (path, signal, options) => (await sendRequest(path, { signal, ...options })).data;

export const postJSON = async (path, body = {}) => (await sendRequest(path, { method: "POST", body: JSON.stringify(body) })).data;

const pollErrors = new Map();

/** Runs callback now, and then at an interval of seconds while the tab is visible, until signal aborts. */
export async function startPolling(signal, seconds, callback) {
  const reportError = (message) => {
    if (pollErrors.get(callback) === message) return;
    if (message) pollErrors.set(callback, message);
    else pollErrors.delete(callback);
    apiEvents.dispatchEvent(new CustomEvent("pollerrors", { detail: [...new Set(pollErrors.values())] }));
  };
  signal.addEventListener("abort", () => reportError());
  for (let first = true; !signal.aborted; first = false) {
    if (first || !document.hidden) await callback().then(() => reportError(), (error) => signal.aborted || reportError(error.message));
    await new Promise((resolve) => setTimeout(resolve, seconds * 1000));
  }
}
