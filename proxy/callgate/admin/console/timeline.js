// One session's calls, results and approvals, oldest first, with the form that suspends the session.

import { getApproverName } from "./account.js";
import { callApi, describeError } from "./api.js";
import { describeDecision, renderRow } from "./decision-row.js";
import { getLiveDecision } from "./decisions.js";
import { formatApprover, formatTimestamp, getById, setText, updateChildren } from "./dom.js";
import { getQuery, subscribeNavigation } from "./navigation.js";

const MIN_REFRESH_INTERVAL_MS = 1000;
const MAX_REFRESH_INTERVAL_MS = 10_000;
const REFRESH_INTERVAL_FACTOR = 10; // The interval is this multiple of the last query's duration, since a query scans the log.
const APPROVAL_EVENTS = {
  approved: ["Approved", "allow"],
  denied: ["Denied", "deny"],
  cancelled: ["Cancelled", "plain"],
  expired: ["Expired", "deny"],
  covered: ["Covered", "allow"],
  reclaimed: ["Reclaimed", "plain"],
  remembered: ["Grant", "allow"],
  revoked: ["Revoked", "deny"],
};
const form = getById("timeline-form");
const scroller = getById("timeline-scroller");
let timeline = null; // The state of the session that is shown.
let maySuspend; // Undefined before sign-in.

const ENTRY_DESCRIBERS = {
  tool_use(entry) {
    const { fields, preview, characters_cut, arguments_stored } = getLiveDecision(entry.key) ?? entry;
    const description = describeDecision({ ...entry, fields, preview, characters_cut, arguments_stored });
    return { ...description, notes: [entry.receipt && "checked again at the tool", ...description.notes], caller: [] };
  },
  hosted_tool_use: ({ mcp_server, mcp_tool }) => ({ label: "Provider ran", colorClass: "plain", notes: ["run by the provider", mcp_server], facts: { Server: mcp_server, "MCP tool": mcp_tool } }),
  question: ({ rules, reason, question, expires_at }) => ({
    label: "Asked",
    colorClass: "ask",
    notes: ["approval requested", rules?.join(", ")],
    facts: { Reason: reason, Approval: question, Expires: expires_at && formatTimestamp(expires_at) },
  }),
  approval(entry) {
    const [label, colorClass] = APPROVAL_EVENTS[entry.event] ?? [entry.event, "plain"];
    const approver = formatApprover(entry);
    return { label, colorClass, title: entry.covers ?? `Approval request for \`${entry.tool_name}\``, notes: [approver && `by ${approver}`, entry.reason], facts: { Approver: approver, Reason: entry.reason, Approval: entry.question } };
  },
  tool_result: (entry) => ({
    record: { ...entry, preview: entry.output?.slice(0, 200).replace(/\s+/g, " "), fields: entry.output && [{ name: "output", kind: "text", text: entry.output }] },
    label: entry.success === false ? "Failed" : "Result",
    colorClass: entry.success === false ? "deny" : "plain",
    notes: ["reported by the client"],
    facts: { Call: entry.tool_id, "SHA-256": entry.output_sha256 },
  }),
  suspension({ event, suspension, actor, verified, reason, agent, user, session_id, tool_name }) {
    const scope = [agent && `agent ${agent}`, user && `user ${user}`, session_id && "this session", tool_name && `tool ${tool_name}`].filter(Boolean).join(", ");
    const [label, colorClass] = event === "suspended" ? ["Suspended", "deny"] : ["Resumed", "allow"];
    return { label, colorClass, title: `${label} ${scope || "all callers"}`, notes: [`by ${formatApprover({ approver: actor, verified })}`, reason], facts: { Reason: reason, Suspension: suspension } };
  },
  error: ({ code, message }) => ({ label: "Error", colorClass: "deny", title: message ?? code, notes: [code], facts: {} }),
};

/** Returns the element of `row`. It is rendered again if the feed delivers arguments that the log did not store. */
function getRowElement(row) {
  const { entry } = row;
  const hasLiveArguments = entry.arguments_stored === false && Boolean(getLiveDecision(entry.key));
  if (row.element && (row.hasLiveArguments || !hasLiveArguments)) return row.element;
  const { facts, ...description } = ENTRY_DESCRIBERS[entry.type](entry);
  const element = renderRow({ record: entry, ...description, facts: { ...facts, Request: entry.request_id } });
  return Object.assign(row, { element, hasLiveArguments }).element;
}

// The error for a denied call only repeats that call's row.
const isListed = ({ type, code }) => type in ENTRY_DESCRIBERS && code !== "tool_call_denied";

/** Starts a refresh if one is due. It does not wait, so that a slow query cannot delay approval requests. */
export function syncTimeline({ may_suspend }) {
  maySuspend = may_suspend;
  if (timeline && Date.now() >= timeline.refreshAt) loadEntries();
}

/** Loads the page that precedes the cursor `before` or, if that is empty, the latest page. */
async function loadEntries(before = "") {
  const current = timeline;
  const requestNumber = ++current.requestCount;
  const startedAt = Date.now();
  current.refreshAt = Infinity;
  try {
    const query = new URLSearchParams({ session: current.sessionId, before });
    const [page, active] = await Promise.all([callApi(`timeline?${query}`), maySuspend && callApi("suspensions")]);
    if (current !== timeline || requestNumber !== current.requestCount) return;
    mergePage(page, Boolean(before));
    renderTimeline(page, active?.suspensions, Boolean(before));
    setText(getById("timeline-problem"), "");
  } catch (error) {
    if (current === timeline) setText(getById("timeline-problem"), describeError(error));
  }
  current.refreshAt = Date.now() + Math.max(MIN_REFRESH_INTERVAL_MS, Math.min(MAX_REFRESH_INTERVAL_MS, REFRESH_INTERVAL_FACTOR * (Date.now() - startedAt)));
}

function mergePage({ entries, next }, isEarlier) {
  const knownRows = new Map(timeline.rows.map((row) => [row.id, row]));
  const rows = entries.filter(isListed).map((entry) => ({ id: JSON.stringify(entry), entry })).map((row) => knownRows.get(row.id) ?? row);
  const overlapIndex = timeline.rows.indexOf(rows[0]);
  if (isEarlier) Object.assign(timeline, { rows: [...rows, ...timeline.rows], cursor: next });
  else if (overlapIndex > 0) timeline.rows = [...timeline.rows.slice(0, overlapIndex), ...rows];
  else if (rows.length || !timeline.rows.length) Object.assign(timeline, { rows, cursor: next });
}

function renderTimeline({ persistent, compressed_files }, suspensions, isEarlier) {
  const { rows, cursor, sessionId } = timeline;
  const distanceToEnd = scroller.scrollHeight - scroller.scrollTop;
  const isFollowing = distanceToEnd - scroller.clientHeight < 2 && !scroller.querySelector("[open]");
  const calls = rows.map(({ entry }) => entry).filter(({ type, receipt }) => type === "tool_use" && !receipt);
  const listNames = (key, prefix) => [...new Set(calls.map((call) => call[key]))].filter(Boolean).map((name) => `${prefix} ${name}`);
  const callCount = new Set(calls.map(({ question, key }) => question ?? key)).size; // A retry has the same approval request.
  const countText = `${callCount.toLocaleString()}${cursor ? "+" : ""} ${callCount === 1 ? "call" : "calls"}`;
  setText(getById("timeline-summary"), [countText, ...listNames("agent", "agent"), ...listNames("user", "for")].join(" · "));
  getById("show-earlier").hidden = !cursor;
  getById("timeline-empty").hidden = rows.length > 0;
  setText(getById("timeline-empty"), cursor ? "The latest records have nothing of this session." : "No record of this session is visible to you.");
  const coverage = compressed_files > 0 ? "Compressed audit files are not searched; callgate audit tail reads them." : "";
  setText(getById("timeline-coverage"), persistent ? coverage : "Only recent calls are listed. For results, approvals and history, set audit.to to a file.");

  const suspension = suspensions?.find(({ session, agent, user, tool }) => session === sessionId && !(agent || user || tool));
  form.hidden = !suspensions || Boolean(suspension);
  getById("timeline-suspended").hidden = !suspension;
  if (suspension) setText(getById("timeline-suspension"), `Suspended by ${formatApprover({ approver: suspension.actor, verified: suspension.verified })} at ${formatTimestamp(suspension.created_at)}.`);

  if (!getById("timeline-rows").hasChildNodes() && rows.length) getById("timeline").scrollIntoView({ block: "nearest" });
  updateChildren(getById("timeline-rows"), rows.map(getRowElement));
  if (isEarlier) scroller.scrollTop = scroller.scrollHeight - distanceToEnd;
  else if (isFollowing) scroller.scrollTop = scroller.scrollHeight;
}

function selectSession() {
  const sessionId = getQuery().get("timeline") || undefined;
  if (sessionId === timeline?.sessionId) return;
  const previous = timeline;
  timeline = sessionId && { sessionId, rows: [], cursor: null, refreshAt: 0, requestCount: 0, opener: document.activeElement };
  if (!timeline) return previous.opener.focus({ preventScroll: true });
  form.reset();
  for (const id of ["timeline-form", "timeline-suspended", "show-earlier"]) getById(id).hidden = true;
  for (const id of ["timeline-rows", "timeline-summary", "timeline-problem", "timeline-error", "timeline-coverage"]) getById(id).replaceChildren();
  getById("timeline-empty").hidden = false;
  setText(getById("timeline-empty"), "Loading…");
  setText(getById("timeline-session"), sessionId);
  getById("timeline-title").focus({ preventScroll: true });
  if (maySuspend !== undefined) loadEntries();
}

form.onsubmit = async (event) => {
  event.preventDefault();
  const current = timeline;
  form.elements.suspend.disabled = true;
  try {
    const { warning } = await callApi("suspensions", { session: current.sessionId, reason: form.elements.reason.value, actor: getApproverName() });
    if (current !== timeline) return;
    setText(getById("timeline-error"), warning ?? "");
    form.reset();
    await loadEntries();
    getById("timeline-title").focus({ preventScroll: true });
  } catch (error) {
    setText(getById("timeline-error"), describeError(error));
  } finally {
    form.elements.suspend.disabled = false;
  }
};
getById("show-earlier").onclick = () => loadEntries(timeline.cursor);
subscribeNavigation(selectSession);
selectSession();
