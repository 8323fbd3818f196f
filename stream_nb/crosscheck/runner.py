"""Cross-checks the events of a file or a topic."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from stream_nb.crosscheck.checker import CrossChecker
from stream_nb.crosscheck.results import CrosscheckResult
from stream_nb.definitions.options import ModelOptions
from stream_nb.errors import BadEvent
from stream_nb.model import MISSING, NO_LABEL, SINGLE, EventBatch, FeatureSchema, Learner
from stream_nb.pipeline import Pipeline
from stream_nb.sources.base import EventSource, SourceBatch


def check_source(source: EventSource, limit: int | None = None) -> CrosscheckResult:
    settings = source.settings
    checker = CrossChecker(settings.features, settings.model.get_option_values())
    # The pipeline rejects invalid events and joins late labels, as it does for `replay`.
    learner = Learner(ModelOptions(max_classes=settings.model.max_classes), settings.features)
    pipeline = Pipeline(learner, source.create_join(learner.schema))
    for batch in _limit_events(source.iter_batches(learner.schema), limit):
        result = pipeline.process(batch.events, batch.arrivals)
        for error in [
            *result.refused_labels.values(),
            *result.rejects.values(),
            *(BadEvent(str(rejection)) for rejection in batch.parse_rejects),
        ]:
            checker.record_rejection(error)
        for x, y in iter_events(result.training_batch, learner.schema):
            checker.check_event(x, y)
    notices = checker.result.not_checked
    if settings.events.weight:
        notices.append("weights, which river lacks; both sides counted each event once")
    if pipeline.join:
        notices.append("events without a label; the others were scored when their label came")
    return checker.finish()


def _limit_events(batches: Iterator[SourceBatch], limit: int | None) -> Iterator[SourceBatch]:
    for batch in batches:
        if limit is None:
            yield batch
        elif len(batch.events) < limit:
            limit -= len(batch.events)
            yield batch
        else:
            head = next(batch.split(limit))
            last_origin = tuple(int(column[-1]) for column in head.origins.values())
            parse_rejects = [
                rejection
                for rejection in head.parse_rejects
                if rejection.get_sort_key() < last_origin
            ]
            yield replace(head, parse_rejects=parse_rejects)
            return


def iter_events(batch: EventBatch, schema: FeatureSchema) -> Iterator[tuple[dict[Any, Any], Any]]:
    """Yields each row's (x, y). Text is not tokenized, so that each side uses its own tokenizer."""
    strings = iter(batch.text.tobytes().decode(errors="replace").split("\0"))
    counts = iter(batch.counts.tolist())
    for numbers, sizes, code in zip(batch.numbers, batch.sizes, batch.labels.codes, strict=True):
        numeric = zip(schema.numeric, numbers.tolist(), strict=True)
        x = {feature.name: number for feature, number in numeric if not math.isnan(number)}
        for feature, size in zip(schema.symbolic, sizes.tolist(), strict=True):
            if size == SINGLE:
                x[feature.name] = next(strings)
            elif size != MISSING:
                x[feature.name] = bag = Counter[str]()
                for token in islice(strings, size):
                    bag[token] += next(counts)
        yield x, None if code == NO_LABEL else batch.labels.values[code]
