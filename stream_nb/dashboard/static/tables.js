// The headline metrics and the tables.

import {
  createBar,
  createElement,
  createText,
  createTimeElement,
  getClassColour,
  getElement,
  renderTable,
  setContent,
  shortenName,
} from "./dom.js";
import {
  createDecimalFormatter,
  formatCompact,
  formatCount,
  formatInteger,
  formatPercent,
} from "./format.js";

const formatKey = (key) => key.replaceAll("_", " ");
const formatDuration = (ms) =>
  ms < 1000 ? `${formatInteger(ms)}\u00a0ms` : `${formatCompact(ms / 1000)}\u00a0s`;

function listQualityTiles({ quality, period }) {
  const formatLoss = createDecimalFormatter(3);
  if (quality.positive_label != null) {
    const name = shortenName(quality.positive_label, 20);
    return [
      ["Precision", formatPercent(quality.precision), `of events predicted as ${name} were ${name}`],
      ["Recall", formatPercent(quality.recall), `of ${name} was caught; ${period}`],
      [
        "Average precision",
        formatPercent(quality.average_precision),
        `over all thresholds; by chance\u00a0${formatPercent(quality.positive_share)}`,
      ],
    ];
  }
  return [
    [
      "Accuracy",
      formatPercent(quality.accuracy),
      `${period}; baseline\u00a0${formatPercent(quality.baseline_accuracy)}`,
    ],
    [
      "Log loss",
      formatLoss(quality.log_loss),
      `${period}; baseline\u00a0${formatLoss(quality.baseline_log_loss)}`,
    ],
  ];
}

function renderHeadlineMetrics(state) {
  const { rate, lag, latency_ms, rejected, reject_share, workers, is_live } = state;
  const latency = latency_ms == null ? "" : `; latency\u00a0${formatDuration(latency_ms)}`;
  const rows = [
    ...listQualityTiles(state),
    ["Events per second", formatInteger(is_live ? rate : null), "last 10 seconds"],
    ["Lag", formatInteger(lag), `messages${latency}`],
    ["Rejected", formatPercent(reject_share), `${formatInteger(rejected)} in the last minute`],
    [
      "Workers",
      formatInteger(workers.filter((worker) => !worker.is_silent).length),
      `on ${formatCount(new Set(workers.flatMap((worker) => (worker.is_silent ? [] : worker.partitions))).size, "partition")}`,
    ],
  ];
  const createTile = ([name, value, note]) =>
    createElement(
      "div",
      {},
      createElement("dt", {}, name),
      createElement("dd.metric-value", {}, value),
      createElement("dd.muted", {}, note),
    );
  setContent("metrics", ...rows.map(createTile));
  setContent("quality-note", state.quality_note);
}

function createPosteriorBar(posterior) {
  const formatProbability = createDecimalFormatter(3);
  const parts = posterior.flatMap(([name, probability]) => [
    ...createBar(probability, getClassColour(name)).children,
  ]);
  const details = posterior.map(([name, probability]) =>
    createElement("div", {}, `${name}: ${formatProbability(probability)}`),
  );
  return createElement(
    "div",
    {},
    createElement(
      "div.posterior-bar",
      {},
      formatProbability(posterior[0]?.[1]),
      createElement("div.track", {}, ...parts),
    ),
    createElement("small.expanded", {}, ...details),
  );
}

function renderPosteriors(state) {
  const rows = state.posteriors.map(({ time, id, prediction, posterior, label }) => [
    createTimeElement(time),
    createText(id ?? "–"),
    createText(prediction ?? "–"),
    createPosteriorBar(posterior),
    label == null || label === prediction
      ? createText(label ?? "–")
      : createText(`✗ ${label}`, "span.error"),
  ]);
  const headings = ["Time", "Event id", "Prediction", "Posterior", "Label"];
  renderTable("posteriors", headings, rows, "Nothing has been scored yet.");
}

function renderRejects(state) {
  const reasons = state.reasons.map(({ reason, count, example }) => [
    formatKey(reason),
    formatInteger(count),
    example,
  ]);
  renderTable("reasons", ["Reason", "Count", "Example"], reasons, "Nothing has been rejected.");
  const rows = state.rejects.map(({ time, reason, source, message }) => {
    const cell = new DocumentFragment();
    cell.append(
      createElement("div", {}, reason, " ", createElement("small", {}, source)),
      createText(message, "code", 80),
    );
    return [createTimeElement(time), cell];
  });
  renderTable("rejects", ["Time", "Reason and message"], rows, "Nothing has been rejected.");
}

function renderAlerts({ alerts, transitions }) {
  const createRow = (alert, time, state) => [createTimeElement(time), state, alert.message];
  const rows = [
    ...alerts.map((alert) => createRow(alert, alert.opened_at, createElement("b.error", {}, "open"))),
    ...transitions
      .filter((alert) => alert.state === "resolved")
      .map((alert) => createRow(alert, alert.time, "ended")),
  ];
  renderTable("alerts", ["Time", "State", "Alert"], rows, "No alert is open, and none has ended.");
}

function renderWorkers(state) {
  const rows = state.workers.map((worker) => [
    createElement("code", {}, worker.worker),
    worker.partitions.join(", ") || "none",
    formatInteger(worker.lag),
    formatInteger(worker.learned),
    createElement(worker.is_silent ? "span.error" : "span", {}, createTimeElement(worker.time)),
  ]);
  const headings = ["Worker", "Partitions", "Lag", "Learned", "Last report"];
  renderTable("workers", headings, rows, "No worker is running.");
}

export function renderTables(state) {
  renderHeadlineMetrics(state);
  renderPosteriors(state);
  renderRejects(state);
  renderWorkers(state);
  renderAlerts(state);

  const featureCounts = state.missing_and_unseen.map(([feature, ...counts]) => [
    createText(feature),
    ...counts.map(formatInteger),
  ]);
  renderTable(
    "missing-and-unseen",
    ["Feature", "Missing", "Unseen"],
    featureCounts,
    "No value was missing or new.",
  );

  getElement("late-card").hidden = !state.late_labels;
  const joinCounts = Object.entries(state.late_labels ?? {})
    .filter(([, count]) => count)
    .map(([outcome, count]) => [formatKey(outcome), formatInteger(count)]);
  renderTable("late", ["Outcome", "Count"], joinCounts, "No event has waited for a label.");
}
