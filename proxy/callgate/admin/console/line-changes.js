// Finds and marks the changed characters within the lines of a diff.

import { createElement } from "./dom.js";

const MIN_COMMON_FRACTION = 0.4; // Lines with less in common are unrelated, and are not marked.

/** Returns the changed range of each line that has one, as `{ start, end, isPaired, showsWhitespace }` by line index. */
export function findLineChanges(lines) {
  const changes = new Map();
  for (let index = 0; index < lines.length; ) {
    const removedStart = index;
    while (lines[index]?.startsWith("-")) index++;
    const addedStart = index;
    while (lines[index]?.startsWith("+")) index++;
    for (let offset = 0; offset < Math.min(addedStart - removedStart, index - addedStart); offset++) {
      const pair = compareLines(lines[removedStart + offset], lines[addedStart + offset]);
      if (pair) changes.set(removedStart + offset, pair[0]).set(addedStart + offset, pair[1]);
    }
    for (let each = removedStart; each < index; each++) {
      const range = { start: lines[each].trimEnd().length, end: lines[each].length, showsWhitespace: true };
      if (!changes.has(each) && range.start < range.end) changes.set(each, range);
    }
    if (index === removedStart) index++;
  }
  return changes;
}

/** Returns the ranges of `removed` and `added` between their common prefix and suffix, or null if they are unrelated. */
function compareLines(removed, added) {
  const maxCommonLength = Math.min(removed.length, added.length);
  let start = 1;
  while (start < maxCommonLength && removed[start] === added[start]) start++;
  start = alignToCodePoint(removed, start);
  let suffixLength = 0;
  while (start + suffixLength < maxCommonLength && removed.at(-1 - suffixLength) === added.at(-1 - suffixLength)) suffixLength++;
  if (alignToCodePoint(removed, removed.length - suffixLength) < removed.length - suffixLength) suffixLength--;
  const [removedText, addedText] = [removed, added].map((line) => line.slice(1).replace(/\s/g, ""));
  const isWhitespaceChange = removedText === addedText;
  if (!isWhitespaceChange && start - 1 + suffixLength < MIN_COMMON_FRACTION * maxCommonLength) return null;
  return [removed, added].map((line) => {
    const end = line.length - suffixLength;
    const showsWhitespace = isWhitespaceChange || /^\s|\s$/.test(line.slice(start, end));
    return { start, end, isPaired: true, showsWhitespace };
  });
}

/** Returns `index`, or the index before it if it splits a surrogate pair of `text`. */
export const alignToCodePoint = (text, index) => (text.codePointAt(index - 1) > 0xffff ? index - 1 : index);

/** Returns the children that display `line` from index `from` to `to`, with the part inside `change` marked. */
export function renderLineRange(line, from, to, change) {
  const [start, end] = [change?.start ?? to, change?.end ?? to].map((index) => Math.min(Math.max(index, from), to));
  const changedText = line.slice(start, end);
  const renderPart = (part, index) => (index % 2 ? createElement(part === "\t" ? "span.tab" : "span.spaces", part) : part);
  const parts = change?.showsWhitespace ? changedText.split(/( +|\t)/).map(renderPart) : [changedText];
  return [line.slice(from, start), changedText && createElement("span.changed", ...parts), line.slice(end, to)];
}
