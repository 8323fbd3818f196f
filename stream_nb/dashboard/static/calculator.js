// The calculator: requests the live model's prediction for the feature values that the user enters.

import {
  createBar,
  createElement,
  createText,
  fetchJson,
  getClassColour,
  getElement,
  hasFocus,
  setContent,
  setControls,
} from "./dom.js";
import { createDecimalFormatter, formatCompact, formatCount } from "./format.js";

const MAX_POSTERIORS = 6;
const MIN_SCALE = 2; // In log odds, so that weak evidence does not fill a bar.
const MAX_FACTOR = 1e6;
const MAX_HEADING_LENGTH = 22;
const SLOW_RESPONSE_MS = 1000;
const NUMBER_PATTERN = /^\s*[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?\s*$/i;

const values = new Map();
const fields = new Map();
let latestRequestId = 0;
let slowResponseTimer;

function setValue(name, value) {
  if (value.trim() === "") values.delete(name);
  else values.set(name, value);
  showEditedPrediction();
}

/** The previous posterior must not stay beside the new input. */
function showEditedPrediction() {
  slowResponseTimer ??= setTimeout(
    renderMessage,
    SLOW_RESPONSE_MS,
    "Waiting for the dashboard's server.",
  );
  refreshPrediction();
}

// Each field factory returns [element, update], where update applies the latest feature summary.

function createNumberField(name, properties) {
  const input = createElement("input", {
    type: "text", // A browser's number field discards or alters what it cannot parse.
    placeholder: "–",
    ...properties,
  });
  const slider = createElement("input", {
    type: "range",
    step: "any",
    ariaHidden: "true",
    tabIndex: -1,
  });
  input.addEventListener("input", () => (slider.value = input.value));
  slider.oninput = () => {
    const digits = 2 - Math.floor(Math.log10(slider.max - slider.min));
    input.value = Number(slider.value).toFixed(Math.min(Math.max(digits, 0), 100));
    setValue(name, input.value);
  };
  function update({ range, edges }) {
    const [min, max] = range ?? [edges[0], edges.at(-1)];
    slider.disabled = !(min < max);
    if (slider !== document.activeElement) Object.assign(slider, { min, max, value: input.value });
  }
  return [createElement("div.pair", {}, input, slider), update];
}

function createSelectField(name, properties) {
  const select = createElement("select", properties, new Option("", ""));
  function update(feature) {
    const listed = new Set([...select.options].map((option) => option.value));
    select.append(
      ...feature.values.filter((item) => !listed.has(item)).map((item) => new Option(item, item)),
    );
    if (!hasFocus(select)) select.value = values.get(name) ?? "";
  }
  return [select, update];
}

function createTextField(_, properties) {
  const input = createElement("input", { type: "text", maxLength: 4000, ...properties });
  const update = ({ values: frequentValues }) =>
    (input.placeholder = frequentValues.length ? `e.g. ${frequentValues[0]}` : "");
  return [input, update];
}

function createTimeField(_, properties) {
  return [createElement("input", { type: "datetime-local", title: "UTC", ...properties }), () => {}];
}

function selectFieldFactory({ value_type, values: listed, distinct }) {
  if (value_type === "number") return createNumberField;
  if (value_type === "time") return createTimeField;
  return value_type === "category" && listed.length === distinct
    ? createSelectField
    : createTextField;
}

function getField(feature) {
  const { name } = feature;
  const current = fields.get(name);
  const factory = selectFieldFactory(feature);
  if (current && (current.factory === factory || hasFocus(current.row))) return current;
  const [input, update] = factory(name, {
    ariaLabel: name,
    value: values.get(name) ?? "",
    oninput: (event) => setValue(name, event.target.value),
  });
  const row = createElement("label.expandable", {}, createText(name), input);
  fields.set(name, { factory, update, row });
  return fields.get(name);
}

/** A field that has a value or the focus stays, whatever the search, since it is scored. */
export function renderFields(features) {
  const rows = features.map((feature) => {
    const field = getField(feature);
    field.update(feature);
    return field.row;
  });
  for (const [name, { row }] of fields)
    if (!rows.includes(row) && (values.has(name) || hasFocus(row))) rows.push(row);
  setControls("fields", rows);
}

export function clearFields() {
  values.clear();
  for (const { row } of fields.values())
    row.querySelectorAll("input, select").forEach((input) => (input.value = ""));
  showEditedPrediction();
}

/** Marks each number field whose text is not a number, and returns the first one's name. */
function validateNumbers() {
  let invalidName;
  for (const [name, { factory, row }] of fields) {
    const isInvalid =
      factory === createNumberField && values.has(name) && !NUMBER_PATTERN.test(values.get(name));
    row.querySelector("input, select").ariaInvalid = String(isInvalid);
    if (isInvalid) invalidName ??= name;
  }
  return invalidName;
}

function renderMessage(message) {
  setContent("posterior", createElement("p.error", {}, message));
  setContent("evidence");
}

function renderPosterior({ posterior, class_count }) {
  const createRow = ([name, probability]) =>
    createElement(
      "div.share",
      {},
      createText(name),
      createElement("output", {}, createDecimalFormatter(2)(probability)),
      createBar(probability, getClassColour(name)),
    );
  const omittedCount = class_count - MAX_POSTERIORS;
  const note =
    omittedCount > 0
      ? [createElement("small", {}, `and ${formatCount(omittedCount, "less likely one")}`)]
      : [];
  setContent("posterior", ...posterior.slice(0, MAX_POSTERIORS).map(createRow), ...note);
}

function formatFactor(logOdds) {
  if (logOdds == null) return "decisive";
  const factor = Math.exp(logOdds);
  return factor > MAX_FACTOR ? `> ×${formatCompact(MAX_FACTOR)}` : `×${formatCompact(factor)}`;
}

function renderEvidence({ top_classes, evidence, notes }) {
  if (!evidence.length)
    return setContent("evidence", createElement("p.empty", {}, "This needs two classes."));
  const scale = Math.max(MIN_SCALE, ...evidence.map((item) => item.log_odds ?? 0));
  const createHeading = (name) =>
    createElement(
      "b",
      { style: `color: ${getClassColour(name)}` },
      "for ",
      createText(name, "span", MAX_HEADING_LENGTH),
    );
  const cells = evidence.flatMap(({ feature, title = "prior", favoured_index, log_odds }) => [
    feature == null ? createElement("em", {}, title) : createText(feature, "span", MAX_HEADING_LENGTH),
    ...top_classes.map((name, index) =>
      createBar(index === favoured_index ? (log_odds ?? scale) / scale : 0, getClassColour(name)),
    ),
    createElement("span", {}, formatFactor(log_odds)),
  ]);
  const headings = top_classes.map(createHeading);
  setContent(
    "evidence",
    createElement(
      "div.evidence-grid",
      {},
      createElement("span"),
      ...headings,
      createElement("span"),
      ...cells,
    ),
    ...notes.map((note) => createElement("p.note", {}, createText(note, "span", 160))),
  );
}

export async function refreshPrediction() {
  const requestId = ++latestRequestId;
  try {
    const invalidName = validateNumbers();
    if (invalidName !== undefined)
      throw new Error(
        `${invalidName} must be one number, such as 1250 or 12.5, with no comma and no unit.`,
      );
    const body = JSON.stringify(Object.fromEntries(values));
    const prediction = await fetchJson("api/predict", { method: "POST", body });
    if (requestId !== latestRequestId) return;
    if (!prediction) throw new Error("The group's model has not been read yet.");
    renderPosterior(prediction);
    renderEvidence(prediction);
  } catch (error) {
    if (requestId !== latestRequestId) return;
    renderMessage(error.message);
  }
  slowResponseTimer = clearTimeout(slowResponseTimer);
}
