// DOM helpers. Text is inserted only as text nodes, and the CSP rejects HTML injection sinks.

// Control and format characters, whitespace other than space and tab, and other characters with no glyph.
const INVISIBLE_CHARACTER = /((?![ \t])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800\ufffc])/u;
const CONTROL_CHARACTER_NAMES = { "\n": "LF", "\r": "CR", "\x1b": "ESC", "\0": "NUL" };
const TIME_FORMAT = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const DATE_TIME_FORMAT = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" });

export const getById = (id) => document.getElementById(id);

/** Creates an element from a `tag.class` selector. Marks invisible characters in `children`, and skips falsy ones. */
export function createElement(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  return setChildren(element, ...children);
}

export function setChildren(element, ...children) {
  element.replaceChildren();
  for (const child of children.filter(Boolean)) {
    if (typeof child !== "string") element.append(child);
    else child.split(INVISIBLE_CHARACTER).forEach((part, index) => element.append(index % 2 ? createMarker(part) : part));
  }
  return element;
}

/** Makes `children` the children of `element`. One that stays is not moved, so it keeps its focus and selection. */
export function updateChildren(element, children) {
  const remaining = new Set(children);
  for (const child of [...element.children]) if (!remaining.has(child)) child.remove();
  children.forEach((child, index) => element.children[index] === child || element.insertBefore(child, element.children[index] ?? null));
}

function createMarker(character) {
  const mark = document.createElement("mark");
  mark.title = "A character that would not show";
  mark.textContent = CONTROL_CHARACTER_NAMES[character] ?? `U+${character.codePointAt(0).toString(16).toUpperCase().padStart(4, "0")}`;
  return mark;
}

/** Sets `text` only if it changed, so that a screen reader does not repeat a live region. */
export function setText(element, text) {
  if (element.textContent !== text) setChildren(element, text);
}

/** Returns a definition list of the `entries` with a truthy value. */
export function createFactList(entries) {
  const presentEntries = Object.entries(entries).filter(([, value]) => value);
  return createElement("dl.facts", ...presentEntries.map(([name, value]) => createElement("div", createElement("dt", name), createElement("dd", value))));
}

/** Returns a button whose accessible name ends in `subject`, to distinguish it from those on other cards. */
export function createButton(selector, text, subject, onclick) {
  return Object.assign(createElement(selector, text), { ariaLabel: `${text}: ${subject}`, onclick });
}

/** Renders backtick-quoted parts of `text` as code. The backticks stay, since a path can contain them too. */
export function renderProse(text) {
  const renderCode = (quoted) => createElement("code", createElement("span.backtick", "`"), quoted, createElement("span.backtick", "`"));
  return createElement("span.prose", ...text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? renderCode(part) : part)));
}

/** Returns the name of `approver`, labelled unless it came from a key or JWT. */
export const formatApprover = ({ approver, verified }) => approver && (verified ? approver : `${approver} (unverified)`);

/** Formats `time`, omitting the date if it is today. */
export function formatTimestamp(time) {
  const isToday = new Date(time).toDateString() === new Date().toDateString();
  return (isToday ? TIME_FORMAT : DATE_TIME_FORMAT).format(new Date(time));
}
