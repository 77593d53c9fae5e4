// Browser notifications for new approval requests. They omit arguments, since a lock screen can show them.

import { getById, setText } from "./dom.js";

const ENABLED_STORAGE_KEY = "callgate-notify";
const button = getById("notify");
const isSupported = isSecureContext && "Notification" in window;
const isEnabled = () => isSupported && Notification.permission === "granted" && localStorage.getItem(ENABLED_STORAGE_KEY) === "on";

/** Returns the notification, or null if the page has focus or notifications are disabled. */
export function showNotification({ id, tool_name, user, rules }, onclick) {
  if (!isEnabled() || document.hasFocus()) return null;
  const body = `${tool_name}${user ? ` for ${user}` : ""}: ${rules.join(", ")}`;
  try {
    // `tag` deduplicates notifications from several tabs.
    return Object.assign(new Notification("A call is waiting for approval", { body, tag: id }), { onclick });
  } catch {
    button.hidden = true; // Mobile browsers allow notifications only from a service worker.
    return null;
  }
}

button.hidden = !isSupported;
button.ariaPressed = String(isEnabled());
button.onclick = async () => {
  localStorage.setItem(ENABLED_STORAGE_KEY, isEnabled() ? "off" : "on");
  const permission = await Notification.requestPermission();
  setText(button, permission === "denied" ? "Notifications are blocked" : "Notify me");
  button.ariaPressed = String(isEnabled());
};
