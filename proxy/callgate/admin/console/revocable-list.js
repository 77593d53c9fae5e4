// A list of grants, suspensions or unconsumed approvals. An inactive entry keeps its row while the panel is open, so that no button shifts.

import { getApproverName } from "./account.js";
import { callApi, describeError } from "./api.js";
import { createButton, createElement, getById, setText } from "./dom.js";

export class RevocableList {
  #entries = new Map();
  #options;

  /** `options.name` is both the panel's id and its API path. `options.describeItem` returns a row's `title`, `subject` and `details`. */
  constructor(options) {
    this.#options = options;
    getById(`${options.name}-tab`).addEventListener("click", () => {
      this.#entries.clear();
      this.#getPart("list").replaceChildren();
      this.#getPart("empty").hidden = true;
      this.syncEntries().catch(() => {}); // The next sync retries, and reports any error.
    });
  }

  async syncEntries() {
    const { name, inactiveLabel } = this.#options;
    if (getById(name).hidden) return;
    const requestedAt = performance.now();
    const { [name]: items, problem } = await callApi(name);
    const activeIds = new Set(items.map(({ id }) => id));
    for (const item of items) {
      if (!this.#entries.has(item.id)) this.#addEntry(item);
    }
    for (const [id, entry] of this.#entries) {
      if (requestedAt > entry.changedAt && !entry.isSubmitting) setActive(entry, activeIds.has(id), inactiveLabel);
    }
    this.#getPart("empty").hidden = this.#entries.size > 0 || Boolean(problem);
    setText(this.#getPart("problem"), problem ? `The grant file is invalid, so none of its grants apply. ${problem}` : "");
  }

  #getPart(suffix) {
    return getById(`${this.#options.name}-${suffix}`);
  }

  #addEntry(item) {
    const { title, subject, details } = this.#options.describeItem(item);
    // A list that was requested before `changedAt` is stale for this entry.
    const entry = { id: item.id, changedAt: -Infinity, isActive: true, isSubmitting: false, state: createElement("span.state") };
    entry.button = createButton("button.deny", this.#options.buttonLabel, `${subject} (${item.id})`, () => this.#submitAction(entry));
    entry.state.role = "status";
    const text = createElement("div", createElement("p", title), createElement("p.aside", details.filter(Boolean).join(" · "), " · ", createElement("code", item.id)));
    entry.element = createElement("div.grant", text, entry.button, entry.state);
    this.#entries.set(item.id, entry);
    this.#getPart("list").append(entry.element);
  }

  async #submitAction(entry) {
    if (entry.isSubmitting) return;
    const { name, action, actorField = "approver", doneLabel, inactiveLabel } = this.#options;
    entry.isSubmitting = true;
    setText(this.#getPart("error"), "");
    try {
      await callApi(`${name}/${entry.id}/${action}`, { [actorField]: getApproverName() });
      entry.changedAt = performance.now();
      setActive(entry, false, doneLabel);
    } catch (error) {
      if (error.details?.code === "not_found") setActive(entry, false, inactiveLabel);
      setText(this.#getPart("error"), describeError(error));
    } finally {
      entry.isSubmitting = false;
    }
  }
}

function setActive(entry, isActive, inactiveLabel) {
  if (isActive === entry.isActive) return;
  entry.isActive = isActive;
  entry.button.hidden = !isActive;
  entry.element.classList.toggle("inactive", !isActive);
  setText(entry.state, isActive ? "" : inactiveLabel);
}
