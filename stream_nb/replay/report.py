"""The HTML report: one self-contained page that needs no network and no script."""

import json
from collections.abc import Mapping
from datetime import datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2

from stream_nb.replay import charts, findings, summary
from stream_nb.replay.trial import Trial
from stream_nb.serialization import write_atomically

MAX_TABLE_CLASSES, MAX_TOKENS_PER_CLASS, THRESHOLD_TABLE_ROWS = 100, 12, 10


def write_report(path: Path, trials: Mapping[str, Trial], primary: Trial) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("stream_nb.replay", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["name"] = findings.format_name
    page = environment.get_template("report.html").render(
        name=Path(primary.source.name).name,
        label=primary.source.settings.events.label,
        headline=summary.format_headline(primary),
        created=datetime.now().astimezone().isoformat(" ", "minutes"),
        version=version("stream-nb"),
        caveats=findings.list_caveats(primary),
        results=_collect_results(trials, primary) if primary.tally.predicted else None,
        notices=primary.source.notices + summary.list_diagnostics(primary),
        feature_kinds=summary.format_feature_kinds(primary.source),
        settings=_format_settings(primary),
    )
    write_atomically(path, page.encode(errors="replace"))


def _collect_results(trials: Mapping[str, Trial], primary: Trial) -> dict[str, Any]:
    return {
        "findings": findings.list_findings(trials, primary),
        "metric_table": summary.build_metric_table(trials),
        "positive_class": primary.tally.positive_class,
        "has_rare_class": primary.tally.has_rare_class,
        "precision_recall": charts.build_precision_recall_chart(trials),
        "learning_curve": charts.build_learning_curve(trials),
        "calibration": charts.build_calibration(trials),
        "tokens": _list_indicative_tokens(primary),
        "models": [
            _collect_details(trial) | {"suffix": f" ({name})" if len(trials) > 1 else ""}
            for name, trial in trials.items()
        ],
    }


def _collect_details(trial: Trial) -> dict[str, Any]:
    metrics, influence = trial.tally, list(trial.compute_feature_influence().items())
    return {
        "class_table": summary.build_class_table(trial, MAX_TABLE_CLASSES),
        "influence": influence[: charts.MAX_CHART_FEATURES],
        "feature_count": len(influence),
        "matrix": charts.build_confusion_matrix(metrics),
        "confusions": charts.list_confusions(metrics),
        "threshold_rows": charts.list_thresholds(metrics, THRESHOLD_TABLE_ROWS),
        "thresholds": charts.list_thresholds(metrics, charts.MAX_CURVE_POINTS),
    }


def _list_indicative_tokens(trial: Trial) -> dict[str, dict[str, list[tuple[str, float]]]]:
    """By feature, then by class in descending order of frequency."""
    names = list(trial.tally.compute_class_metrics())[:MAX_TABLE_CLASSES]
    tables = {}
    for feature, tokens in trial.learner.find_indicative_tokens(MAX_TOKENS_PER_CLASS).items():
        by_class = dict(zip(trial.learner.class_keys, tokens, strict=True))
        tables[str(feature)] = {name: by_class.get(name, []) for name in names}
    return tables


def _format_settings(trial: Trial) -> str:
    """As TOML. It omits [kafka] and the other sections that may hold secrets."""
    settings, lines = trial.source.settings, []
    events = settings.events.model_dump(exclude_defaults=True)
    if "label_wait" in events:
        events["label_wait"] = f"{settings.events.label_wait.total_seconds():.12g}s"
    sections = {
        "events": events,
        "model": trial.options,
        "decision": settings.decision.model_dump(exclude_defaults=True),
    }
    encoder = json.JSONEncoder(ensure_ascii=False, separators=(", ", " = "), default=str)
    for title, section in sections.items():
        entries = [
            f"{key} = {encoder.encode(value)}"
            for key, value in section.items()
            if value is not None
        ]
        lines += [f"[{title}]", *entries, ""] if entries else []
    return "\n".join(lines).strip()
