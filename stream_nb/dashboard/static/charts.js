// Charts of the feed.

import { getElement, renderTable, setContent } from "./dom.js";
import { formatCount, formatInteger, formatPercent } from "./format.js";
import {
  ACCENT_COLOUR,
  MUTED_COLOUR,
  WARNING_COLOUR,
  createAxis,
  renderPlot,
} from "./plot.js";

const NO_LABELS_MESSAGE = "No labelled events to evaluate";
const DRIFT_KINDS = ["error_rate", "feature"];
const RECALL_COLOUR = "#0c9a76";

let timeRange;

/** A null value is a gap. */
function renderTimeSeries(id, series, lines, layout, emptyMessage) {
  const x = series.map((point) => new Date(point.time));
  const traces = lines.map(({ field, ...style }) => ({
    x,
    y: series.map((point) => point[field]),
    mode: series.filter((point) => point[field] != null).length < 3 ? "lines+markers" : "lines",
    ...style,
  }));
  const hasData = traces.some(({ y }) => y.some((value) => value != null));
  const xaxis = createAxis({ type: "date", showgrid: false, nticks: 4, tickformat: "%H:%M:%S" });
  xaxis.range = timeRange;
  const shared = { xaxis, showlegend: true, hovermode: "x unified" };
  renderPlot(getElement(id), hasData ? traces : [], { ...shared, ...layout }, emptyMessage);
}

/** Shades the periods in which an alert on the model's errors or its features was open. */
function createAlertShapes({ alerts, transitions }) {
  const [start, end] = timeRange.map(Number);
  const resolved = transitions.filter((alert) => alert.state === "resolved");
  const periods = [...resolved, ...alerts.map((alert) => ({ ...alert, time: end }))]
    .filter((alert) => DRIFT_KINDS.includes(alert.kind) && alert.time > start)
    .sort((first, second) => first.opened_at - second.opened_at);
  const merged = [];
  for (const { opened_at, time } of periods) {
    if (opened_at <= merged.at(-1)?.[1]) merged.at(-1)[1] = Math.max(merged.at(-1)[1], time);
    else merged.push([Math.max(opened_at, start), time]);
  }
  return merged.map(([openedAt, resolvedAt], index) => ({
    type: "rect",
    x0: new Date(openedAt),
    x1: new Date(resolvedAt),
    yref: "paper",
    y0: 0,
    y1: 1,
    layer: "below",
    fillcolor: "#f0a23a30",
    line: { width: 0 },
    name: "alert",
    showlegend: index === 0,
  }));
}

function renderQuality(state) {
  const createLine = (field, name, color) => ({ field, name, line: { color, width: 2 } });
  const compareWithBaseline = (field) => [
    createLine(field, "model", ACCENT_COLOUR),
    {
      field: `baseline_${field}`,
      name: "baseline",
      line: { color: MUTED_COLOUR, width: 1, dash: "dot" },
    },
  ];
  const renderMetric = (id, lines, yaxis) => {
    const layout = { yaxis: createAxis(yaxis), shapes: createAlertShapes(state) };
    renderTimeSeries(id, state.quality_series, lines, layout, NO_LABELS_MESSAGE);
  };
  const hasRareClass = state.quality.positive_label != null;
  setContent("quality-title", hasRareClass ? "Precision and recall" : "Accuracy");
  const lines = hasRareClass
    ? [
        createLine("precision", "precision", ACCENT_COLOUR),
        createLine("recall", "recall", RECALL_COLOUR),
      ]
    : compareWithBaseline("accuracy");
  const shareAxis = { tickformat: ".1~%", hoverformat: ".1%" };
  renderMetric("quality", lines, hasRareClass ? { ...shareAxis, range: [0, 1.03] } : shareAxis);
  const lossAxis = { rangemode: "tozero", hoverformat: ".3f" };
  renderMetric("log-loss", compareWithBaseline("log_loss"), lossAxis);
}

function renderThroughput({ series }) {
  const areaStyle = { fill: "tozeroy", fillcolor: `${ACCENT_COLOUR}18` };
  const lines = [
    {
      field: "rate",
      name: "events per second",
      line: { color: ACCENT_COLOUR, width: 2 },
      ...areaStyle,
    },
    { field: "lag", name: "lag (right)", line: { color: WARNING_COLOUR, width: 1.5 }, yaxis: "y2" },
  ];
  const createCountAxis = (field, minUpperBound, overrides = {}) => {
    const range = [0, 1.15 * Math.max(minUpperBound, ...series.map((point) => point[field] ?? 0))];
    return createAxis({ range, tickformat: "~s", hoverformat: ",.0f", ...overrides });
  };
  const rightAxis = { overlaying: "y", side: "right", showgrid: false, tickmode: "auto" };
  const layout = {
    yaxis: createCountAxis("rate", 5),
    yaxis2: createCountAxis("lag", 100, rightAxis),
  };
  renderTimeSeries("throughput", series, lines, layout, "No events");
}

function renderCalibration({ calibration: bins, period }) {
  getElement("calibration-note").textContent = `${period}; below the line is overconfident`;
  const rows = bins.map(({ confidence, accuracy, events }) => [
    formatPercent(confidence),
    formatPercent(accuracy),
    formatInteger(events),
  ]);
  renderTable("calibration-figures", ["Probability", "Accuracy", "Events"], rows, NO_LABELS_MESSAGE);
  const maxEventCount = Math.max(...bins.map((bin) => bin.events));
  const diagonal = { x: [0, 1], y: [0, 1], mode: "lines", hoverinfo: "skip" };
  const traces = [
    { ...diagonal, line: { color: MUTED_COLOUR, width: 1, dash: "dot" } },
    {
      x: bins.map((bin) => bin.confidence),
      y: bins.map((bin) => bin.accuracy),
      text: bins.map((bin) => formatCount(bin.events, "event")),
      mode: "lines+markers",
      line: { color: ACCENT_COLOUR, width: 2 },
      marker: {
        size: bins.map((bin) => 6 + 16 * Math.sqrt(bin.events / maxEventCount)),
        opacity: 1,
      },
      cliponaxis: false,
      hovertemplate: "%{x:.1%} confidence, %{y:.1%} accuracy, over %{text}<extra></extra>",
    },
  ];
  const createShareAxis = (text) =>
    createAxis({ title: { text, standoff: 8 }, range: [0, 1.03], tickformat: ".0%" });
  const layout = {
    xaxis: createShareAxis("probability of the prediction"),
    yaxis: createShareAxis("accuracy"),
  };
  renderPlot(getElement("calibration"), bins.length ? traces : [], layout, NO_LABELS_MESSAGE);
}

export function renderCharts(state) {
  const newest = state.series.at(-1)?.time;
  if (newest && newest === Number(timeRange?.[1])) return;
  timeRange = [new Date(state.series[0]?.time - 2000), new Date(newest)];
  renderQuality(state);
  renderThroughput(state);
  renderCalibration(state);
}
