// The kill switch: a form that creates a suspension, and the list of active ones.

import { getApproverName } from "./account.js";
import { callApi, describeError } from "./api.js";
import { formatApprover, formatTimestamp, getById, setText } from "./dom.js";
import { RevocableList } from "./revocable-list.js";

const SCOPE_KEYS = ["agent", "user", "session", "tool"];
const form = getById("suspend-form");
const { scope, target, reason, suspend } = form.elements;

function describeSuspension(suspension) {
  const { actor, verified, created_at } = suspension;
  const title = SCOPE_KEYS.filter((key) => suspension[key]).map((key) => `${key} ${suspension[key]}`).join(", ") || "all callers";
  return { title: `Suspended: ${title}`, subject: title, details: [suspension.reason, `by ${formatApprover({ approver: actor, verified })}`, formatTimestamp(created_at)] };
}

export const suspensionList = new RevocableList({
  name: "suspensions",
  action: "resume",
  actorField: "actor",
  buttonLabel: "Resume",
  doneLabel: "Resumed",
  inactiveLabel: "Resumed",
  describeItem: describeSuspension,
});

export function showSuspensionCount(count) {
  getById("suspension-count").hidden = !count;
  setText(getById("suspension-count"), count ? `${count} ${count > 1 ? "suspensions" : "suspension"}` : "");
}

scope.onchange = () => {
  target.disabled = scope.value === "all";
};

form.onsubmit = async (event) => {
  event.preventDefault();
  suspend.disabled = true;
  try {
    const { warning } = await callApi("suspensions", { [scope.value]: scope.value === "all" || target.value, reason: reason.value, actor: getApproverName() });
    form.reset();
    scope.onchange();
    setText(getById("suspensions-error"), warning ?? "");
    await suspensionList.syncEntries();
  } catch (error) {
    setText(getById("suspensions-error"), describeError(error));
  } finally {
    suspend.disabled = false;
  }
};
