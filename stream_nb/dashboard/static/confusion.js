// The confusion matrix, as a table, so that every count can be read without a mouse.

import { createElement, createText, getElement, setContent } from "./dom.js";
import { formatCount, formatInteger } from "./format.js";

const MAX_NAMED_COLUMNS = 4; // More columns are numbered.
const MAX_NAME_LENGTH = 22;

function createCell(count, rowTotal) {
  const share = count / (rowTotal || 1);
  const style = `background: rgb(59 91 219 / ${Math.sqrt(share).toFixed(2)})`;
  const selector = share > 0.45 ? "td.dark" : "td";
  return createElement(selector, { style }, count ? formatInteger(count) : "·");
}

export function renderConfusion({ confusion: { classes, counts, omitted_count }, period }) {
  if (getElement("confusion").matches(":focus")) return;
  const omittedNote = omitted_count
    ? `; without the ${formatCount(omitted_count, "rarest label")}`
    : "";
  setContent("confusion-note", `${period}; a row per label, a column per prediction${omittedNote}`);
  if (!classes.length)
    return setContent("confusion", createElement("p.empty", {}, "No labelled events to evaluate"));
  const isNumbered = classes.length > MAX_NAMED_COLUMNS;
  const createName = (name) => createText(name, "span", MAX_NAME_LENGTH);
  const headings = classes.map((name, index) =>
    createElement("th", { scope: "col" }, isNumbered ? String(index + 1) : createName(name)),
  );
  const rows = classes.map((name, index) => {
    const rowTotal = counts[index].reduce((total, count) => total + count, 0);
    const prefix = isNumbered ? `${index + 1}\u00a0` : "";
    const heading = createElement("th", { scope: "row" }, prefix, createName(name));
    const cells = counts[index].map((count) => createCell(count, rowTotal));
    return createElement("tr", {}, heading, ...cells);
  });
  const header = createElement("tr", {}, createElement("th"), ...headings);
  setContent("confusion", createElement(isNumbered ? "table.numbered" : "table", {}, header, ...rows));
}
