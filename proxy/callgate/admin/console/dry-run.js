// Dry runs against the current policy. A result is cleared when the call or the policy changes.

import { callApi, describeError } from "./api.js";
import { createElement, getById, renderProse, setChildren } from "./dom.js";

const VERDICT_LABELS = { allow: "Allow", ask: "Ask", deny: "Deny" };
const form = getById("dry-run-form");
const result = getById("dry-run-result");
let resultPolicyHash = null; // The hash of the policy whose verdict is shown.
let attempt = 0; // A response to an earlier attempt is dropped.

/** Offers the `agents` of the status, and clears a result whose policy has changed. */
export function syncDryRun({ policy, agents }) {
  const select = form.elements.agent;
  const names = Object.keys(agents);
  if (names.join() !== [...select.options].slice(1).map(({ value }) => value).join()) {
    select.replaceChildren(select.options[0], ...names.map((name) => new Option(name, name)));
  }
  select.parentElement.hidden = names.length === 0;
  const currentHashes = [policy, ...Object.values(agents).map((agent) => agent.policy)];
  if (resultPolicyHash !== null && !currentHashes.includes(resultPolicyHash)) replaceResult("The policy has changed. Check again.");
}

function replaceResult(text) {
  attempt += 1;
  resultPolicyHash = null;
  setChildren(result, createElement("p.aside", text));
}

/** Returns whether the client would get the call, and why if the verdict alone does not say. */
function describeOutcome({ verdict, outcome, released, mode, remembered, suspension }) {
  if (suspension) return ["deny", "Withheld", `Suspension ${suspension} blocks the call.`];
  if (outcome === "remembered") return ["allow", "Released", `A grant covers the call, so nobody would be asked (${remembered.join(", ")}).`];
  if (mode === "watch" && verdict !== "allow") return ["ask", "Released", "The policy is in watch mode, so the call would be released and only recorded."];
  if (outcome === "pending") return ["ask", "Held", "No grant covers the call for this caller, so it would wait for an approver."];
  if (outcome === "not_asked") return ["deny", "Withheld", "Approvals are off, so nobody could approve the call."];
  return released ? ["allow", "Released", "The client would get the call."] : ["deny", "Withheld", "The client would not get the call."];
}

function renderVerdict(decision) {
  const { verdict, reason, rules, findings, silent, watched, agent } = decision;
  const [colorClass, label, explanation] = describeOutcome(decision);
  const deciding = findings.filter(({ id }) => rules.includes(id));
  const others = [...findings.filter((rule) => !deciding.includes(rule)), ...silent];
  const count = `${others.length} other ${others.length === 1 ? "rule" : "rules"} for this tool`;
  return [
    createElement(`p.consequence.${colorClass}`, createElement("b", `${label}.`), ` ${explanation}`),
    createElement("p.verdict", createElement(`span.badge.${verdict}`, VERDICT_LABELS[verdict]), renderProse(reason)),
    agent && createElement("p.aside", `The policy of agent ${agent} decided.`),
    watched && createElement("p.aside", `With its watched rules enforced, the policy would ${watched.verdict}: ${watched.rules.join(", ")}.`),
    ...deciding.map((rule) => renderRuleExplanation(rule, "decides")),
    others.length > 0 && createElement("details.others", createElement("summary", count), ...others.map((rule) => renderRuleExplanation(rule, describeEffect(rule, silent)))),
  ];
}

function describeEffect(explanation, silent) {
  if (silent.includes(explanation)) return "does not apply";
  return explanation.sure ? `would ${explanation.verdict}` : "might apply";
}

/** Renders one rule's explanation, collapsed because its clauses can be long. */
function renderRuleExplanation({ id, file, line, notes }, effect) {
  const location = `${file.split("/").at(-1)}:${line}`;
  return createElement(
    "details.finding",
    createElement("summary", createElement("code", id), createElement("span.aside", id.endsWith(location) ? effect : `${effect} · ${location}`)),
    ...notes.map(({ clause, text }) => createElement("p.aside", `${clause}: `, renderProse(text))),
    notes.length === 0 && createElement("p.aside", "It names the tool and has no conditions."),
  );
}

form.oninput = () => {
  if (result.hasChildNodes()) replaceResult("The call has changed. Check again.");
};

form.onkeydown = (event) => {
  if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
  event.preventDefault();
  form.requestSubmit();
};

form.onsubmit = async (event) => {
  event.preventDefault();
  const call = Object.fromEntries(new FormData(form));
  const roles = call.roles.match(/[^,\s][^,]*/g) ?? [];
  const now = call.now && new Date(call.now).toISOString();
  replaceResult("Checking…");
  const thisAttempt = attempt;
  try {
    const decision = await callApi("check", { ...call, roles, now });
    if (attempt !== thisAttempt) return;
    resultPolicyHash = decision.policy;
    setChildren(result, ...renderVerdict(decision));
  } catch (error) {
    if (attempt !== thisAttempt) return;
    setChildren(result, createElement("p.error", describeError(error)));
  }
  result.scrollIntoView({ block: "nearest" });
};
