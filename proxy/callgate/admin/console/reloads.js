// Warnings about rejected reloads, which leave an earlier policy, key list or certificate in force.

import { createElement, getById, renderProse, setChildren } from "./dom.js";

const REPLICA_TIMEOUT_MS = 15_000; // A replica that has not responded for this long may be gone.
const CONSEQUENCES = {
  policy: "The previous policy is still in force.",
  keys: "The previous keys are still valid, and none is revoked.",
  certificates: "The previous certificates are still in use.",
};
const reportsByInstance = new Map();
let shownState = "";

/** Shows the rejections of every recently reached replica, so that load balancing does not make them flicker. */
export function showRejectedReloads({ instance, replicated, rejected_reloads }) {
  if (!replicated) reportsByInstance.clear();
  reportsByInstance.set(instance, { rejections: rejected_reloads, receivedAt: Date.now() });
  const reports = [...reportsByInstance.values()].filter(({ receivedAt }) => Date.now() - receivedAt < REPLICA_TIMEOUT_MS);
  const rejections = new Map(reports.flatMap((report) => report.rejections).map((each) => [JSON.stringify(each), each]));
  const state = [...rejections.keys()].join();
  if (state !== shownState) setChildren(getById("reload-warnings"), ...[...rejections.values()].map(renderRejection));
  shownState = state;
  return rejections.size > 0;
}

function renderRejection({ what, agent, cause }) {
  const title = createElement("b", `A reload of the ${what}${agent ? ` of agent ${agent}` : ""} was rejected.`);
  const lines = (cause ?? "Callgate's log has the cause.").split("\n").map((line) => createElement("p", renderProse(line)));
  return createElement("details", createElement("summary", title, ` ${CONSEQUENCES[what]}`), createElement("div.cause", ...lines));
}
