"""The results of a replay, as JSON and as text."""

from collections.abc import Mapping
from typing import Any

from stream_nb.definitions.kinds import get_limit_option
from stream_nb.definitions.values import format_list, format_value
from stream_nb.labels.delays import CountDelayJoin
from stream_nb.replay.findings import format_name, list_caveats, list_findings
from stream_nb.replay.label_timing import describe_label_timing
from stream_nb.replay.trial import Trial
from stream_nb.sources.base import EventSource
from stream_nb.sources.files.inference import MAX_LEVELS

MAX_LISTED = 20
MIN_ID_LIKE_CLASSES = 20  # With fewer classes, one class per event may only mean a tiny file.
METRIC_FORMATS = {
    "accuracy": ("Accuracy", ".2%"),
    "balanced_accuracy": ("Balanced accuracy", ".2%"),
    "log_loss": ("Log loss", ".4f"),
    "brier": ("Brier score", ".4f"),
    "roc_auc": ("ROC AUC", ".4f"),
    "average_precision": ("Average precision", ".4f"),
}
RARE_CLASS_METRIC_FORMATS = {
    "precision": ("Precision", ".2%"),
    "recall": ("Recall", ".2%"),
    "average_precision": METRIC_FORMATS["average_precision"],
} | METRIC_FORMATS

type TextTable = list[list[str]]  # The first row is the header.


def serialize_trial(trial: Trial) -> dict[str, Any]:
    metrics, source = trial.tally, trial.source
    record = {
        "events": trial.events,
        "labelled": metrics.labelled,
        "rejected": len(trial.rejects),
        "unpredicted": metrics.unpredicted,
        "accuracy": metrics.accuracy,
        "balanced_accuracy": metrics.balanced_accuracy,
        "log_loss": _round_mean(metrics.log_loss),
        "brier": _round_mean(metrics.brier),
        "roc_auc": metrics.roc_auc,
        "average_precision": metrics.average_precision,
        "positive_label": metrics.positive_class,
        "precision": metrics.precision,
        "recall": metrics.recall,
        "labelled_share": trial.labelled_share,
        "sorted_by_label": trial.is_sorted_by_label,
        "baselines": {
            "majority_accuracy": metrics.majority_accuracy,
            "repeat_accuracy": metrics.repeat_accuracy,
            "prior_log_loss": _round_mean(metrics.prior_log_loss),
        },
        "classes": {
            name: values._asdict() for name, values in metrics.compute_class_metrics().items()
        },
        "features": source.settings.features,
        "reject_reasons": dict(trial.rejects.reasons),
        "first_rejects": [
            {**rejection.origin, "reason": rejection.reason, "message": rejection.message}
            for rejection in trial.rejects.first
        ],
        "overflow": trial.get_overflow(),
    }
    if source.settings.decision.marks_for_review:
        record["needs_review"] = trial.review_count
    if estimates := metrics.estimate_metrics():
        record["estimates"] = {name: estimate._asdict() for name, estimate in estimates.items()}
    if status := trial.policy.get_threshold_status():
        record["target"] = status._asdict()
    if source.get_source_offsets():
        record |= {name: source.skipped_counts[name] for name in ("tombstones", "lost")}
    if skipped_count := source.skipped_counts["skipped"]:
        record["skipped"] = skipped_count
    if trial.exclusion:
        record["excluded"] = {
            "events": trial.exclusion.event_count,
            "labels": trial.exclusion.label_count,
        }
    if trial.join and not isinstance(trial.join, CountDelayJoin):
        counts = {"waiting": trial.pending_count, "rejected": len(trial.label_rejects)}
        record["late_labels"] = counts | trial.join_counts
    return record


def format_feature_kinds(source: EventSource) -> list[str]:
    """Returns one line per feature kind, listing its features."""
    by_kind: dict[str, list[str]] = {}
    for name, kind in source.settings.features.items():
        by_kind.setdefault(kind, []).append(format_name(name))
    return [f"{kind}: {format_list(names, MAX_LISTED)}" for kind, names in by_kind.items()]


def format_headline(trial: Trial) -> str:
    timing = describe_label_timing(trial.label_delay, trial.source.label_time)
    delay = timing and f"; {timing}"
    counts = f"{trial.tally.labelled:,} labelled, {len(trial.rejects):,} rejected"
    return f"{trial.events:,} events: {counts}{delay}"


def build_metric_table(trials: Mapping[str, Trial]) -> TextTable:
    trial_metrics = [trial.tally for trial in trials.values()]
    baselines = {
        "accuracy": [trial_metrics[0].majority_accuracy, trial_metrics[0].repeat_accuracy],
        "log_loss": [trial_metrics[0].prior_log_loss, None],
        "average_precision": [trial_metrics[0].positive_share, None],
    }
    formats = RARE_CLASS_METRIC_FORMATS if trial_metrics[0].has_rare_class else METRIC_FORMATS
    table = [["", *trials, "majority class", "last label"]]
    for name, (title, format_spec) in formats.items():
        values = [getattr(metrics, name) for metrics in trial_metrics]
        if name == "precision" or any(value is not None for value in values):
            values += baselines.get(name, [None, None])
            cells = [_format_number(value, format_spec) for value in values]
            table.append([title, *(cell or "n/a" for cell in cells[:-2]), *cells[-2:]])
    return table


def build_class_table(trial: Trial, max_rows: int = MAX_LISTED) -> TextTable:
    class_metrics = list(trial.tally.compute_class_metrics().items())
    table = [["Class", "events", "precision", "recall"]]
    for name, metrics in class_metrics[:max_rows]:
        percentages = [
            _format_number(fraction, ".2%") for fraction in (metrics.precision, metrics.recall)
        ]
        table.append([format_name(name), f"{metrics.support:,}", *percentages])
    if omitted := class_metrics[max_rows:]:
        table.append(
            [
                f"({len(omitted):,} more)",
                f"{sum(metrics.support for _, metrics in omitted):,}",
                "",
                "",
            ]
        )
    return table


def list_diagnostics(trial: Trial) -> list[str]:
    """Returns lines that report what was not learned, and likely mistakes in the settings."""
    lines = trial.rejects.format_lines("Rejected") + trial.label_rejects.format_lines(
        "Rejected late labels"
    )
    learned_count, exclusion = trial.learner.learned - trial.seed_count, trial.exclusion
    if exclusion:
        late_labels = f" and {exclusion.label_count:,} late labels" * bool(exclusion.label_count)
        lines.append(f"Excluded from learning: {exclusion.event_count:,} events{late_labels}.")
    if not trial.source.learns:
        lines.append(f"The model of {trial.seed_count:,} events only scored, and learned nothing.")
    elif trial.events > exclusion.event_count and not (trial.tally.labelled or learned_count):
        label = format_value(trial.source.settings.events.label)
        lines.append(f"No event had a label in {label}, so nothing was learned.")
    elif (
        only_scored := trial.events
        - len(trial.rejects)
        - exclusion.event_count
        - max(trial.tally.labelled + trial.pending_count, learned_count)
    ) > 0:
        lines.append(f"Scored but not learned (no label, or weight 0): {only_scored:,}.")
    for name, weight in trial.get_overflow().items():
        limit = get_limit_option(trial.source.settings.features[name])
        lines.append(
            f"{format_value(name)} reached model.{limit} = {trial.options[limit]:,}; "
            f"{weight:,.0f} occurrences of rare values were left out."
        )
    lines += _check_label_cardinality(trial) + _check_inferred_categoricals(trial)
    counts = trial.join_counts + trial.source.skipped_counts
    del counts["matched_labels"]
    if counts:
        listed = (f"{count:,} {name.replace('_', ' ')}" for name, count in sorted(counts.items()))
        lines.append(f"Other counts: {', '.join(listed)}.")
    if trial.pending_count:
        hint = "; --save keeps them" * trial.source.learns
        lines.append(f"{trial.pending_count:,} events still wait for a label{hint}.")
    return lines


def _check_label_cardinality(trial: Trial) -> list[str]:
    classes, labelled = len(trial.tally.compute_class_metrics()), trial.tally.labelled
    if classes < MIN_ID_LIKE_CLASSES or 2 * classes <= labelled:
        return []
    return [
        f"{format_value(trial.source.settings.events.label)} has {classes:,} values in "
        f"{labelled:,} events, so it looks like an id or a quantity. "
        "The label should be a class that repeats."
    ]


def _check_inferred_categoricals(trial: Trial) -> list[str]:
    inference, features = trial.source.inference, trial.source.settings.features
    levels = [name for name in inference.levels if name in features] if inference else []
    return [
        f"{format_value(name)} looked categorical in the first rows, but has {count:,} values; "
        "if it is a quantity, make it gaussian in the settings that `init` prints."
        for name in levels
        if (count := trial.learner.describe(name, 1).distinct) > 3 * MAX_LEVELS
    ]


def format_summary(trials: Mapping[str, Trial], primary: Trial) -> str:
    """Shows the metrics and classes of all `trials`, and the diagnostics of `primary`."""
    parts = ["\n".join(list_caveats(primary)), format_headline(primary)]
    if primary.tally.labelled:
        if primary.tally.predicted:
            parts.append(_format_table(build_metric_table(trials)))
        parts.append("\n".join(list_findings(trials, primary)))
        for name, trial in trials.items():
            table = build_class_table(trial)
            table[0][0] += f" ({name})" if len(trials) > 1 else ""
            parts.append(_format_table(table))
    parts.append("\n".join(list_diagnostics(primary)))
    return "\n\n".join(filter(None, parts))


def _round_mean(mean: float | None) -> float | None:
    """Rounds off the digits that depend on batch boundaries, so that two replays are equal."""
    return mean and round(mean, 11)


def _format_number(value: float | None, format_spec: str) -> str:
    return "" if value is None else format(value, format_spec)


def _format_table(table: TextTable) -> str:
    name_width, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
    lines = (
        [name.ljust(name_width), *map(str.rjust, cells, widths, strict=False)]
        for name, *cells in table
    )
    return "\n".join("   ".join(cells).rstrip() for cells in lines)
