// The list of pending approval requests. New cards are appended, and ended ones stay if removal would shift a visible pending card.

import { callApi } from "./api.js";
import { Card } from "./card.js";
import { getById, setText } from "./dom.js";
import { showNotification } from "./notifications.js";
import { showPanel } from "./tabs.js";

const REMOVAL_DELAY_MS = 5000;
const MAX_KNOWN_IDS = 400; // More ids would exceed a reverse proxy's URL length limit.
const cards = new Map();
export const getPendingCards = () => [...cards.values()].filter((card) => card.endedAt === null);
let hasLoaded = false;
let previousScroll = { top: 0, height: 0 };

export const getSelectedCard = () => [...cards.values()].find((card) => card.element.contains(document.activeElement));

/** Selects the next pending card, or the previous one if `step` is -1. */
export function selectAdjacentCard(step) {
  const orderedCards = step > 0 ? [...cards.values()] : [...cards.values()].reverse();
  const next = orderedCards.slice(orderedCards.indexOf(getSelectedCard()) + 1).find((card) => card.endedAt === null);
  if (next) selectCard(next);
}

export function clearEndedCards() {
  for (const card of cards.values()) {
    if (card.endedAt !== null) removeCard(card);
  }
  document.body.style.minHeight = "";
  delayAllCardInput();
  refreshList();
}

function delayAllCardInput() {
  for (const card of getPendingCards()) card.startInputDelay();
}

export async function syncPendingRequests({ approvals: enabled, user }) {
  const knownIds = getPendingCards().map((card) => card.id);
  const query = `full&known=${knownIds.slice(0, MAX_KNOWN_IDS)}`;
  const { approvals, ended } = enabled ? await callApi(`approvals?${query}`) : { approvals: [], ended: {} };
  for (const request of approvals) {
    // A card with an unknown outcome is replaced if its replica restores the request after a store restart.
    const card = cards.get(request.id);
    if (request.fields && (!card || card.hasUnknownOutcome)) addCard(request);
    else card?.setTimeLeft(request.seconds_left);
  }
  const pendingIds = new Set(approvals.map(({ id }) => id));
  for (const id of knownIds) {
    const card = cards.get(id);
    if (card && !pendingIds.has(id) && !card.isSubmitting) card.showOutcome(ended[id] ?? {});
  }
  hasLoaded = true;
  const hintCondition = user === null ? "when a rule asks about it" : "when you are one of its approvers and it is not your own";
  setText(getById("waiting-empty-title"), enabled ? "Nothing is waiting" : "Approvals are off");
  setText(getById("waiting-empty-hint"), enabled ? `A call appears here ${hintCondition}.` : "Add “approvals: {}” to the config to approve calls here.");
  refreshList();
}

function addCard(request) {
  const card = new Card(request);
  card.onselect = delayAllCardInput; // Selecting a card can scroll the others.
  const staleCard = cards.get(card.id);
  if (staleCard) staleCard.element.replaceWith(card.element);
  else getById("cards").append(card.element);
  cards.set(card.id, card);
  if (!hasLoaded || staleCard || request.refusal) return;
  const notification = showNotification(request, () => {
    window.focus();
    selectCard(card);
  });
  card.onend = () => notification?.close();
}

function selectCard(card) {
  showPanel("waiting");
  refreshList();
  card.focusAndReveal();
}

function removeCard(card) {
  card.element.remove();
  cards.delete(card.id);
}

function isInViewport({ element }) {
  const { top, bottom } = element.getBoundingClientRect();
  return bottom > 0 && top < innerHeight;
}

function isRemovable(card) {
  const isHovered = card.element.matches(":hover") && matchMedia("(hover: hover)").matches;
  return performance.now() - card.endedAt >= REMOVAL_DELAY_MS && !card.hasWarning && !isHovered;
}

/** Collapses, and later removes, the ended cards that have no visible pending card below them. */
function compactEndedCards() {
  const allCards = [...cards.values()];
  if (allCards.every((card) => card.endedAt === null)) return;
  const lastVisibleIndex = allCards.findLastIndex((card) => card.endedAt === null && isInViewport(card));
  const candidates = allCards.slice(lastVisibleIndex + 1);
  const viewportBottom = scrollY + innerHeight;
  const removableCards = new Set(candidates.filter((card) => card.endedAt !== null && isRemovable(card)));
  if (lastVisibleIndex >= 0 && scrollY > 0) document.body.style.minHeight = `${viewportBottom}px`; // Prevents scrolling.
  const collapsedCards = candidates.filter((card) => card.endedAt !== null && !removableCards.has(card) && card.collapseIfTall());
  removableCards.forEach(removeCard);
  if (lastVisibleIndex >= 0 || collapsedCards.length + removableCards.size === 0 || getById("waiting").hidden) return;
  document.body.style.minHeight = "";
  (collapsedCards[0] ?? getPendingCards()[0])?.element.scrollIntoView({ block: "nearest" });
}

function refreshList() {
  compactEndedCards();
  if (scrollY === 0) document.body.style.minHeight = "";
  // The browser scrolls a page that becomes shorter, which moves cards whose own layout is unchanged.
  const scroll = { top: scrollY, height: document.documentElement.scrollHeight };
  if (scroll.height < previousScroll.height && scroll.top !== previousScroll.top) delayAllCardInput();
  previousScroll = scroll;
  const count = getPendingCards().length;
  getById("waiting-empty").hidden = cards.size > 0 || !hasLoaded;
  getById("clear").hidden = cards.size === count;
  getById("bulk-denial-button").hidden = count < 2;
  setText(getById("waiting-count"), count ? String(count) : "");
  setText(getById("waiting-tab-count"), count ? String(count) : "");
  document.title = count ? `(${count}) Callgate` : "Callgate";
  for (const card of cards.values()) card.refreshView();
}

getById("clear").onclick = clearEndedCards;
// A click that closes an overlay also hits what is behind it.
for (const overlay of document.querySelectorAll("[popover]")) overlay.addEventListener("beforetoggle", delayAllCardInput);
document.addEventListener("visibilitychange", delayAllCardInput);
addEventListener("resize", delayAllCardInput);
addEventListener("click", refreshList); // A click can resize a card or switch panels.
setInterval(refreshList, 200);
