// Panel selection. Pending requests are a column in the wide layout, and a tab in the narrow one.

import { getById } from "./dom.js";
import { getQuery, hasFilters, subscribeNavigation, updateQuery } from "./navigation.js";

const wideLayout = matchMedia("(width >= 61.25em)");
const tabs = [...getById("tabs").children];
const getPanelId = (tab) => tab.getAttribute("aria-controls");

export function showPanel(id) {
  if (id !== "waiting" || !wideLayout.matches) updateQuery({ tab: id, timeline: null });
}

/** Shows or hides the tab of panel `id`, according to the user's permissions. */
export function setPanelEnabled(id, isEnabled) {
  getById(`${id}-tab`).hidden = !isEnabled;
  renderTabs();
}

function getSelectedPanelId() {
  const query = getQuery();
  if (query.get("timeline")) return "timeline";
  const id = query.get("tab") ?? (hasFilters(query) ? "decisions" : "waiting");
  const isAvailable = tabs.some((tab) => getPanelId(tab) === id && !tab.hidden);
  return isAvailable && !(id === "waiting" && wideLayout.matches) ? id : "decisions";
}

function renderTabs() {
  const selectedId = getSelectedPanelId();
  for (const tab of tabs) tab.ariaCurrent = String(getPanelId(tab) === (selectedId === "timeline" ? "decisions" : selectedId));
  for (const panel of getById("console").querySelectorAll(":scope > section")) {
    panel.hidden = panel.id !== selectedId && !(panel.id === "waiting" && wideLayout.matches);
  }
}

for (const tab of tabs) tab.onclick = () => showPanel(getPanelId(tab));
wideLayout.onchange = renderTabs;
subscribeNavigation(renderTabs);
renderTabs();

// These elements wrap or come and go, and the sticky offsets and the panels' height depend on them.
const heightObserver = new ResizeObserver((entries) => {
  for (const { target } of entries) document.documentElement.style.setProperty(`--${target.id}-height`, `${target.offsetHeight}px`);
});
for (const id of ["connection-error", "top", "reload-warnings", "tabs"]) heightObserver.observe(getById(id));
