// The sync loop and the connection status.

import { consumeUrlCredential, promptForCredential, showAccount } from "./account.js";
import { ApiError, AuthProxyError, callApi, describeError } from "./api.js";
import { syncDecisions } from "./decisions.js";
import { createElement, formatTimestamp, getById, setChildren, setText } from "./dom.js";
import "./shortcuts.js";
import "./bulk-denial.js";
import { grantList, unconsumedList } from "./grants.js";
import { showSuspensionCount, suspensionList } from "./suspensions.js";
import { setPanelEnabled } from "./tabs.js";
import { syncDryRun } from "./dry-run.js";
import { showRejectedReloads } from "./reloads.js";
import { syncTimeline } from "./timeline.js";
import { syncOverview } from "./overview.js";
import { syncPendingRequests } from "./pending.js";

const RETRY_DELAY_MS = 1000;
const RESPONSE_TIMEOUT_MS = 3000; // A healthy replica responds within about a second.
let lastSyncedAt = null;

function showConnection(state, errorMessage = "") {
  getById("connection").dataset.state = state;
  setText(getById("connection"), state);
  setText(getById("connection-error"), errorMessage);
}

function showOutage(state, cause) {
  showConnection(state, lastSyncedAt ? `${cause} This page shows how things stood at ${formatTimestamp(lastSyncedAt)}.` : cause);
}

function showStatus({ user, policy, mode, agents, approvals, suspensions, may_revoke, may_suspend, may_try }) {
  const hash = policy.split(":").at(-1).slice(0, 8);
  const hashes = [policy, ...Object.values(agents).map((agent) => agent.policy)].join();
  if (getById("policy").dataset.hash !== hashes) {
    getById("policy").dataset.hash = hashes;
    const watchedCount = Object.values(agents).filter((agent) => agent.mode === "watch").length;
    const agentBadge = watchedCount > 0 && createElement("span.badge.ask.watched-agents", `${watchedCount} ${watchedCount > 1 ? "agents" : "agent"} in watch mode`);
    setChildren(getById("policy"), createElement("span", "Policy ", createElement("code", hash)), mode === "watch" && createElement("span.badge.ask", "Watch mode"), agentBadge);
  }
  showAccount(user);
  setPanelEnabled("unconsumed", approvals);
  setPanelEnabled("remembered", may_revoke);
  setPanelEnabled("suspensions", may_suspend);
  showSuspensionCount(suspensions);
  setPanelEnabled("dry-run", may_try);
}

async function warnIfSlow(request) {
  const timer = setTimeout(showOutage, RESPONSE_TIMEOUT_MS, "Not responding", "Callgate is not responding.");
  try {
    return await request;
  } finally {
    clearTimeout(timer);
  }
}

/** Returns a message for a store outage, or null. Decisions need no store, so the sync continues. */
async function catchStoreError(request) {
  try {
    await warnIfSlow(request);
    return null;
  } catch (error) {
    if (error.details?.code !== "store_unavailable") throw error;
    return `${error.message} Calls cannot be listed or resolved until it is back.`;
  }
}

async function syncPage() {
  const status = await warnIfSlow(callApi("status"));
  showStatus(status);
  syncDryRun(status);
  syncTimeline(status);
  const hasRejectedReloads = showRejectedReloads(status);
  syncOverview(status);
  const storeError = await catchStoreError(Promise.all([syncPendingRequests(status), grantList.syncEntries(), unconsumedList.syncEntries(), suspensionList.syncEntries()]));
  await warnIfSlow(syncDecisions(status));
  lastSyncedAt = Date.now();
  if (storeError) showConnection("Store down", storeError);
  else if (status.ready) showConnection(hasRejectedReloads ? "Reload rejected" : "Live");
  else showConnection("Not ready", "This replica is not ready for requests. Its log says why.");
}

consumeUrlCredential();
while (true) {
  try {
    await syncPage();
  } catch (error) {
    if (error.httpStatus === 401) {
      showConnection("");
      await promptForCredential(error.message);
    } else {
      showOutage(error instanceof ApiError || error instanceof AuthProxyError ? "Refused" : "Offline", describeError(error));
      await new Promise((resolve) => setTimeout(resolve, RETRY_DELAY_MS));
    }
  }
}
