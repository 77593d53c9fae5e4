// The form that denies many approval requests at once. It applies only to those that were listed when it opened.

import { getApproverName } from "./account.js";
import { callApi, describeError } from "./api.js";
import { createElement, getById, setChildren, setText } from "./dom.js";
import { getPendingCards } from "./pending.js";

const BATCH_SIZE = 100;
const form = getById("bulk-denial");
const submitButton = getById("bulk-denial-submit");
let selectedCards = [];

function selectCards(cards) {
  selectedCards = cards;
  setText(submitButton, `Deny ${cards.length} ${cards.length === 1 ? "call" : "calls"}`);
}

function renderOption(label, cards, checked) {
  const input = Object.assign(createElement("input"), { type: "radio", name: "caller", checked, onchange: () => selectCards(cards) });
  return createElement("label", input, createElement("span", label), createElement("span.aside", String(cards.length)));
}

function renderForm() {
  const cards = getPendingCards();
  const groups = [...Map.groupBy(cards, (card) => card.user)].sort(([, first], [, second]) => second.length - first.length);
  const callerOptions = groups.map(([user, group]) => renderOption(user === null ? "Callers with no identity" : `From ${user}`, group, false));
  setChildren(getById("bulk-denial-callers"), renderOption("All callers", cards, true), ...(groups.length > 1 ? callerOptions : []));
  setText(getById("bulk-denial-error"), "");
  getById("bulk-denial-reason").value = "";
  selectCards(cards);
}

/** Denies the requests of `cards`, and returns the failures of those that are still pending. */
async function denyCards(cards) {
  const body = { ids: cards.map(({ id }) => id), approver: getApproverName(), reason: getById("bulk-denial-reason").value };
  const { failed } = await callApi("approvals/deny", body);
  return failed.filter(({ code }) => !["ended", "not_found"].includes(code));
}

async function submitForm(event) {
  event.preventDefault();
  if (submitButton.ariaDisabled === "true") return;
  submitButton.ariaDisabled = "true";
  const cards = selectedCards;
  const failures = [];
  try {
    for (let start = 0; start < cards.length; start += BATCH_SIZE) failures.push(...(await denyCards(cards.slice(start, start + BATCH_SIZE))));
    if (failures.length) setText(getById("bulk-denial-error"), `${failures.length} of ${cards.length} were not denied. ${failures[0].message}`);
    else form.hidePopover();
  } catch (error) {
    setText(getById("bulk-denial-error"), `${describeError(error)} Some calls may have been denied. It is safe to retry.`);
  } finally {
    submitButton.ariaDisabled = "false";
  }
}

form.addEventListener("beforetoggle", ({ newState }) => newState === "open" && renderForm());
form.onsubmit = submitForm;
