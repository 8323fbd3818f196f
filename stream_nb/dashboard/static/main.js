import { refreshPrediction, clearFields, renderFields } from "./calculator.js";
import { renderCharts } from "./charts.js";
import { renderConfusion } from "./confusion.js";
import { renderModel } from "./model.js";
import { createElement, fetchJson, getClassColour, getElement, setContent } from "./dom.js";
import { formatInteger } from "./format.js";
import { renderTables } from "./tables.js";

const STATE_INTERVAL_MS = 1000;
const MODEL_INTERVAL_MS = 3000;
let firstFeatureIndex = 0;

const SERVER_UNREACHABLE = {
  level: "bad",
  title: "The dashboard's server does not answer",
  detail: "What is shown is out of date. Check that it is still running. This page is retrying.",
};

function renderVerdict([first, ...others]) {
  getElement("verdict").className = `verdict ${first.level}`;
  const createParagraph = ({ title, detail }) =>
    createElement("p", {}, createElement("b", {}, `${title}. `), detail);
  setContent(
    "verdict",
    createElement("h2", {}, first.title),
    createElement("p", {}, first.detail),
    ...others.map(createParagraph),
  );
  document.title = `${first.title} · stream-nb`;
}

async function refreshState() {
  const state = await fetchJson("api/state").catch(() => null);
  renderVerdict(state?.diagnostics ?? [SERVER_UNREACHABLE]);
  document.body.classList.toggle("stale", !state?.is_live);
  if (!state || document.hidden) return;
  setContent("group", state.group);
  setContent("topics", state.topics.join(" → "));
  getElement("live").hidden = getElement("details").hidden = !state.has_data;
  if (!state.has_data) return;
  // The most frequent classes are assigned colours first, so that theirs are distinct.
  state.confusion.classes_by_support.forEach((name) => getClassColour(name));
  renderTables(state);
  renderConfusion(state);
  renderCharts(state);
}

const getModelQuery = () =>
  String(new URLSearchParams({ search: getElement("search").value, first: firstFeatureIndex }));

function renderFeatureSearch({ features, feature_count, match_count, page_size }) {
  const end = firstFeatureIndex + features.length;
  getElement("feature-search").hidden = feature_count <= page_size;
  const range = match_count ? `${firstFeatureIndex + 1}–${end} of ` : "";
  const noun = match_count === feature_count ? "features" : "matching features";
  setContent("feature-range", `${range}${formatInteger(match_count)} ${noun}`);
  getElement("more-features").hidden = match_count <= page_size;
  getElement("more-features").onclick = () => showFeatures(end < match_count ? end : 0);
}

function showFeatures(firstIndex) {
  firstFeatureIndex = firstIndex;
  refreshModel();
}

async function refreshModel() {
  if (document.hidden) return;
  const query = getModelQuery();
  const model = await fetchJson(`api/model?${query}`).catch(() => null);
  if (model?.classes.length && query === getModelQuery()) {
    getElement("model").hidden = false;
    renderFeatureSearch(model);
    renderModel(model);
    renderFields(model.features);
  }
  if (!getElement("model").hidden) await refreshPrediction();
}

async function pollForever(refresh, intervalMs) {
  await refresh().catch(reportError);
  setTimeout(pollForever, intervalMs, refresh, intervalMs);
}

getElement("search").oninput = () => showFeatures(0);
getElement("clear").onclick = clearFields;
pollForever(refreshState, STATE_INTERVAL_MS);
pollForever(refreshModel, MODEL_INTERVAL_MS);
