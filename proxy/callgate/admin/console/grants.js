// The panels of grants and of unconsumed approvals.

import { createElement, formatApprover, formatTimestamp, renderProse } from "./dom.js";
import { RevocableList } from "./revocable-list.js";

function describeGrant(grant) {
  const { covers, lasts, user, agent, session_id, given } = grant;
  const details = [
    lasts === "always" ? "Always" : `In session ${session_id}`,
    `for ${user ?? "all callers with no identity"}`,
    agent && `agent ${agent}`,
    grant.approver && `by ${formatApprover(grant)}`,
    given && (Number.isNaN(Date.parse(given)) ? given : formatTimestamp(given)), // A hand-edited grants file can have any text here.
  ];
  return { title: renderProse(covers), subject: covers, details };
}

function describeApproval(approval) {
  const { tool_name, preview, user, expires_at } = approval;
  const details = [user && `For ${user}`, `approved by ${formatApprover(approval)}`, `expires ${formatTimestamp(expires_at)}`];
  return { title: createElement("code.call", createElement("b", tool_name), " ", preview), subject: tool_name, details };
}

export const grantList = new RevocableList({
  name: "remembered",
  action: "revoke",
  buttonLabel: "Revoke",
  doneLabel: "Revoked",
  inactiveLabel: "Not in force",
  describeItem: describeGrant,
});

export const unconsumedList = new RevocableList({
  name: "unconsumed",
  action: "cancel",
  buttonLabel: "Cancel",
  doneLabel: "Cancelled",
  inactiveLabel: "Consumed or ended",
  describeItem: describeApproval,
});
