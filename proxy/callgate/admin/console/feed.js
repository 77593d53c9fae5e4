// The live decisions and their counts, merged from every replica that has responded.

import { callApi } from "./api.js";
import { OUTCOMES } from "./decision-row.js";
import { formatTimestamp } from "./dom.js";

const MAX_CURSORS = 50; // Limits the URL's length as replicas are replaced.
const feeds = new Map(); // Latest totals by instance id, ordered from least to most recently seen.

/** Returns the new decisions. It long-polls for up to a second, which paces the sync loop even in a background tab. */
export async function pollDecisions(replicated) {
  // Varies the request count, so that a round-robin load balancer does not always pick the same replica.
  const decisions = replicated && Math.random() < 0.5 ? await fetchDecisions(false) : [];
  return decisions.concat(await fetchDecisions(feeds.size > 0).catch((error) => (decisions.length ? [] : Promise.reject(error))));
}

async function fetchDecisions(wait) {
  const cursors = [...feeds.values()].slice(-MAX_CURSORS).map(({ instance, last }) => ["after", `${instance}:${last}`]);
  const { decisions, ...feed } = await callApi(`decisions?${new URLSearchParams(cursors)}${wait ? "&wait" : ""}`);
  feeds.delete(feed.instance);
  feeds.set(feed.instance, feed);
  return decisions;
}

export const getInstanceCount = () => feeds.size;

export function getOutcomeCounts() {
  return Object.fromEntries(Object.keys(OUTCOMES).map((outcome) => [outcome, [...feeds.values()].reduce((sum, { outcomes }) => sum + outcomes[outcome], 0)]));
}

/** Returns the sentence that says which decisions the counts cover. */
export function describeCounts(replicated) {
  const startTimes = [...feeds.values()].map(({ started_at }) => started_at);
  if (replicated) return `Counted on the ${feeds.size === 1 ? "one replica" : `${feeds.size} replicas`} that this page has reached.`;
  if (feeds.size > 1) return `Callgate restarted at ${formatTimestamp(Math.max(...startTimes))}, so the counts may miss some decisions.`;
  return `Counted since Callgate started at ${formatTimestamp(startTimes[0])}.`;
}
