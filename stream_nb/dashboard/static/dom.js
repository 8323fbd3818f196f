// DOM helpers. Strings become text nodes, so stream data is never parsed as HTML.

export const getElement = (id) => document.getElementById(id);

export function createElement(selector, properties = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  element.classList.add(...classes);
  element.append(...children);
  return element;
}

const MAX_NAME_LENGTH = 40;

/** Keeps both ends, since long names often differ only at the end. */
export function shortenName(text, maxLength = MAX_NAME_LENGTH) {
  const characters = [...text];
  if (characters.length <= maxLength) return text;
  const tailLength = Math.floor((maxLength - 1) / 2);
  const head = characters.slice(0, maxLength - 1 - tailLength);
  return [...head, "…", ...characters.slice(-tailLength)].join("");
}

/** A long text is shortened, except while its `.expandable` ancestor has the focus. */
export function createText(text, selector = "span", maxLength = MAX_NAME_LENGTH) {
  const shortened = shortenName(text, maxLength);
  if (shortened === text) return createElement(`${selector}.text`, {}, text);
  return createElement(
    `${selector}.text`,
    {},
    createElement("span.collapsed", {}, shortened),
    createElement("span.expanded", {}, text),
  );
}

/** Skips the update if the content is equal, which preserves the user's text selection. */
export function setContent(id, ...children) {
  const target = typeof id === "string" ? getElement(id) : id;
  const updated = target.cloneNode();
  updated.append(...children);
  if (!updated.isEqualNode(target)) target.replaceChildren(...updated.childNodes);
}

export const hasFocus = (element) => element.contains(document.activeElement);

/** Makes `elements` the children without moving the focused one, which would lose the focus. */
export function setControls(id, elements) {
  const parent = getElement(id);
  for (const child of [...parent.children]) if (!elements.includes(child)) child.remove();
  elements.forEach((element, index) => {
    if (element.parentNode === parent && hasFocus(element)) {
      while (parent.children[index] !== element) parent.children[index].remove();
    } else if (parent.children[index] !== element) {
      parent.insertBefore(element, parent.children[index] ?? null);
    }
  });
}

export function createTable(headings, rows) {
  const createRow = (tag, cells) =>
    createElement("tr", {}, ...cells.map((cell) => createElement(tag, {}, cell)));
  return createElement(
    "table",
    {},
    createRow("th", headings),
    ...rows.map((cells) => createRow("td", cells)),
  );
}

/** A `.pausable` table is not updated while it has the focus, so that it can be read. */
export function renderTable(id, headings, rows, emptyMessage) {
  if (getElement(id).matches(".pausable:focus")) return;
  setContent(
    id,
    rows.length ? createTable(headings, rows) : createElement("p.empty", {}, emptyMessage),
  );
}

export function createBar(share, colour) {
  const indicator = createElement("i");
  Object.assign(indicator.style, { width: `${100 * share}%`, background: colour });
  return createElement("div.track", {}, indicator);
}

// Hue, saturation and lightness.
const PALETTE = [
  [228, 69, 55],
  [21, 90, 48],
  [165, 86, 33],
  [288, 56, 52],
  [45, 100, 40],
  [188, 83, 37],
  [339, 67, 52],
  [86, 84, 36],
  [26, 28, 37],
  [210, 9, 31],
];
const GOLDEN_ANGLE = 137.5;
const colourIndices = new Map();

/** A class keeps the colour that it was first assigned, and shares it with no other. */
export function getClassColour(name, opacity = 1) {
  if (!colourIndices.has(name)) colourIndices.set(name, colourIndices.size);
  const index = colourIndices.get(name);
  const [hue, saturation, lightness] = PALETTE[index] ?? [
    Math.round(index * GOLDEN_ANGLE) % 360,
    60,
    [24, 68, 44][index % 3],
  ];
  return `hsla(${hue}, ${saturation}%, ${lightness}%, ${opacity})`;
}

export const createTimeElement = (time) =>
  createElement("time", {}, new Date(time).toLocaleTimeString("en-GB"));

const REQUEST_TIMEOUT_MS = 10_000;

/** The message of an error is for the user. */
export async function fetchJson(path, options = {}) {
  const signal = AbortSignal.timeout(REQUEST_TIMEOUT_MS);
  const response = await fetch(path, { signal, ...options }).catch(() => null);
  if (response?.ok) return response.json();
  if (response?.status === 422) throw new Error((await response.json()).error);
  if (response?.status === 413) throw new Error("The event is too large.");
  throw new Error("The dashboard's server does not answer.");
}
