// One chart per feature, of its likelihood in each class.

import {
  createElement,
  createTable,
  createText,
  getClassColour,
  getElement,
  setContent,
  setControls,
} from "./dom.js";
import { formatCount, formatInteger, formatMeasurement, formatPercent } from "./format.js";
import { createAxis, escapeLabel, createCategoryAxis, renderPlot } from "./plot.js";

const INITIAL_CLASS_COUNT = 4;
const MAX_BARS = 10;
const ORDERED_KINDS = ["binned", "datetime"]; // All their values are shown, in order.
const CURVE_POINTS = 70;
const MAX_CHIP_LENGTH = 28;

const chips = new Map();
const panels = new Map();

// Each builder returns [traces, layout, table]. The table has what the chart shows on hover.

function buildDensityPlot(feature, classes) {
  const steps = Array.from(
    { length: CURVE_POINTS + 1 },
    (_, index) => 7 * (index / CURVE_POINTS - 0.5),
  );
  const moments = classes.map(({ name, index }) => {
    const [mean, deviation] = [feature.means[index], feature.deviations[index]];
    const isConstant = !(deviation > Math.abs(mean) * 1e-12);
    const texts = [mean, isConstant ? 0 : deviation].map((value) =>
      formatMeasurement(value, isConstant ? 0 : deviation / 10),
    );
    return { name, mean, deviation, isConstant, texts };
  });
  const peaks = moments.map((item) => (item.isConstant ? 0 : 1 / item.deviation));
  const traces = moments.map(({ name, mean, deviation, isConstant, texts }) => ({
    ...(isConstant
      ? { x: [mean, mean], y: [0, Math.max(...peaks) || 1] }
      : {
          x: steps.map((step) => mean + step * deviation),
          y: steps.map((step) => Math.exp(-0.5 * step ** 2) / deviation),
          fill: "tozeroy",
          fillcolor: getClassColour(name, 0.08),
        }),
    mode: "lines",
    line: { color: getClassColour(name), width: 2 },
    text: `${escapeLabel(name)}: mean ${texts[0]}, deviation ${texts[1]}`,
    hoverinfo: "text",
  }));
  const constantTicks = moments.every((item) => item.isConstant) && {
    tickvals: moments.map((item) => item.mean),
    ticktext: moments.map((item) => item.texts[0]),
  };
  const xaxis = createAxis({ showgrid: false, nticks: 5, tickformat: "~f", ...constantTicks });
  const span = feature.range[1] - feature.range[0];
  if (span > 1e15 || span < 1e-4) xaxis.tickformat = "";
  const rows = moments.map(({ name, texts }) => [createText(name), ...texts]);
  const table = createTable(["Class", "Mean", "Deviation"], rows);
  return [traces, { xaxis, yaxis: createAxis({ visible: false }) }, table];
}

function formatEdges(edges) {
  const gaps = edges.slice(1).map((edge, index) => edge - edges[index]);
  return edges.map((edge, index) =>
    formatMeasurement(edge, gaps.length && Math.min(...gaps.slice(Math.max(index - 1, 0), index + 1))),
  );
}

const nameBins = (edges) =>
  edges.length ? [...edges.map((edge) => `up to ${edge}`), `over ${edges.at(-1)}`] : ["any value"];

function buildBarPlot(feature, classes) {
  const edges = feature.edges && formatEdges(feature.edges);
  const maxCount = ORDERED_KINDS.includes(feature.kind) ? Infinity : MAX_BARS;
  const values = edges ? nameBins(edges) : feature.values.slice(0, maxCount);
  const traces = classes.map(({ name, index }) => ({
    type: "bar",
    y: feature.likelihoods[index].slice(0, values.length),
    marker: { color: getClassColour(name) },
    customdata: values.map((value) => `${escapeLabel(value)} given ${escapeLabel(name)}`),
    hovertemplate: "%{customdata}: %{y:.2%}<extra></extra>",
  }));
  // There may be too many bins to label each, so the ticks mark at most five edges.
  const tickIndices = edges && [...edges.keys()].filter((index) => index % Math.ceil(edges.length / 5) === 0);
  const edgeTicks = edges && {
    tickvals: tickIndices.map((index) => index + 0.5),
    ticktext: tickIndices.map((index) => edges[index]),
  };
  const layout = {
    xaxis: createCategoryAxis(values, 13, edgeTicks),
    yaxis: createAxis({ tickformat: ".2~%" }),
  };
  const table = createTable(
    ["Value", ...classes.map(({ name }) => createText(name, "span", MAX_CHIP_LENGTH))],
    values.map((value, row) => [
      createText(value),
      ...classes.map(({ index }) => formatPercent(feature.likelihoods[index][row])),
    ]),
  );
  return [values.length ? traces : [], layout, table];
}

function formatCaption({ kind, distinct, overflow }) {
  const notes = [kind];
  if (!ORDERED_KINDS.includes(kind) && distinct > MAX_BARS)
    notes.push(`top ${MAX_BARS} of ${formatInteger(distinct)}`);
  if (overflow) notes.push(`at its limit, ${formatInteger(overflow)} left out`);
  return notes.join(", ");
}

function syncPanels(features) {
  const names = features.map((feature) => feature.name);
  if (JSON.stringify(names) === JSON.stringify([...panels.keys()])) return;
  panels.forEach(({ chart }) => Plotly.purge(chart));
  panels.clear();
  for (const name of names)
    panels.set(name, {
      caption: createElement("small"),
      chart: createElement("div.chart"),
      figures: createElement("div.rows", { tabIndex: 0 }),
    });
  const createPanel = ([name, { caption, chart, figures }]) =>
    createElement(
      "div.expandable",
      {},
      createElement("h3", {}, createText(name), caption),
      chart,
      createElement("details", {}, createElement("summary", {}, "Figures"), figures),
    );
  getElement("learned").replaceChildren(...[...panels].map(createPanel));
}

function getChip(name) {
  if (!chips.has(name)) {
    const dot = createElement("i", { style: `background: ${getClassColour(name)}` });
    const ariaPressed = String(chips.size < INITIAL_CLASS_COUNT);
    chips.set(
      name,
      createElement(
        "button.chip.expandable",
        { ariaPressed },
        dot,
        createText(name, "span", MAX_CHIP_LENGTH),
        createElement("small"),
      ),
    );
  }
  return chips.get(name);
}

const isSelected = ({ name }) => getChip(name).ariaPressed === "true";

export function renderModel(model) {
  const classes = model.classes.map((classInfo, index) => ({ ...classInfo, index }));
  for (const classInfo of classes) {
    const chip = getChip(classInfo.name);
    chip.lastChild.textContent = formatPercent(classInfo.share);
    chip.onclick = () => {
      chip.ariaPressed = String(!isSelected(classInfo));
      renderModel(model);
    };
  }
  setControls(
    "classes",
    classes.map(({ name }) => getChip(name)),
  );
  const limitNote = classes.length < model.class_count ? `${classes.length} most frequent ` : "";
  setContent(
    "learned-from",
    `from ${formatCount(model.learned, "event")}; choose among the ${limitNote}classes`,
  );

  syncPanels(model.features);
  for (const feature of model.features) {
    const { caption, chart, figures } = panels.get(feature.name);
    caption.textContent = formatCaption(feature);
    const buildPlot = feature.kind === "gaussian" ? buildDensityPlot : buildBarPlot;
    const learnedClasses = classes.filter(({ index }) => feature.has_values[index]);
    const [traces, layout, table] = buildPlot(feature, learnedClasses.filter(isSelected));
    const emptyMessage = learnedClasses.length ? "Choose a class" : "No value has been learned";
    renderPlot(chart, traces, layout, emptyMessage);
    setContent(figures, traces.length ? table : emptyMessage);
  }
}
