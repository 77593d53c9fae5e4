// The decision list's filters: their controls, and their values in the URL.

import { OUTCOMES } from "./decision-row.js";
import { createButton, createElement, formatTimestamp, getById, setChildren, setText } from "./dom.js";
import { FILTER_KEYS, getQuery, subscribeNavigation, updateQuery } from "./navigation.js";

const TIME_KEYS = ["since", "until"];
const UNIT_MS = { s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };
const RECORD_VALUES = {
  agent: ({ agent }) => [agent ?? "-"],
  user: ({ user }) => [user],
  session: ({ session_id }) => [session_id],
  tool: ({ tool_name }) => [tool_name],
  rule: ({ rules = [], watched }) => [...rules, ...(watched?.rules ?? [])],
  outcome: ({ outcome }) => [outcome],
};
const form = getById("filter-form");
const outcomeButtons = new Map();

/** Returns the URL's filters as `[key, value]` pairs. */
export const getFilters = () => [...getQuery()].filter(([key, value]) => value && FILTER_KEYS.includes(key));

/** Returns `filters` as parameters of /api/history. An invalid time stays as it is, for the server to reject. */
export const resolveFilters = (filters) => filters.map(([key, value]) => [key, (TIME_KEYS.includes(key) && parseTime(value)) || value]);

/** Returns the Unix milliseconds of `text`, which is such a number, a duration before now or an ISO 8601 time. */
function parseTime(text) {
  const [, count, unit] = text.match(/^(\d+)([smhd]?)$/) ?? [];
  const time = count ? (unit ? Date.now() - count * UNIT_MS[unit] : Number(count)) : Date.parse(text.replace(/(T\S+) /, "$1+")); // A query's `+` is a space.
  return new Date(time).getTime();
}

/** Returns a predicate that selects the live decisions that /api/history would for `parameters`. */
export function buildMatcher(parameters) {
  const conditions = [...Map.groupBy(parameters, ([key]) => key)].map(([key, pairs]) => {
    if (key === "since") return ({ timestamp }) => timestamp >= pairs.at(-1)[1];
    if (key === "until") return ({ timestamp }) => timestamp < pairs.at(-1)[1];
    const patterns = pairs.map(([, glob]) => compileGlob(glob));
    return (decision) => RECORD_VALUES[key](decision).some((value) => value && patterns.some((pattern) => pattern.test(value)));
  });
  return (decision) => conditions.every((condition) => condition(decision));
}

/** Returns a pattern for `glob` itself and for what it matches. A character class is left to the server. */
function compileGlob(glob) {
  const source = glob.replace(/\*+|[?.+^$|\\()[\]{}]/g, (token) => (token[0] === "*" ? ".*" : token === "?" ? "." : `\\${token}`));
  return new RegExp(`^${source}$`, "s");
}

/** Shows `counts`, by outcome, on the outcome buttons. */
export function showOutcomeCounts(counts) {
  for (const [outcome, button] of outcomeButtons) {
    const count = outcome ? counts[outcome] : Object.values(counts).reduce((sum, each) => sum + each, 0);
    setText(button.firstChild, count.toLocaleString());
    button.classList.toggle("none", count === 0);
  }
}

function formatLocalInput(time) {
  return time ? new Date(time - new Date(time).getTimezoneOffset() * UNIT_MS.m).toISOString().slice(0, 16) : "";
}

function renderChip(key, values) {
  const formatValue = (value) => (TIME_KEYS.includes(key) && !/^\d+[smhd]$/.test(value) && parseTime(value) ? formatTimestamp(parseTime(value)) : value);
  const text = values.map(formatValue).join(", ");
  const chip = createButton("button.chip", "Remove filter", `${key} ${text}`, () => {
    updateQuery({ [key]: null, tab: "decisions" }, "pushState");
    getById("filter-toggle").focus();
  });
  return setChildren(chip, createElement("span", key), createElement("b", text));
}

function renderFilters() {
  const query = getQuery();
  const outcomes = query.getAll("outcome").filter(Boolean);
  for (const [outcome, button] of outcomeButtons) button.ariaPressed = String(outcome ? outcomes.includes(outcome) : outcomes.length === 0);
  for (const input of form.querySelectorAll("input")) {
    const value = query.get(input.name) ?? "";
    const text = TIME_KEYS.includes(input.name) ? formatLocalInput(parseTime(value)) : value;
    if (input !== document.activeElement || !TIME_KEYS.includes(input.name)) input.value = text;
  }
  const groups = Map.groupBy(getFilters().filter(([key]) => key !== "outcome"), ([key]) => key);
  setChildren(getById("chips"), ...[...groups].map(([key, pairs]) => renderChip(key, pairs.map(([, value]) => value))));
  getById("outcomes").classList.toggle("without-counts", groups.size > 0); // The counts are of all decisions.
  if (getById("search").value !== (query.get("q") ?? "")) getById("search").value = query.get("q") ?? "";
}

for (const [outcome, { label, colorClass, description }] of [["", { label: "All", colorClass: "neutral", description: "Every decision" }], ...Object.entries(OUTCOMES)]) {
  const button = createElement(`button.${colorClass}`, createElement("b", "0"), ` ${label}`);
  button.title = description;
  button.onclick = () => updateQuery({ outcome, tab: "decisions" }, "pushState");
  outcomeButtons.set(outcome, button);
  getById("outcomes").append(button);
}
getById("search").oninput = ({ target }) => updateQuery({ q: target.value, tab: "decisions" });
getById("filter-toggle").onclick = ({ target }) => {
  form.hidden = !form.hidden;
  target.ariaExpanded = String(!form.hidden);
};
form.onchange = ({ target: { name, value } }) => {
  updateQuery({ [name]: TIME_KEYS.includes(name) ? value && new Date(value).toISOString() : value.trim(), tab: "decisions" });
};
subscribeNavigation(renderFilters);
renderFilters();
