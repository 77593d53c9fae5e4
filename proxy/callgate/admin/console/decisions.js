// The decision list, newest first: the live feed merged with pages of the audit log.

import { callApi, describeError } from "./api.js";
import { describeDecision, getSearchText, renderRow } from "./decision-row.js";
import { getById, setText, updateChildren } from "./dom.js";
import { describeCounts, getInstanceCount, getOutcomeCounts, pollDecisions } from "./feed.js";
import { buildMatcher, getFilters, resolveFilters, showOutcomeCounts } from "./filters.js";
import { getQuery, subscribeNavigation } from "./navigation.js";

const PAGE_SIZE = 100;
const SEARCH_PAGE_SIZE = 500; // Words are matched in the browser, so a search reads larger pages.
const MAX_ROWS_PER_OUTCOME = 500;
const MAX_EVICTED_ROWS = 1000;
const liveRows = new Map(); // By key. They can have arguments that the audit log does not store.
let bufferedRows = []; // Not listed yet, because the user is interacting with the list.
let listing = null; // The state that belongs to the current filters. It is null until the first sync.
let searchText = "";
let isReplicated = false;

export const getLiveDecision = (key) => liveRows.get(key)?.record;

export async function syncDecisions({ replicated }) {
  const previousInstanceCount = getInstanceCount();
  const newRows = (await pollDecisions(replicated)).map(describeDecision);
  const [keptRows, droppedRows] = partitionByLimit([...bufferedRows, ...newRows]);
  bufferedRows = keptRows;
  isReplicated = replicated;
  showOutcomeCounts(getOutcomeCounts());
  if (!listing) return resetListing();
  const hasRestarted = !replicated && getInstanceCount() > previousInstanceCount;
  listing.needsReload ||= listing.isPersistent && (hasRestarted || droppedRows.some(({ record }) => listing.matches(record)));
  if (!isListInUse()) showBufferedRows();
  renderStatus();
}

/** Returns the latest MAX_ROWS_PER_OUTCOME `rows` of each outcome, and the others. Allowed calls cannot displace denied ones. */
function partitionByLimit(rows) {
  const groups = [...Map.groupBy(rows, ({ record }) => record.outcome).values()];
  const excessRows = new Set(groups.flatMap((group) => group.slice(0, -MAX_ROWS_PER_OUTCOME)));
  return [rows.filter((row) => !excessRows.has(row)), [...excessRows]];
}

function isListInUse() {
  if (getById("pause").ariaPressed === "true") return true;
  if (getById("decisions").hidden) return false;
  const isHovered = matchMedia("(hover: hover)").matches && getById("rows").matches(":hover");
  const isScrolled = getById("rows-scroller").scrollTop > 0 || getById("rows").getBoundingClientRect().top < 0; // On a phone, the page scrolls.
  return isHovered || isScrolled || getById("rows").querySelector("[open], :focus-visible") !== null;
}

function mergeBufferedRows() {
  for (const row of bufferedRows) liveRows.set(row.record.key, row);
  bufferedRows = [];
  for (const row of partitionByLimit([...liveRows.values()])[1]) {
    liveRows.delete(row.record.key);
    if (!listing.matches(row.record)) continue;
    listing.storedRows.set(row.record.key, row); // It stays listed, or there would be a gap above the loaded pages.
    listing.evictedCount += 1;
  }
}

function showBufferedRows() {
  const hasNewRows = bufferedRows.length > 0;
  mergeBufferedRows();
  if (listing.needsReload || listing.evictedCount > MAX_EVICTED_ROWS) resetListing();
  else if (hasNewRows) renderRows();
}

function resetListing() {
  const filters = getFilters();
  const parameters = resolveFilters(filters);
  listing = { id: JSON.stringify(filters), parameters, matches: buildMatcher(parameters), storedRows: new Map(), evictedCount: 0, rowLimit: 0, cursor: "" };
  searchText = getQuery().get("q") ?? "";
  mergeBufferedRows();
  loadOlderRows();
}

/** Lists one more page. `listing.cursor` is empty before the first page, and null after the last. */
async function loadOlderRows() {
  const current = listing;
  if (current.isLoading) return;
  const isRetry = Boolean(current.errorMessage);
  Object.assign(current, { rowLimit: current.rowLimit + (isRetry ? 0 : PAGE_SIZE), isLoading: current.cursor !== null, errorMessage: "" });
  renderRows();
  if (!current.isLoading) return;
  try {
    const query = new URLSearchParams([...current.parameters, ["before", current.cursor], ["limit", searchText ? SEARCH_PAGE_SIZE : PAGE_SIZE]]);
    const { decisions, next, persistent, compressed_files } = await callApi(`history?${query}`);
    // Without a file, the history is the replica's memory, which the feed has delivered already.
    for (const decision of persistent ? decisions : []) current.storedRows.set(decision.key, describeDecision(decision));
    Object.assign(current, { cursor: persistent ? next : null, isPersistent: persistent, compressedFileCount: compressed_files });
  } catch (error) {
    current.errorMessage = describeError(error);
    if (error.httpStatus === 410) current.cursor = ""; // The file was deleted, so a retry starts from the newest page.
  }
  current.isLoading = false;
  if (current === listing) renderRows();
}

function matchesFilters(row) {
  const isSelectedByServer = listing.storedRows.get(row.record.key)?.record.outcome === row.record.outcome;
  if (!isSelectedByServer && !listing.matches(row.record)) return false;
  const terms = searchText.toLowerCase().match(/\S+/g) ?? [];
  return terms.every((term) => (row.searchText ??= getSearchText(row)).includes(term));
}

/** Returns the matching rows, newest first. A later row for an approval request supersedes a pending one. */
function selectRows() {
  const getCallIndex = ({ key }) => Number(key.split(":").at(-1));
  const rows = [...new Map([...listing.storedRows, ...liveRows]).values()];
  rows.sort(({ record: a }, { record: b }) => b.timestamp - a.timestamp || getCallIndex(b) - getCallIndex(a));
  const approvalIds = new Set();
  return rows.filter((row) => {
    const { question, provisional, outcome } = row.record;
    const isSuperseded = question && (provisional || outcome === "pending") && approvalIds.has(question);
    approvalIds.add(question);
    return !isSuperseded && matchesFilters(row);
  });
}

function renderRows() {
  const rows = selectRows();
  listing.hasOlderRows = rows.length > listing.rowLimit || listing.cursor !== null;
  updateChildren(getById("rows"), rows.slice(0, listing.rowLimit).map((row) => (row.element ??= renderRow(row, { hasTimelineLink: true }))));
  renderStatus();
}

function renderStatus() {
  const { isLoading, isPersistent, errorMessage, hasOlderRows, compressedFileCount, parameters } = listing;
  const newCount = bufferedRows.filter(matchesFilters).length;
  getById("show-new").hidden = newCount === 0;
  setText(getById("show-new"), `Show ${newCount} new`);
  getById("show-older").hidden = !hasOlderRows;
  getById("show-older").ariaDisabled = String(isLoading);
  setText(getById("show-older"), isLoading ? "Loading…" : errorMessage ? "Try again" : "Show older");
  setText(getById("rows-error"), errorMessage);
  getById("rows-empty").hidden = isLoading || Boolean(errorMessage) || getById("rows").hasChildNodes();
  const emptyText = parameters.length || searchText ? "No decision matches." : "No decisions yet.";
  setText(getById("rows-empty"), hasOlderRows ? "None of the latest decisions matches." : emptyText);
  const sentences = [
    !getById("outcomes").matches(".without-counts") && describeCounts(isReplicated),
    isPersistent && `The list includes ${isReplicated ? "one replica's" : "the"} audit log.`,
    isPersistent === false && `The latest ${MAX_ROWS_PER_OUTCOME} of each outcome are listed. For history that survives a restart, set audit.to to a file.`,
    compressedFileCount > 0 && "Its compressed files are not searched; callgate audit tail reads them.",
  ];
  setText(getById("coverage"), sentences.filter(Boolean).join(" "));
}

subscribeNavigation(() => {
  if (!listing) return;
  if (listing.id !== JSON.stringify(getFilters())) {
    resetListing();
  } else if (searchText !== (getQuery().get("q") ?? "")) {
    searchText = getQuery().get("q") ?? "";
    mergeBufferedRows();
    renderRows();
  } else return;
  getById("rows-scroller").scrollTop = 0;
});
getById("pause").onclick = ({ target }) => (target.ariaPressed = String(target.ariaPressed !== "true"));
getById("show-older").onclick = loadOlderRows;
getById("show-new").onclick = () => {
  showBufferedRows();
  getById("rows-scroller").scrollTop = 0;
};
