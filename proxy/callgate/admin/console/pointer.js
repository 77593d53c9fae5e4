// Detects a second click at the same coordinates that hits a different element than the first.

const TOLERANCE_PX = 4;
let previousClick = null;
let retargetedClick = null;

export const isRetargetedClick = (event) => event === retargetedClick;

function recordClick(event) {
  if (event.detail === 0) return; // The keyboard or a screen reader activated the element.
  const { clientX, clientY, target } = event;
  const isStationary = previousClick && Math.hypot(clientX - previousClick.clientX, clientY - previousClick.clientY) <= TOLERANCE_PX;
  if (isStationary && target !== previousClick.target) retargetedClick = event;
  previousClick = { clientX, clientY, target };
}

addEventListener("click", recordClick, { capture: true });
