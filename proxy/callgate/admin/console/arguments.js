// Renders a call's arguments. The server sends each value as text, so large integers keep their precision.

import { createButton, createElement, setText } from "./dom.js";
import { alignToCodePoint, findLineChanges, renderLineRange } from "./line-changes.js";

// Limits for the first render and for each "Show more". A value can be megabytes long.
const INITIAL_BUDGET = { lines: 24, characters: 3000 };
const EXPANSION_BUDGET = { lines: 2000, characters: 50_000 };
const CONTEXT_CHARACTERS = 80; // Shown at each end of a folded part of a line.
const DIFF_LINES = [[/^(\*\*\* |@@)/, ".hunk"], [/^\+/, ".added"], [/^-/, ".removed"]];

/** Returns the arguments view and its "Exact text" toggle. `callName` is used in accessible names. */
export function renderArguments(request, callName) {
  const readable = renderFields(request.fields, callName);
  const view = createElement("div.arguments", readable);
  let exact;
  const toggle = createButton("button.quiet", "Exact text", callName, () => {
    exact ??= renderFields([{ name: "as the client will get it", kind: "json", text: request.arguments_text }], callName);
    const showExact = readable.isConnected;
    toggle.ariaPressed = String(showExact);
    // The toggle stays under the pointer: the page keeps its scroll range, and any remaining shift is scrolled back.
    const previousTop = toggle.getBoundingClientRect().top;
    document.body.style.minHeight = `${scrollY + innerHeight}px`;
    view.replaceChildren(showExact ? exact : readable);
    scrollBy(0, toggle.getBoundingClientRect().top - previousTop);
  });
  toggle.ariaPressed = "false";
  return { view, toggle };
}

export function renderFields(fields, callName) {
  const views = fields.map(({ name, kind, text, folds }) => {
    const lines = text.split("\n");
    const value = renderLines(lines, kind, folds && new Map(folds), `${name} of ${callName}`, INITIAL_BUDGET);
    const box = createElement(`div.value.${kind}`, value);
    box.classList.toggle("numbered", kind !== "diff" && lines.length > 1);
    return createElement("div.field", createElement("div.name", name), box);
  });
  return createElement("div.fields", ...views, !fields.length && createElement("p.aside", "No arguments."));
}

/** Renders `lines` incrementally. `folds` maps the start index of each unchanged range to its exclusive end, and only a computed diff has it. */
function renderLines(lines, kind, folds, name, initialBudget) {
  const renderedLines = createElement("div");
  const showMoreButton = createButton("button.more", "", name, () => renderNextLines(EXPANSION_BUDGET));
  const view = createElement("div", renderedLines, showMoreButton);
  const changes = kind === "diff" ? findLineChanges(lines) : new Map();
  let lineIndex = 0;
  let column = 0;

  function renderNextLines(budget) {
    let characters = budget.characters;
    for (let count = 0; count < budget.lines && characters > 0 && lineIndex < lines.length; count++) {
      if (folds?.has(lineIndex)) {
        renderedLines.append(renderFold(lines.slice(lineIndex, folds.get(lineIndex)), name));
        lineIndex = folds.get(lineIndex);
      } else {
        characters -= renderLineFragment(characters);
      }
    }
    if (lineIndex === lines.length) return removeKeepingFocus(showMoreButton);
    const remainingCount = lines.slice(lineIndex).join("\n").length - column;
    setText(showMoreButton, `${remainingCount.toLocaleString()} more characters are not shown. Show more`);
    showMoreButton.ariaLabel = `${showMoreButton.textContent}: ${name}`;
  }

  /** Renders up to `maxLength` characters of the current line, and returns the number rendered. */
  function renderLineFragment(maxLength) {
    const line = lines[lineIndex];
    const change = changes.get(lineIndex);
    if (folds && change?.isPaired && column === 0 && change.end - change.start <= maxLength) {
      const [prefix, suffix] = [line.slice(0, change.start), line.slice(change.end)].map((text) => renderUnchangedText(text, name));
      renderedLines.append(createElement(`div.line${getDiffClass(line)}`, ...prefix, ...renderLineRange(line, change.start, change.end, change), ...suffix));
      lineIndex += 1;
      return renderedLines.lastChild.textContent.length;
    }
    const splitsSurrogatePair = line.codePointAt(column + maxLength - 1) > 0xffff;
    const fragment = line.slice(column, column + maxLength + (splitsSurrogatePair ? 1 : 0));
    const parts = renderLineRange(line, column, column + fragment.length, change);
    if (column > 0) renderedLines.lastChild.append(createElement("span", ...parts));
    else renderedLines.append(createElement(`div.line${kind === "diff" ? getDiffClass(line) : ""}`, ...parts));
    column += fragment.length;
    if (column === line.length) {
      lineIndex += 1;
      column = 0;
    }
    return fragment.length;
  }

  renderNextLines(initialBudget);
  return view;
}

function renderFold(lines, name) {
  const fold = createButton("button.fold", `${lines.length.toLocaleString()} unchanged lines`, name, () => {
    fold.before(renderLines(lines, "diff", new Map(), name, EXPANSION_BUDGET));
    removeKeepingFocus(fold);
  });
  return fold;
}

/** Returns the children that display `text`. The middle of a long text is folded, so that the change beside it is visible. */
function renderUnchangedText(text, name) {
  if (text.length <= 5 * CONTEXT_CHARACTERS) return [text];
  const [start, end] = [CONTEXT_CHARACTERS, text.length - CONTEXT_CHARACTERS].map((index) => alignToCodePoint(text, index));
  const fold = createButton("button.fold.inline", `${(end - start).toLocaleString()} unchanged characters`, name, () => {
    fold.before(createElement("span", text.slice(start, end)));
    removeKeepingFocus(fold);
  });
  return [text.slice(0, start), fold, text.slice(end)];
}

function removeKeepingFocus(element) {
  if (element === document.activeElement) element.closest(".card")?.focus({ preventScroll: true });
  element.remove();
}

const getDiffClass = (line) => DIFF_LINES.find(([pattern]) => pattern.test(line))?.[1] ?? "";
