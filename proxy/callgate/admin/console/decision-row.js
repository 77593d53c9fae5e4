// One decision, in the list or in a timeline.

import { renderFields } from "./arguments.js";
import { createElement, createFactList, formatApprover, formatTimestamp, renderProse } from "./dom.js";
import { createLink } from "./navigation.js";

const MAX_PATH_LENGTH = 44;
const PATH_TAIL_LENGTH = 32;

export const OUTCOMES = {
  allowed: { label: "Allowed", colorClass: "allow", description: "Released by the policy" },
  approved: { label: "Approved", colorClass: "allow", description: "Approved by an approver" },
  remembered: { label: "Remembered", colorClass: "allow", description: "Covered by a grant" },
  denied: { label: "Denied", colorClass: "deny", description: "Denied by the policy or an approver" },
  timed_out: { label: "Timed out", colorClass: "deny", description: "Withheld, since its approval request or its approval expired" },
  not_asked: { label: "Not asked", colorClass: "deny", description: "Withheld, since approvals are off or too many calls were waiting" },
  watched: { label: "Watched", colorClass: "ask", description: "Released in watch mode" },
  pending: { label: "Pending", colorClass: "ask", description: "Withheld while its durable approval request was pending" },
  withdrawn: { label: "Withdrawn", colorClass: "plain", description: "It was cancelled, its request ended, or another call of its response was denied" },
  withheld: { label: "Withheld", colorClass: "plain", description: "Withheld with its reply" },
  cut_off: { label: "Cut off", colorClass: "plain", description: "The call was never complete" },
};

/** Returns what `renderRow` shows for `decision`. */
export function describeDecision(decision) {
  const { outcome, rules = [], watched, user, agent } = decision;
  const { label, colorClass, description } = OUTCOMES[outcome];
  const cause = describeCause(decision);
  return {
    record: decision,
    label,
    colorClass,
    notes: [cause, (outcome === "watched" && watched ? watched.rules : rules).join(", ")],
    caller: [agent && `agent ${agent}`, user && `for ${user}`],
    facts: {
      Tool: decision.tool_name,
      Outcome: outcome === "denied" || decision.suspension ? `${label} ${cause}` : description,
      Watched: watched && `${watched.rules.join(", ")} would ${watched.verdict}: ${watched.reason}`,
      Reason: decision.reason,
      Rules: rules.join(", "),
      Approver: formatApprover(decision),
      Grant: decision.remembered?.join(", "),
      Suspension: decision.suspension,
      Approval: decision.question,
      Agent: agent,
      User: user,
      Actor: decision.actor,
      Session: decision.session_id ?? "The client sent none, so there is no timeline.",
      Request: decision.request_id,
      Held: formatDuration(decision.held_ms),
    },
  };
}

/** Returns the lowercase text of a row, open or closed. */
export function getSearchText({ record, label, notes, caller, facts }) {
  const argumentTexts = record.fields.flatMap(({ name, text }) => [name, text]);
  const context = [...notes, ...caller].filter(Boolean).join(" · ");
  return [label, formatTimestamp(record.timestamp), record.preview, shortenPaths(record.preview), context, ...Object.values(facts), ...argumentTexts].join(" ").toLowerCase();
}

/** Renders an expandable row for an audit `record`. `title` stands in for a record that has no tool. */
export function renderRow({ record, label, colorClass, title, notes = [], caller = [], facts }, { hasTimelineLink = false } = {}) {
  const { timestamp, tool_name, preview, session_id } = record;
  const call = createElement("span.call", createElement("b.tool", tool_name || "(no name)"), " ", createElement("span.preview", shortenPaths(preview ?? "")));
  call.classList.toggle("names-only", record.arguments_stored === false);
  const summary = createElement(
    "summary",
    createElement(`span.badge.${colorClass}`, label),
    createElement("time", formatTimestamp(timestamp)),
    title ? createElement("span.title", renderProse(title)) : call,
    createElement("span.aside", [...notes, ...caller].filter(Boolean).join(" · ")),
  );
  const details = createElement("details", summary);
  details.addEventListener("toggle", () => details.append(...renderDetails(record, facts)), { once: true });
  const link = hasTimelineLink && session_id && createLink("a.timeline-link", "Timeline", { timeline: session_id }, `Timeline: session ${session_id}`);
  return createElement("div.row", details, link);
}

function renderDetails({ fields, tool_name, characters_cut, arguments_stored, outcome, agent, user, session_id }, facts) {
  const createFilterLink = (key, value) => value && createLink("a", value, { [key]: value }, `${value}: list the decisions of this ${key}`);
  const links = { Tool: createFilterLink("tool", facts.Tool), Agent: createFilterLink("agent", agent), User: createFilterLink("user", user), Session: createFilterLink("session", session_id) };
  const entries = Object.entries(facts).map(([name, text]) => [name, text && (links[name] || (name === "Reason" ? renderProse(text) : text))]);
  const factList = createFactList(Object.fromEntries(entries));
  if (!fields || outcome === "cut_off") return [factList];
  const content = arguments_stored === false ? createElement("p.aside", "The audit log has only the arguments' names and digest. Set audit.content to store their values.") : renderFields(fields, tool_name);
  const truncationNote = characters_cut > 0 && createElement("p.aside", `${characters_cut.toLocaleString()} more characters were not kept.`);
  return [createElement("div.arguments", content, truncationNote), factList];
}

/** Omits the middle directories of each long path in `text`. A URL's host and the file's name always remain. */
function shortenPaths(text) {
  return text.replace(/\S+/g, (word) => {
    const head = word.match(/^(.*?:\/\/[^/]*|.+?)[/\\]/)?.[0];
    if (word.length <= MAX_PATH_LENGTH || !head) return word;
    const separators = [...word.matchAll(/[/\\](?=.)/g)].map(({ index }) => index);
    const tailIndex = separators.find((index) => word.length - index <= PATH_TAIL_LENGTH) ?? separators.at(-1);
    return tailIndex > head.length ? `${head}…${word.slice(tailIndex)}` : word;
  });
}

function describeCause(decision) {
  const { outcome, verdict, watched, provisional } = decision;
  const approver = formatApprover(decision);
  if (outcome === "denied") return `by ${(verdict !== "deny" && approver) || "the policy"}`;
  if (decision.suspension) return "by a suspension";
  if (outcome === "approved" && provisional) return `by ${approver}, after its request ended`;
  if (outcome === "watched") return `released in watch mode, would ${verdict === "incomplete" ? "withhold" : (watched?.verdict ?? verdict)}`;
  if (outcome === "withheld") return approver ? `with its reply, though approved by ${approver}` : "with its reply";
  return approver && `by ${approver}`;
}

function formatDuration(ms) {
  if (!ms) return null;
  return ms < 1000 ? `${ms.toFixed(1)} ms` : `${(ms / 1000).toFixed(1)} s`;
}
