// The card for one approval request. A status change does not alter its height, so the cards below do not shift.

import { getApproverName } from "./account.js";
import { ApiError, AuthProxyError, callApi, describeError } from "./api.js";
import { renderArguments } from "./arguments.js";
import { createButton, createElement, createFactList, formatApprover, renderProse, setChildren, setText } from "./dom.js";
import { createLink } from "./navigation.js";
import { isRetargetedClick } from "./pointer.js";

const INPUT_DELAY_MS = 700; // Input this soon after a layout change was probably intended for another element.
const FOCUS_MARGIN_PX = 8;
const TALL_FRACTION = 0.8; // Of the viewport's height.
const MIN_VISIBLE_PX = 120; // The minimum visible height of the arguments in a card that is too tall for the viewport.
const STATUS_LABELS = { approved: "Approved", remembered: "Covered by a grant", denied: "Denied", cancelled: "Cancelled", timed_out: "Timed out and denied", withdrawn: "Withdrawn: the request ended" };
const GRANT_DURATION_LABELS = { session: "for this session", always: "always" };
const UNKNOWN_RESULT_MESSAGE = "No response came, so your decision may not have counted. It is safe to retry.";

export class Card {
  endedAt = null;
  isSubmitting = false;
  hasWarning = false;
  onend = null;
  onselect = null;
  #request;
  #deadline = null;
  #layout = null;
  #inputEnabledAt = Infinity;
  // Constant across retries, so that the server can distinguish a retry from another approver's response.
  #idempotencyKey = crypto.getRandomValues(new Uint32Array(4)).join("-");
  #clock = createElement("span.countdown");
  #bar = createElement("div.bar");
  #note = createElement("p.note");
  #outcome = createElement("p.outcome");
  #reason = createElement("input");
  #controls;
  #renderArguments;

  constructor(request) {
    this.id = request.id;
    this.user = request.user;
    this.#request = request;
    this.setTimeLeft(request.seconds_left);
    const name = `${request.tool_name}, ${request.preview.slice(0, 80)} (${request.id})`;
    const { view, toggle } = renderArguments(request, name);
    this.#renderArguments = view;
    const durableBadge = request.kept && createElement("span.badge", "Kept");
    if (durableBadge) durableBadge.title = "This approval request stays open when its client leaves.";
    this.#controls = this.#renderControls(name);
    this.#note.role = "status";
    this.#outcome.role = "status";

    this.element = createElement(
      "article.card.panel",
      this.#bar,
      createElement("header", createElement("h3", request.tool_name), durableBadge, toggle, this.#clock),
      createElement("p.approval-reason", ...request.rules.map((rule) => createElement("code.rule", rule)), renderProse(request.reason)),
      createElement(
        "div.body",
        view,
        request.user_message && renderUserMessage(request.user_message),
        createElement("div.metadata", createFactList({ Agent: request.agent, User: request.user, Actor: request.actor, Session: request.session_id && createLink("a", request.session_id, { timeline: request.session_id }, `${request.session_id}: timeline of this session`), Id: request.id })),
        createElement("footer", this.#note, this.#controls, this.#outcome),
      ),
    );
    this.element.tabIndex = -1;
    this.element.ariaLabel = name;
    view.addEventListener("focusin", ({ target }) => requestAnimationFrame(() => this.#revealControl(target)));
  }

  get hasUnknownOutcome() {
    return this.element.dataset.status === "lost";
  }

  setTimeLeft(seconds) {
    this.#deadline = seconds === null ? null : performance.now() + seconds * 1000;
  }

  startInputDelay() {
    this.#inputEnabledAt = performance.now() + INPUT_DELAY_MS;
    this.element.classList.add("input-delayed");
  }

  /** Updates the countdown, and restarts the input delay if the layout changed. */
  refreshView() {
    if (this.endedAt !== null) return;
    const now = performance.now();
    const remainingMs = this.#deadline === null ? Infinity : Math.max(0, this.#deadline - now);
    setText(this.#clock, formatTimeLeft(Math.ceil(remainingMs / 1000)));
    if (remainingMs < Infinity) this.#bar.style.scale = `${remainingMs / (this.#request.expires_at - this.#request.asked_at)} 1`;
    this.element.classList.toggle("urgent", remainingMs <= 15_000);
    this.element.classList.toggle("tall", this.element.offsetHeight > innerHeight * TALL_FRACTION);
    const { offsetTop, offsetWidth, offsetHeight } = this.element;
    const layout = [offsetTop, offsetWidth, offsetHeight].join();
    if (layout !== this.#layout) this.startInputDelay();
    this.#layout = layout;
    this.element.classList.toggle("input-delayed", now < this.#inputEnabledAt);
  }

  /** Focuses the card and scrolls its arguments into view. */
  focusAndReveal() {
    this.element.focus({ preventScroll: true });
    this.element.scrollIntoView({ block: this.#isTall ? "start" : "nearest" });
    if (!this.#areArgumentsVisible()) scrollBy(0, this.#renderArguments.getBoundingClientRect().top - this.#getCoveredTop());
    this.startInputDelay();
    this.onselect?.();
  }

  /** Submits the response only if the approver can have chosen and seen this call. `click` is absent for a shortcut. */
  handleInput(action, remember, click) {
    if (this.endedAt !== null || document.querySelector(":popover-open")) return;
    this.refreshView();
    const isPointer = click?.detail > 0;
    const isApproval = action === "approve";
    if ((isApproval || !click) && !this.#areArgumentsVisible()) return this.focusAndReveal();
    if ((isApproval || isPointer) && performance.now() < this.#inputEnabledAt) return;
    if (isApproval && isRetargetedClick(click)) return setText(this.#note, "This button moved under the pointer. Click again to approve.");
    this.submitResponse(action, remember);
  }

  /** Scrolls `control` out from under the sticky header or footer, which the browser's own scrolling ignores. */
  #revealControl(control) {
    if (!control.matches(":focus-visible")) return;
    const { top, bottom } = control.getBoundingClientRect();
    const footerTop = this.element.querySelector("footer").getBoundingClientRect().top;
    if (bottom > footerTop) scrollBy(0, bottom - footerTop + FOCUS_MARGIN_PX);
    else if (top < this.#getCoveredTop()) scrollBy(0, top - this.#getCoveredTop() - FOCUS_MARGIN_PX);
  }

  /** Hides the arguments of an ended card that is too tall for the viewport. Returns whether its height changed. */
  collapseIfTall() {
    if (this.element.matches(".collapsed") || this.element.offsetHeight <= innerHeight * TALL_FRACTION) return false;
    this.#renderArguments.after(createElement("p.call.collapsed-preview", this.#request.preview));
    this.element.classList.add("collapsed");
    this.element.classList.remove("tall");
    return true;
  }

  get #isTall() {
    return this.element.classList.contains("tall");
  }

  /** Returns the viewport offset above which sticky headers can cover the arguments. */
  #getCoveredTop() {
    return parseFloat(getComputedStyle(this.element).getPropertyValue("--covered-top")) + (this.#isTall ? this.element.querySelector("header").offsetHeight : 0);
  }

  #areArgumentsVisible() {
    const { top, bottom, height } = this.#renderArguments.getBoundingClientRect();
    const footer = this.element.querySelector("footer").getBoundingClientRect();
    const coveredTop = this.#getCoveredTop();
    const visibleHeight = Math.min(bottom, footer.top, innerHeight) - Math.max(top, coveredTop);
    const requiredHeight = this.#isTall ? Math.min(height, MIN_VISIBLE_PX, innerHeight - coveredTop - footer.height) : height;
    return height > 0 && visibleHeight >= requiredHeight - 1;
  }

  showOutcome({ status, approver, verified }, remark = "") {
    if (this.endedAt !== null) return;
    this.endedAt = performance.now();
    // Keeps focus on this card, so that a repeated shortcut cannot apply to the next one.
    if (this.element.contains(document.activeElement)) this.element.focus({ preventScroll: true });
    this.element.dataset.status = status ?? "lost";
    const statusLabel = STATUS_LABELS[status] ?? "No longer waiting: it expired, or its replica stopped";
    setChildren(this.#outcome, createElement("b", statusLabel, approver && ` ${status === "remembered" ? "from" : "by"} ${formatApprover({ approver, verified })}`), remark && createElement("span", remark));
    setChildren(this.#note);
    this.onend?.();
  }

  focusReasonField() {
    this.#reason.focus();
  }

  async submitResponse(action, remember) {
    const { id, arguments_sha256, refusal, remember: offeredDurations } = this.#request;
    if (this.isSubmitting || this.endedAt !== null || (refusal && action === "approve") || (remember && !offeredDurations.includes(remember))) return;
    const body = { approver: getApproverName(), reason: this.#reason.value, remember, arguments_sha256, idempotency_key: this.#idempotencyKey };
    this.#setSubmitting(true);
    setChildren(this.#note);
    try {
      const receipt = await callApi(`approvals/${id}/${action}`, body);
      this.hasWarning = Boolean(receipt.warning);
      this.showOutcome(receipt, receipt.warning ?? this.#formatRemark(action, receipt.remembered));
    } catch (error) {
      if (["ended", "not_found"].includes(error.details?.code)) {
        this.hasWarning = true;
        this.showOutcome(error.details, "It had already ended, so this press changed nothing.");
      } else {
        setChildren(this.#note, createElement("span.error", error instanceof ApiError || error instanceof AuthProxyError ? describeError(error) : UNKNOWN_RESULT_MESSAGE));
      }
    } finally {
      this.#setSubmitting(false);
    }
  }

  #setSubmitting(isSubmitting) {
    this.isSubmitting = isSubmitting;
    // The `disabled` attribute would remove keyboard focus.
    for (const control of this.#controls.querySelectorAll("button")) control.ariaDisabled = String(isSubmitting);
  }

  #formatRemark(action, remembered) {
    if (remembered) return `Remembered ${GRANT_DURATION_LABELS[remembered]}.`;
    if (action === "approve" && this.#request.kept) return "If the client has left, it gets the call when it retries.";
    return "";
  }

  #renderControls(name) {
    const { offer, refusal, remember, user, agent } = this.#request;
    const createResponseButton = (selector, text, action, remember) => createButton(selector, text, name, (click) => this.handleInput(action, remember, click));
    Object.assign(this.#reason, { placeholder: "Reason to deny (optional)", ariaLabel: `Reason to deny: ${name}`, maxLength: 1000 });
    this.#reason.oninput = () => setText(this.#note, this.#reason.value && "Deny, or Enter, tells the model this. Approve only logs it.");
    this.#reason.onkeydown = ({ key, isComposing, repeat }) => {
      if (key === "Enter" && !isComposing && !repeat) this.submitResponse("deny");
    };
    const actions = createElement("div.actions", this.#reason, createResponseButton("button.deny", "Deny", "deny"));
    if (refusal) return createElement("div.controls", createElement("p.refusal", refusal), actions);
    actions.append(createResponseButton("button.approve", "Approve", "approve"));
    const grantControls = offer && createElement(
      "div.offer",
      createElement("p", createElement("span.aside", `Or approve and remember, for ${user ?? "all callers with no identity"}${agent ? ` through agent ${agent}` : ""}:`), renderProse(offer)),
      ...remember.map((duration) => createResponseButton("button", duration === "session" ? "This session" : "Always", "approve", duration)),
    );
    return createElement("div.controls", actions, grantControls);
  }
}

function renderUserMessage(text) {
  const quote = createElement("blockquote", ...text.split(/\r?\n/).map((line) => createElement("p", line)));
  return createElement("div.field.user-message", createElement("div.name", "Last user message"), quote);
}

function formatTimeLeft(seconds) {
  if (seconds === Infinity) return "No time limit";
  const minutes = Math.floor(seconds / 60);
  if (minutes >= 60) return `${Math.floor(minutes / 60)} h ${minutes % 60} min left`;
  return `${minutes}:${String(seconds % 60).padStart(2, "0")} left`;
}
