// The overview of one agent: its calls over time, the rules that withhold them, and its tools.

import { callApi, describeError } from "./api.js";
import { createElement, formatTimestamp, getById, setChildren, setText } from "./dom.js";
import { createLink, getQuery, subscribeNavigation, updateQuery } from "./navigation.js";
import { setPanelEnabled } from "./tabs.js";

const REFRESH_INTERVAL_MS = 2000;
const MAX_RULES = 10;
const TOP_LEVEL_AGENT = "-";
// In stacking order, from the axis up. `other` has every outcome that no other series names.
const SERIES = { denied: "Denied", watched: "Watched", other: "Other withheld", allowed: "Allowed" };
const SERIES_BY_OUTCOME = { denied: "denied", watched: "watched", allowed: "allowed", approved: "allowed", remembered: "allowed" };
// A 6 by 6 tile for each series, so that the chart does not depend on color.
const PATTERN_PATHS = { denied: "M0 0h6v6H0z", watched: "M0 0h1.5L0 1.5zM4.5 0H6v1.5L1.5 6H0V4.5zM6 4.5V6H4.5z", other: "M2 2h2v2H2z", allowed: "" };
const BUCKET_FORMAT = new Intl.DateTimeFormat(undefined, { weekday: "short", hour: "2-digit", minute: "2-digit", hourCycle: "h23" });

const panel = getById("overview");
const { agent: agentSelect, period: periodSelect } = getById("overview-form").elements;
let status = null;
let latestRequest = null;
let renderedJson = "";
let refreshedAt = 0;

const formatCount = (count, noun) => `${count.toLocaleString()} ${noun}${count === 1 ? "" : "s"}`;
const sum = (values) => values.reduce((total, value) => total + value, 0);

/** Refreshes the panel if it is visible. It is not awaited, so it never delays approval requests. */
export function syncOverview(newStatus) {
  status = newStatus;
  setPanelEnabled("overview", status.may_view_overview);
  const names = [...Object.keys(status.agents), TOP_LEVEL_AGENT];
  if (names.join() !== [...agentSelect.options].map(({ value }) => value).join()) {
    agentSelect.replaceChildren(...names.map((name) => new Option(name === TOP_LEVEL_AGENT ? "Top-level policy" : name, name)));
    agentSelect.parentElement.hidden = names.length === 1;
  }
  if (!latestRequest && Date.now() - refreshedAt >= REFRESH_INTERVAL_MS) refreshOverview();
}

async function refreshOverview() {
  if (panel.hidden || !status?.may_view_overview) return;
  const agent = getQuery().get("agent");
  if ([...agentSelect.options].some(({ value }) => value === agent)) agentSelect.value = agent;
  const request = (latestRequest = callApi(`overview?${new URLSearchParams({ agent: agentSelect.value, period: periodSelect.value })}`));
  const overview = await request.catch((error) => error);
  if (request !== latestRequest) return;
  latestRequest = null;
  refreshedAt = Date.now();
  setText(getById("overview-error"), overview instanceof Error ? describeError(overview) : "");
  if (overview instanceof Error || JSON.stringify(overview) === renderedJson) return;
  // Rendering replaces the links, so it waits while one of them has the keyboard focus or the pointer.
  if (panel.querySelector("a:focus-visible, a:active")) return;
  renderedJson = JSON.stringify(overview);
  renderOverview(overview);
}

function renderOverview(overview) {
  const linkDecisions = (text, filter) => {
    const agent = agentSelect.length > 1 && { agent: overview.agent ?? TOP_LEVEL_AGENT };
    return createLink("a", text, { ...agent, since: overview.since, ...filter });
  };
  const buckets = overview.buckets.map(({ since, outcomes }) => {
    const counts = Object.fromEntries(Object.keys(SERIES).map((series) => [series, 0]));
    for (const [outcome, count] of Object.entries(outcomes)) counts[SERIES_BY_OUTCOME[outcome] ?? "other"] += count;
    return { since, until: since + overview.bucket_ms, counts, total: sum(Object.values(counts)) };
  });
  setChildren(getById("overview-chart"), ...renderChart(buckets));
  setChildren(getById("overview-buckets"), renderBucketTable(buckets, linkDecisions));
  setChildren(getById("overview-watched"), ...renderWatchedRules(overview, buckets, linkDecisions));
  setChildren(getById("overview-tables"), ...renderDenyingRules(overview, linkDecisions), ...renderTools(overview, linkDecisions));
  setText(getById("overview-coverage"), describeCoverage(overview));
}

function describeCoverage({ persistent, loading, failed, compressed_files }) {
  const replica = status.replicated ? " on one replica" : "";
  if (failed) return "The audit log could not be read, so these counts are incomplete. Callgate's log says why.";
  if (loading) return "Still reading the audit log, newest first. These counts are incomplete.";
  if (persistent) return `Counted from the audit log${replica}.${compressed_files ? " Its compressed files are not counted; callgate audit tail --summary reads them." : ""}`;
  return `Counted${replica} since Callgate started at ${formatTimestamp(status.started_at)}. Write the audit log to a file to keep counts across restarts.`;
}

// The chart

function createSvgElement(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

const createBar = (series, box) => createSvgElement("rect", { class: `bar ${series}`, fill: `url(#pattern-${series})`, ...box });

function createPattern(series) {
  const tile = { width: 6, height: 6 };
  const attributes = { id: `pattern-${series}`, class: series, patternUnits: "userSpaceOnUse", ...tile };
  return createSvgElement("pattern", attributes, createSvgElement("rect", tile), createSvgElement("path", { d: PATTERN_PATHS[series] }));
}

function renderChart(buckets) {
  const peak = Math.max(...buckets.map(({ total }) => total));
  const slotPercent = 100 / buckets.length;
  const columns = buckets.map(({ since, counts }, index) => {
    const presentSeries = Object.keys(SERIES).filter((series) => counts[series]);
    // Each bar has a minimum height of 2%, so that one denial among thousands of calls is visible.
    let top = 100;
    const bars = presentSeries.map((series) => {
      const height = Math.max(2, (counts[series] / peak) * 94);
      top -= height;
      return createBar(series, { x: `${(index + 0.14) * slotPercent}%`, width: `${0.72 * slotPercent}%`, y: `${top}%`, height: `${height}%` });
    });
    const title = [BUCKET_FORMAT.format(since), ...presentSeries.map((series) => `${SERIES[series]}: ${counts[series].toLocaleString()}`)];
    return createSvgElement("g", {}, createSvgElement("title", {}, title.join("\n")), ...bars);
  });
  const totals = Object.keys(SERIES).map((series) => [series, sum(buckets.map(({ counts }) => counts[series])).toLocaleString()]);
  const minutes = (buckets[0].until - buckets[0].since) / 60_000;
  const interval = minutes < 60 ? formatCount(minutes, "minute") : formatCount(minutes / 60, "hour");
  const scale = peak ? `Peak: ${formatCount(peak, "call")} in ${interval}` : "No calls in this period";
  const label = `Calls over time. ${totals.map(([series, total]) => `${SERIES[series]}: ${total}.`).join(" ")} ${scale}.`;
  const createLegendItem = ([series, total]) => {
    const swatch = createSvgElement("svg", { "aria-hidden": true }, createBar(series, { width: "100%", height: "100%" }));
    return createElement("li", swatch, createElement("b", total), ` ${SERIES[series]}`);
  };
  return [
    createElement("ul.legend", ...totals.map(createLegendItem)),
    createElement("p.scale.aside", scale),
    createSvgElement("svg", { class: "plot", role: "img", "aria-label": label }, createSvgElement("defs", {}, ...Object.keys(SERIES).map(createPattern)), ...columns),
    createElement("p.axis.aside", ...[buckets[0], buckets[buckets.length / 2]].map(({ since }) => createElement("span", BUCKET_FORMAT.format(since))), createElement("span", "Now")),
  ];
}

// The tables

/** Returns a table of `rows`, each a header and then counts. Omits zero columns, and the counts of a zero row. */
function createTable([title, ...headings], rows) {
  const dropZeroColumns = (cells) => cells.filter((_, index) => rows.some((row) => row[index + 1]));
  const titles = [title, ...dropZeroColumns(headings)];
  const body = rows.map(([header, ...counts]) => {
    const cells = sum(counts) ? dropZeroColumns(counts).map((count) => createElement(count ? "td" : "td.zero", count.toLocaleString())) : [];
    return createElement("tr", Object.assign(createElement("th", header), { scope: "row", colSpan: titles.length - cells.length }), ...cells);
  });
  const head = createElement("thead", createElement("tr", ...titles.map((text) => createElement("th", text))));
  return createElement("div.table", createElement("table", head, createElement("tbody", ...body)));
}

function renderBucketTable(buckets, linkDecisions) {
  const rows = buckets.filter(({ total }) => total).map(({ since, until, counts }) => [linkDecisions(BUCKET_FORMAT.format(since), { since, until }), ...Object.values(counts)]);
  return createTable(["From", ...Object.values(SERIES)], rows);
}

function renderWatchedRules({ mode, rules }, buckets, linkDecisions) {
  const rows = rules.filter((row) => row.would_deny || row.would_ask).sort((a, b) => b.would_deny + b.would_ask - a.would_deny - a.would_ask);
  if (mode !== "watch" && !rows.length) return [];
  const total = sum(buckets.map((bucket) => bucket.total));
  const watched = sum(buckets.map(({ counts }) => counts.watched));
  let summary = [total ? `Nothing: none of ${formatCount(total, "call")} would have been withheld.` : "Unknown: there were no calls in this period."];
  if (watched) summary = [linkDecisions(`${watched.toLocaleString()} of ${formatCount(total, "call")}`, { outcome: "watched" }), " would have been denied or sent for approval."];
  else if (rows.length) summary = ["These rules would have withheld calls that were approved."];
  const cells = rows.map((row) => [linkDecisions(row.rule, { rule: row.rule, outcome: "watched" }), row.would_deny, row.would_ask]);
  return [createElement("h3", "What would break if enforced"), createElement("p", ...summary), rows.length && createTable(["Rule", "Would deny", "Would ask"], cells)];
}

function renderDenyingRules({ mode, rules }, linkDecisions) {
  const rows = rules.filter(({ denied }) => denied).sort((a, b) => b.denied - a.denied).slice(0, MAX_RULES);
  if (mode === "watch" && !rows.length) return [];
  const table = createTable(["Rule", "Denied"], rows.map(({ rule, denied }) => [linkDecisions(rule, { rule, outcome: "denied" }), denied]));
  return [createElement("h3", "Rules that deny most"), rows.length ? table : createElement("p.aside", "No call was denied in this period.")];
}

function renderTools({ tools, default: defaultVerdict }, linkDecisions) {
  const createBadge = (selector, text, title) => Object.assign(createElement(`span.badge.${selector}`, text), { title });
  const rows = tools.toSorted((a, b) => b.changed - a.changed).map(({ tool, calls, denied, watched, changed, has_rule }) => {
    const header = createElement(
      "span.tool-name",
      calls ? linkDecisions(tool || "(no name)", { tool }) : createElement("span", tool),
      changed && createBadge("deny", "Changed", "It was offered with more than one description or schema in the last 8 days"),
      !has_rule && createBadge("ask", "No rule", `The policy's default applies: ${defaultVerdict}`),
      !calls && createBadge("plain", "Never called", "It was offered to the model, and not called in this period"),
    );
    return [header, calls, denied, watched];
  });
  const table = createTable(["Tool", "Calls", "Denied", "Watched"], rows);
  const note = tools.some(({ has_rule }) => !has_rule) && createElement("p.aside", `A tool with no rule gets the policy's default: ${defaultVerdict}.`);
  return [createElement("h3", "Tools"), rows.length ? table : createElement("p.aside", "No tool was offered or called in this period."), note];
}

agentSelect.onchange = () => updateQuery({ agent: agentSelect.value, tab: "overview" });
periodSelect.onchange = refreshOverview;
subscribeNavigation(refreshOverview);
