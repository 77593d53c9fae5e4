// Keyboard shortcuts. Approving or denying requires Shift, to prevent accidental input.

import { getById } from "./dom.js";
import { showPanel } from "./tabs.js";
import { clearEndedCards, getSelectedCard, selectAdjacentCard } from "./pending.js";

const TYPING_PAUSE_MS = 1000; // After a character that is not a shortcut, shortcuts are off until typing pauses this long.
const NAVIGATION_SHORTCUTS = {
  j: () => selectAdjacentCard(1),
  k: () => selectAdjacentCard(-1),
  r: () => getSelectedCard()?.focusReasonField(),
  c: clearEndedCards,
  "/": () => {
    showPanel("decisions");
    getById("search").focus();
  },
  "?": () => getById("keys").togglePopover(),
};
const RESPONSE_SHORTCUTS = {
  a: () => getSelectedCard()?.handleInput("approve"),
  s: () => getSelectedCard()?.handleInput("approve", "session"),
  d: () => getSelectedCard()?.handleInput("deny"),
};

// Stays true if the focused field disappears, as when its card times out, so that the remaining text triggers no shortcut.
let isEditing = false;
let lastTypedAt = -Infinity;

const isTextField = (element) => element.matches("input, select, textarea");

function setEditing(value) {
  isEditing = value;
  getById("shortcuts-paused").hidden = true;
}

function handleFieldKey({ key, target, isComposing }) {
  setEditing(isComposing || !["Enter", "Escape"].includes(key));
  if (key !== "Escape" || isComposing) return;
  target.blur();
  target.closest(".card")?.focus({ preventScroll: true });
}

function handleShortcutKey(event) {
  const key = event.key.toLowerCase();
  if (key === "escape") {
    setEditing(false);
    lastTypedAt = -Infinity;
  }
  if (key === "enter" && event.repeat) event.preventDefault(); // Auto-repeat must not activate a button.
  if (key.length > 1) return;
  if (isEditing) {
    event.preventDefault();
    getById("shortcuts-paused").hidden = false;
    return;
  }
  if (getById("keys").matches(":popover-open") && key !== "?") return event.preventDefault();
  const action = (event.shiftKey && !event.repeat && RESPONSE_SHORTCUTS[key]) || NAVIGATION_SHORTCUTS[key];
  if (!action || performance.now() - lastTypedAt < TYPING_PAUSE_MS) {
    lastTypedAt = performance.now();
    return;
  }
  event.preventDefault();
  action();
}

addEventListener("keydown", (event) => {
  if (isTextField(event.target)) handleFieldKey(event);
  else if (!getById("console").hidden && !event.ctrlKey && !event.metaKey && !event.altKey) handleShortcutKey(event);
});
addEventListener("pointerdown", ({ target }) => setEditing(isTextField(target)));
addEventListener("focusin", ({ target }) => {
  if (!target.matches(".card")) setEditing(isTextField(target));
});
