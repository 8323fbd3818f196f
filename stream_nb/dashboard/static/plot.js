// The plotly layout that all charts share.

import { shortenName } from "./dom.js";

export const [TEXT_COLOUR, MUTED_COLOUR, BORDER_COLOUR, ACCENT_COLOUR, WARNING_COLOUR] = [
  "text",
  "muted",
  "border",
  "accent",
  "warning",
].map((name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim());

/** plotly parses HTML tags in labels, so every name from a stream must pass through here. */
export function escapeLabel(text, maxLength = 60) {
  return shortenName(text, maxLength)
    .replaceAll("&", "&amp;")
    .replaceAll("<", "&lt;")
    .replaceAll(">", "&gt;");
}

export const createAxis = (overrides = {}) => ({
  gridcolor: BORDER_COLOUR,
  zeroline: false,
  automargin: true,
  fixedrange: true,
  ticklabelstandoff: 4,
  ...overrides,
});

/** Ticks are placed by index, so that names with the same truncated text stay distinct. */
export const createCategoryAxis = (names, maxLength, overrides = {}) =>
  createAxis({
    tickvals: names.map((_, index) => index),
    ticktext: names.map((name) => escapeLabel(name, maxLength)),
    showgrid: false,
    ticks: "",
    ticklabeloverflow: "allow",
    ...overrides,
  });

export function renderPlot(element, traces, layout, emptyMessage = "") {
  const annotation = {
    text: emptyMessage,
    xref: "paper",
    yref: "paper",
    x: 0.5,
    y: 0.5,
    showarrow: false,
  };
  const emptyLayout = {
    xaxis: { visible: false },
    yaxis: { visible: false },
    annotations: [annotation],
  };
  const baseLayout = {
    font: { family: getComputedStyle(element).fontFamily, size: 11, color: MUTED_COLOUR },
    margin: { l: 8, r: 8, t: 8, b: 8 },
    showlegend: false,
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
    hoverlabel: { bgcolor: "#fff", bordercolor: BORDER_COLOUR, font: { color: TEXT_COLOUR } },
    dragmode: false,
    autosize: true,
  };
  const config = { displayModeBar: false, responsive: true };
  Plotly.react(
    element,
    traces,
    { ...baseLayout, ...(traces.length ? layout : emptyLayout) },
    config,
  );
}
