// Authentication state, and the approver name sent with each response.

import { clearCredential, hasCredential, setCredential } from "./api.js";
import { getById, setText } from "./dom.js";

const APPROVER_STORAGE_KEY = "callgate-approver";
const SIGN_OUT_MESSAGE_KEY = "callgate-parting-message";
const RESTART_MESSAGE = "Callgate restarted with a new admin token, so you were signed out. Use the new token, or the link that Callgate printed.";
let currentUser; // Undefined before sign-in, and null for the admin token.

/** Returns the typed name. The server uses it only with the admin token; a key or JWT carries its own identity. */
export const getApproverName = () => getById("approver").value.trim() || "console";

export function consumeUrlCredential() {
  if (!location.hash.startsWith("#token=")) return false;
  setCredential(location.hash);
  history.replaceState(null, "", location.pathname + location.search);
  return true;
}

export function showAccount(user) {
  if (currentUser !== undefined && currentUser !== user) location.reload(); // Discards data that only the previous user may see.
  currentUser = user;
  getById("sign-in").hidden = true;
  getById("console").hidden = false;
  getById("account").hidden = false;
  getById("typed-name").hidden = user !== null;
  getById("verified-name").hidden = user === null;
  getById("sign-out").hidden = !hasCredential(); // An authenticating proxy's session cannot be ended from here.
  setText(getById("user"), user ?? "");
}

/** Resolves when the user submits a credential. `rejectionMessage` is why the previous one failed. */
export function promptForCredential(rejectionMessage) {
  let message = hasCredential() || currentUser !== undefined ? rejectionMessage : "";
  if (currentUser === null) message = RESTART_MESSAGE; // The admin token changes only at a restart.
  if (currentUser !== undefined) {
    signOut(message);
    return new Promise(() => {});
  }
  clearCredential();
  setText(getById("sign-in-error"), message);
  setText(getById("sign-in-notice"), sessionStorage.getItem(SIGN_OUT_MESSAGE_KEY) ?? "");
  sessionStorage.removeItem(SIGN_OUT_MESSAGE_KEY);
  getById("sign-in").hidden = false;
  getById("credential").focus();
  return new Promise((resolve) => {
    getById("sign-in").onsubmit = (event) => {
      event.preventDefault();
      setCredential(getById("credential").value);
      getById("sign-in").reset();
      resolve();
    };
  });
}

/** Clears the credential and reloads, so that no call data remains in the DOM. */
function signOut(message) {
  clearCredential();
  sessionStorage.removeItem(APPROVER_STORAGE_KEY);
  sessionStorage.setItem(SIGN_OUT_MESSAGE_KEY, message);
  location.reload();
}

getById("sign-out").onclick = () => signOut("");
getById("approver").value = sessionStorage.getItem(APPROVER_STORAGE_KEY) ?? "";
getById("approver").oninput = ({ target }) => sessionStorage.setItem(APPROVER_STORAGE_KEY, target.value);
addEventListener("hashchange", () => consumeUrlCredential() && location.reload());
