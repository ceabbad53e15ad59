// The page's address: a view, its parameters and, in the parameter "record", the ID of the open record.

const routeEvents = new EventTarget();
let shownViewURL;

/** Returns the current address as { name, params, recordID, viewURL }. params and viewURL exclude the record. */
function parseRoute() {
  const [, name = "", query] = location.hash.match(/^#\/(\w+)\??(.*)/) ?? [];
  const params = new URLSearchParams(query);
  const recordID = params.get("record");
  params.delete("record");
  return { name, params, recordID, viewURL: `#/${name}${params.size ? `?${params}` : ""}` };
}

/** Calls showView(name, params) now and whenever the view's address changes, and showRecord(id) after each change. */
export function startRouter(showView, showRecord) {
  function applyRoute() {
    const { name, params, recordID, viewURL } = parseRoute();
    if (viewURL !== shownViewURL) showView(name, params);
    shownViewURL = viewURL;
    showRecord(recordID);
  }
  addEventListener("hashchange", applyRoute);
  routeEvents.addEventListener("change", applyRoute);
  applyRoute();
}

/** Sets the address to url, which the current view already shows. Unless replace is set, Back returns from it. */
export function setViewURL(url, { replace = false } = {}) {
  if (url === location.hash) return;
  history[replace ? "replaceState" : "pushState"](null, "", url);
  shownViewURL = parseRoute().viewURL;
}

export function navigateToRecord(id) {
  const { name, params } = parseRoute();
  history.pushState({ isOverView: true }, "", `#/${name || "overview"}?${new URLSearchParams([...params, ["record", id]])}`);
  shownViewURL = parseRoute().viewURL;
  routeEvents.dispatchEvent(new Event("change"));
}

/** Removes the record id from the address, if it is still there. */
export function navigateFromRecord(id) {
  const { recordID, viewURL } = parseRoute();
  if (recordID !== id) return;
  if (history.state?.isOverView) history.back();
  else history.replaceState(null, "", viewURL);
}
