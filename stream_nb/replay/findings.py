"""Sentences that interpret a replay's metrics, for the terminal and the report."""

import math
from collections.abc import Mapping

from stream_nb.definitions.values import format_value
from stream_nb.replay.trial import Trial

MIN_COMPLETE_SHARE = 0.95  # With a smaller share of events labelled, the summary says so.
MAX_NAME_LENGTH = 256
TARGET_TOLERANCE = 0.05


def list_caveats(trial: Trial) -> list[str]:
    """Returns what must be read before the metrics, because it can make them misleading."""
    lines, metrics = [], trial.tally
    if trial.is_sorted_by_label:
        lines.append(
            f"The events are sorted by {format_value(trial.source.settings.events.label)}: the "
            f"label changes only {trial.label_change_count:,} times in {metrics.labelled:,} "
            "events. These figures say little about new events, and a model that follows recent "
            "labels looks far better than it is. Shuffle the rows, or order them by time."
        )
    estimates, share = metrics.estimate_metrics(), trial.labelled_share
    if share and share < MIN_COMPLETE_SHARE:
        bias = "" if estimates else ", and are biased if the labels are mostly of unsure events"
        lines.append(f"{share:.1%} of the events are labelled. The tables cover only those{bias}.")
        lines += [
            f"Estimated {name} over all events: {estimate.value:.1%} (95% interval "
            f"{estimate.low:.1%} to {estimate.high:.1%}, from {estimate.events:,} audited events)."
            for name, estimate in estimates.items()
        ]
    return lines


def list_findings(trials: Mapping[str, Trial], primary: Trial) -> list[str]:
    lines, metrics = [], primary.tally
    if metrics.has_rare_class and metrics.recall is not None:
        name = str(metrics.positive_class)
        row = metrics.confusion[name]
        model = next(f"{key} model" for key, trial in trials.items() if trial is primary)
        lines.append(
            f"{format_name(name)} is {metrics.positive_share:.2%} of the labels. The "
            f"{model} found {row[name]:,} of {row.total():,}, "
            f"with {metrics.false_positives:,} false alarms."
        )
    lines += describe_target(primary)
    if primary.source.settings.decision.marks_for_review and primary.scored_count:
        share = primary.review_count / primary.scored_count
        lines.append(f"Marked for review: {primary.review_count:,} events ({share:.1%}).")
    if metrics.unpredicted:
        lines.append(
            f"Scored before any label was learned, and so in no metric: {metrics.unpredicted:,}."
        )
    return lines + _describe_winner(trials, primary)


def describe_target(trial: Trial) -> list[str]:
    status, target = trial.policy.get_threshold_status(), trial.policy.settings.target_precision
    if status is None or target is None:
        return []
    setting, threshold = f"target_precision = {target}", format_threshold(status.threshold)
    if not status.is_reachable:
        return [
            f"{setting} cannot be reached: the best threshold, {threshold}, gives a precision of "
            f"{status.precision or 0:.1%} on the recent labels."
        ]
    precision = trial.tally.precision or 0
    outcome = "was not reached: it gave" if precision < target - TARGET_TOLERANCE else "gave"
    return [
        f"{setting} {outcome} a precision of {precision:.1%}. Its last threshold is {threshold}."
    ]


def _describe_winner(trials: Mapping[str, Trial], primary: Trial) -> list[str]:
    if len(trials) < 2 or not primary.tally.predicted:
        return []
    if primary.is_sorted_by_label:
        return ["The models cannot be compared on events that are sorted by label."]
    uses_ranking = primary.tally.has_rare_class and primary.tally.average_precision is not None
    metric, format_spec = ("average_precision", ".4f") if uses_ranking else ("accuracy", ".2%")
    scores = {name: getattr(trial.tally, metric) or 0.0 for name, trial in trials.items()}
    best, second, *_ = sorted(scores, key=lambda name: -scores[name])
    best_text, second_text = (format(scores[name], format_spec) for name in (best, second))
    title = metric.replace("_", " ")
    if best_text == second_text:
        return [f"Neither model wins: both have an {title} of {best_text}."]
    adaptive = str(trials[best].options["adaptive"]).lower()
    return [
        f"The {best} model wins, with an {title} of {best_text} against {second_text}. "
        f"To deploy it, set adaptive = {adaptive} under [model]."
    ]


def format_name(name: str) -> str:
    """Returns `name` itself, or quoted if it is empty, padded or not printable. A class's name is
    never shortened, since two may differ only at the end."""
    if len(name) > MAX_NAME_LENGTH:
        return format_value(name)
    return name if name and name.isprintable() and name == name.strip() else repr(name)


def format_threshold(threshold: float) -> str:
    """Keeps four significant digits of the distance to 0 or to 1, whichever is nearer."""
    if not 0.5 < threshold < 1:
        return f"{threshold:.4g}"
    return repr(round(threshold, 3 - math.floor(math.log10(1 - threshold))))
