"""A model's statistics as prior, frequency and likelihood tables."""

from collections.abc import Iterator

import numpy as np
from rich.console import RenderableType

from stream_nb.definitions.kinds import get_limit_option
from stream_nb.definitions.options import LIMIT_NAMES, OPTION_NAMES
from stream_nb.definitions.values import to_key
from stream_nb.model import Counts, Moments
from stream_nb.model.naive_bayes import NaiveBayes
from stream_nb.terminal import build_table, escape_text

# Edges are shown with their feature, and a limit only when it is reached.
SHOWN_OPTIONS = [
    name for name in OPTION_NAMES if name not in ("edges", "interactions", *LIMIT_NAMES)
]


def iter_sections(model: NaiveBayes, top: int) -> Iterator[RenderableType]:
    """Yields lines and tables. Only the `top` most frequent categories and tokens are listed."""
    options = [
        f"{name} = {value}" for name in SHOWN_OPTIONS if (value := getattr(model, name)) is not None
    ]
    yield escape_text(f"{model.learned:,} events learned; {', '.join(options)}")
    if not model.classes:
        return
    if model.adaptive:
        suffix = " and interactions" * model.interactions
        yield escape_text(
            f"These are the statistics at half_life, before adaptive weighting{suffix}."
        )
    classes = [str(to_key(label)) for label in model.classes]
    yield _build_prior_table(model, classes)
    indicative_tokens = model.learner.find_indicative_tokens(top)
    for name, kind in model.kinds.items():
        summary = model.describe(name, top)
        if isinstance(summary, Moments):
            yield escape_text(f"{name} ({kind})")
            yield _build_moments_table(summary, classes)
            continue
        shown = len(summary.values)
        suffix = f", the commonest {shown:,} of {summary.distinct:,}" * (shown < summary.distinct)
        yield escape_text(f"{name} ({kind}{suffix})")
        if summary.overflow:
            limit = get_limit_option(kind)
            overflow = (
                f"{_format_count(summary.overflow)} occurrences of other values were left out"
            )
            yield escape_text(
                f"Overflow: {limit} = {getattr(model, limit):,} is reached; {overflow}."
            )
        yield _build_frequency_table(summary, classes)
        yield _build_likelihood_table(summary, classes)
        for label, tokens in zip(classes, indicative_tokens.get(name, ()), strict=False):
            if tokens:
                yield escape_text(f"Points to {label}: {', '.join(token for token, _ in tokens)}")


def _build_prior_table(model: NaiveBayes, classes: list[str]) -> RenderableType:
    counts = list(model.class_counts.values())
    shares = [1.0] * len(counts) if model.prior == "uniform" else counts
    if given_prior := model.learner.options.get_given_prior():
        shares = [given_prior.get(key, 0.0) for key in model.learner.class_keys]
    priors = [_format_fraction(share, sum(shares), share / sum(shares)) for share in shares]
    return build_table(
        ["Class", "Count", "Prior"], zip(classes, map(_format_count, counts), priors, strict=True)
    )


def _build_moments_table(moments: Moments, classes: list[str]) -> RenderableType:
    means = [*moments.mean, moments.overall_mean]
    deviations = np.sqrt([*moments.variance, moments.overall_variance])
    rows = [
        ["Count", *map(_format_count, [*moments.weight, moments.weight.sum()])],
        ["Mean", *map(_format_number, means)],
        ["Deviation", *map(_format_number, deviations)],
    ]
    return build_table(["", *classes, "All"], rows)


def _build_frequency_table(table: Counts, classes: list[str]) -> RenderableType:
    names = [*table.values, "Events" if table.totals_are_events else "Total"]
    rows = zip(names, [*table.counts, table.totals], strict=True)
    return build_table(
        ["Frequency", *classes, "All"],
        ([name, *map(_format_count, [*counts, counts.sum()])] for name, counts in rows),
    )


def _build_likelihood_table(table: Counts, classes: list[str]) -> RenderableType:
    if table.is_complement:
        classes = [f"not {name}" for name in classes]
    denominators = table.denominators
    rows = zip(table.values, table.numerators, table.likelihoods, strict=True)
    return build_table(
        ["Likelihood", *classes],
        (
            [name, *map(_format_fraction, numerators, denominators, probabilities, strict=False)]
            for name, numerators, probabilities in rows
        ),
    )


def _format_fraction(numerator: float, denominator: float, probability: float) -> str:
    """Formats a probability, with its fraction if both terms are small integers."""
    shows_fraction = 0 < denominator < 1000 and numerator % 1 == denominator % 1 == 0
    decimal = (
        f"{probability:.3f}" if probability >= 0.01 or probability == 0 else f"{probability:.2e}"
    )
    return f"{numerator:.0f}/{denominator:.0f} = {decimal}" if shows_fraction else decimal


def _format_count(count: float) -> str:
    return f"{count:,.0f}" if count % 1 == 0 or count >= 1000 else f"{count:.4g}"


def _format_number(value: float) -> str:
    return "-" if np.isnan(value) else f"{value:.6g}"
