"""Summarizes a model, and its prediction for the calculator's event, as JSON for the page."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_nb.definitions.kinds import TIME_KIND
from stream_nb.model import Moments
from stream_nb.model.naive_bayes import NaiveBayes

MAX_CLASSES = 50
MAX_FEATURES = 12
MAX_VALUES = 50


def summarize_model(model: NaiveBayes, search: str = "", first_index: int = 0) -> dict[str, Any]:
    """The most frequent classes, and a page of the features whose names contain `search`."""
    counts, labels = np.array(list(model.class_counts.values())), model.classes
    class_indices = np.argsort(-counts, kind="stable")[:MAX_CLASSES]
    schema = model.learner.schema
    text = search.strip().casefold()
    matches = [feature for feature in schema.features if text in str(feature.name).casefold()]
    matches.sort(key=lambda feature: str(feature.name).strip().casefold() != text)
    return {
        "learned": model.learned,
        "class_count": len(labels),
        "classes": [
            {"name": labels[index], "share": model.p_class(labels[index])}
            for index in class_indices
        ],
        "feature_count": len(schema.features),
        "match_count": len(matches),
        "page_size": MAX_FEATURES,
        "features": [
            {"name": feature.name, "kind": feature.kind, "value_type": feature.value_type}
            | _summarize_feature(model, feature.name, class_indices)
            for feature in (matches[first_index:][:MAX_FEATURES] if labels else [])
        ],
    }


def _summarize_feature(
    model: NaiveBayes, feature: Any, class_indices: NDArray[np.intp]
) -> dict[str, Any]:
    summary = model.describe(feature, MAX_VALUES)
    if isinstance(summary, Moments):
        mean, half_width = float(summary.overall_mean), 3 * math.sqrt(summary.overall_variance)
        return {
            "has_values": (summary.weight[class_indices] > 0).tolist(),
            "means": summary.mean[class_indices].tolist(),
            "deviations": np.sqrt(summary.variance[class_indices]).tolist(),
            "range": [mean - half_width, mean + half_width],
        }
    rows, edges = np.argsort(-summary.counts.sum(axis=1), kind="stable"), None
    if summary.edges is not None or model.kinds[feature] == TIME_KIND:
        rows = np.arange(len(summary.values))
        edges = None if summary.edges is None else summary.edges.tolist()
    return {
        "has_values": (summary.counts.any() & (summary.totals[class_indices] > 0)).tolist(),
        "values": [summary.values[row] for row in rows],
        "likelihoods": summary.likelihoods[np.ix_(rows, class_indices)].T.tolist(),
        "distinct": summary.distinct,
        "overflow": summary.overflow,
        "edges": edges,
    }


def explain_prediction(model: NaiveBayes, event: dict[str, Any]) -> dict[str, Any]:
    """The posterior, and how each given feature shifts the odds between the top two classes."""
    posterior, terms = model.predict_proba_one(event), model.explain_one(event)
    ranked = sorted(posterior, key=posterior.__getitem__, reverse=True)
    # In the model's order, so that the two keep their columns when their ranks swap.
    top_classes = [label for label in posterior if label in ranked[:2]]
    evidence = []
    if len(top_classes) == 2:
        left, right = (terms[label] for label in top_classes)
        evidence = [_compare_terms(None, left["prior"], right["prior"])] + [
            _compare_terms(name, term, right["features"][name])
            for name, term in left["features"].items()
            if name in event
        ]
        if "interactions" in left and event:
            sums = [sum(side["interactions"].values()) for side in (left, right)]
            evidence.append(_compare_terms(None, *sums) | {"title": "of which interactions"})
    return {
        "posterior": [(label, posterior[label]) for label in ranked[:MAX_CLASSES]],
        "class_count": len(ranked),
        "top_classes": top_classes,
        "evidence": evidence,
        "notes": list(_describe_unseen_values(model, event)),
    }


def _describe_unseen_values(model: NaiveBayes, event: dict[str, Any]) -> Iterator[str]:
    learner = model.learner
    unseen_before = learner.unseen_counts
    model.predict_proba_one(event)
    for feature, is_unseen in zip(
        learner.schema.features, learner.unseen_counts > unseen_before, strict=True
    ):
        if is_unseen and feature.value_type == "category":
            yield f"{feature.name}: the model has never seen this value, so it is no evidence."
        elif is_unseen:
            yield f"{feature.name}: a word that the model has never seen is no evidence."


def _compare_terms(feature: Any, left: float, right: float) -> dict[str, Any]:
    """JSON has no infinity, so `log_odds` arrives as null when a feature excludes a class."""
    log_odds = 0.0 if left == right else abs(left - right)
    return {"feature": feature, "favoured_index": int(right > left), "log_odds": log_odds}
