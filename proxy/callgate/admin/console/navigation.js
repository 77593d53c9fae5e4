// The view's state is the URL's query, so that a runbook or an alert can link to it.

import { createElement } from "./dom.js";

export const FILTER_KEYS = ["agent", "user", "session", "tool", "rule", "outcome", "since", "until"];
export const getQuery = () => new URLSearchParams(location.search);
export const hasFilters = (query) => [...FILTER_KEYS, "q"].some((key) => query.get(key));
export const subscribeNavigation = (listener) => addEventListener("popstate", listener);

/** Returns a link to the view that `parameters` describe. `ariaLabel` distinguishes it from those in other rows. */
export const createLink = (selector, text, parameters, ariaLabel = null) => Object.assign(createElement(selector, text), { href: `?${new URLSearchParams(parameters)}`, ariaLabel });

function setQuery(query, method) {
  history[method](null, "", query.size ? `?${query}` : location.pathname);
  dispatchEvent(new PopStateEvent("popstate"));
}

/** Sets each parameter in `changes`, or deletes it if its value is falsy. With "pushState", Back undoes the change. */
export function updateQuery(changes, method = "replaceState") {
  const query = getQuery();
  for (const [key, value] of Object.entries(changes)) {
    if (value) query.set(key, value);
    else query.delete(key);
  }
  if (`${query}` !== `${getQuery()}`) setQuery(query, method);
}

// A link within the console causes no page load. One that has no filters keeps the current ones.
addEventListener("click", (event) => {
  const link = event.target.closest?.('a[href^="?"]');
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const query = new URLSearchParams(link.search);
  if (hasFilters(query)) setQuery(query, "pushState");
  else updateQuery({ tab: null, timeline: null, ...Object.fromEntries(query) }, "pushState");
});
