"""One model in a replay, with its results."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from stream_nb.decisions import DecisionPolicy
from stream_nb.definitions.options import ModelOptions
from stream_nb.definitions.values import to_key
from stream_nb.errors import CLASS_LIMIT, StreamNBError, UsageError, find_nearest_name
from stream_nb.labels.delays import END_OF_STREAM, DelayJoin
from stream_nb.labels.transfer import export_events
from stream_nb.model import EventBatch
from stream_nb.monitoring.evaluator import PrequentialEvaluator
from stream_nb.monitoring.tally import Tally
from stream_nb.pipeline import Pipeline, PipelineResult
from stream_nb.replay.curve import LearningCurve
from stream_nb.replay.exclusion import Range, RangeExclusion
from stream_nb.replay.label_timing import LabelDelay, create_join, parse_label_delay
from stream_nb.sources.base import EventSource, SourceBatch
from stream_nb.sources.rejects import RejectionSummary, iter_rejections
from stream_nb.sources.seed import create_initial_model

if TYPE_CHECKING:
    from stream_nb.model.naive_bayes import NaiveBayes

MAX_POSTERIOR_BYTES = 16 * 2**20  # Per batch.
ODDS_SIDE_BINS = 8_192
MAX_MARGIN = 10.0  # In log odds. Clipping stops a few extreme events from dominating the mean.
# Sorted events have at most this many runs per class, as when several sorted files are joined.
MAX_SORTED_RUNS = 4


class Trial:
    """Evaluates one model prequentially: each event is scored before its label is learned.

    `tally` has the metrics and `model` the trained model. `overrides` replace options in [model].
    """

    def __init__(
        self,
        source: EventSource,
        overrides: Mapping[str, Any],
        label_delay: LabelDelay | str = 0,
        measure_influence: bool = False,
        exclude_ranges: str | Sequence[Range] = (),
    ) -> None:
        self.source, self.label_delay = source, parse_label_delay(label_delay)
        self.options = _apply_overrides(source.settings.model.get_option_values(), overrides)
        self.learner = create_initial_model(
            source.settings, source.seed, ModelOptions(**self.options)
        )
        self.seed_count = self.learner.learned
        self.exclusion = RangeExclusion(exclude_ranges, source)
        self.events = 0  # Including rejected events.
        self.rejects, self.label_rejects = RejectionSummary(), RejectionSummary()
        self.join_counts: Counter[str] = Counter()
        self.tally, self.curve = Tally(), LearningCurve()
        self.scored_count = self.review_count = self.label_change_count = 0
        self._last_label: str | None = None

        self.learner.change_classes(source.settings.events.get_class_changes())
        self.join = create_join(source, self.learner.schema, self.label_delay)
        if self.join and not isinstance(self.join, DelayJoin):
            if source.seed and source.learns:
                source.seed.restore_join(self.join, source.settings)
            self.join.excluded_times += self.exclusion.time_ranges
        self.policy = DecisionPolicy(source.settings.decision)
        self._pipeline = Pipeline(self.learner, self.join, policy=self.policy, learns=source.learns)
        self._evaluator = PrequentialEvaluator(
            self.learner.class_counts, self.policy.positive_label, ODDS_SIDE_BINS
        )
        self._measures_influence = measure_influence
        self._margin_sums = np.zeros(len(self.learner.schema.features))

    def get_max_batch_size(self, batch: SourceBatch | None = None) -> int:
        """Returns the batch size that keeps the per-class arrays within MAX_POSTERIOR_BYTES."""
        parts = (batch.events, batch.arrivals.labels) if batch else ()
        label_count = sum(len(events.labels.values) for events in parts if events)
        class_count = min(
            len(self.learner.class_keys) + label_count, self.learner.options.max_classes
        )
        stores_evidence = self.join and self.learner.options.adaptive
        bytes_per_class = 8 + (self.learner.term_count if stores_evidence else 0)
        return max(MAX_POSTERIOR_BYTES // (max(class_count, 1) * bytes_per_class), 1)

    def process_batch(self, batch: SourceBatch, explain: bool = False) -> PipelineResult:
        self._pipeline.explain = explain or self._measures_influence
        batch = self.exclusion.exclude_events(batch)
        result = self._pipeline.process(batch.events, batch.arrivals)
        rejects = list(iter_rejections(result.rejects, batch.origins))
        label_rejects = list(iter_rejections(result.label_rejects, batch.label_origins))
        for rejection in [*iter_rejections(result.refused_labels, batch.origins), *label_rejects]:
            if rejection.reason == CLASS_LIMIT:
                raise StreamNBError(f"{self.source.name}, {rejection}")
        self.events += len(batch.events) + len(batch.parse_rejects)
        self.rejects.add(batch.parse_rejects + rejects)
        self.label_rejects.add(label_rejects)
        if self._measures_influence and result.predictions.margins is not None:
            self._margin_sums += np.fmin(np.abs(result.predictions.margins), MAX_MARGIN).sum(axis=0)
        self._record_result(result)
        return result

    def finish(self) -> None:
        """A simulation ends with all its labels delivered. A topic's events go on waiting."""
        if isinstance(join := self.join, DelayJoin):
            join.drain_count = self.get_max_batch_size()
            while join.has_undelivered_labels:
                self._record_result(self._pipeline.advance_clock(None))
            self._record_result(self._pipeline.advance_clock(END_OF_STREAM))
            self.join_counts += Counter(unmatched_labels=join.too_late_count)
        while join and join.has_overdue_events:
            self._record_result(self._pipeline.advance_clock(None))
        self.exclusion.require_matches()
        label, classes = self.policy.positive_label, {*self.tally.support, *self.learner.class_keys}
        if label is not None and len(classes) > 1 and label not in classes:
            raise UsageError(
                f"no event has the label decision.positive_label = {label!r}; "
                f"did you mean {find_nearest_name(label, sorted(classes))!r}?"
            )

    @property
    def labelled_share(self) -> float | None:
        return self.tally.compute_labelled_share(self.scored_count)

    @property
    def is_sorted_by_label(self) -> bool:
        """Whether the label changes only a few times per class, and far less than if shuffled."""
        support, event_count = list(self.tally.support.values()), max(self.tally.labelled, 1)
        shuffled_count = event_count - sum(count**2 for count in support) / event_count
        max_count = min(MAX_SORTED_RUNS * len(support), shuffled_count / 10)
        return 0 < self.label_change_count < max_count and shuffled_count >= 20

    @cached_property
    def model(self) -> NaiveBayes:
        """For a topic it includes the end offsets, from which `run --from-model` resumes."""
        from stream_nb.model.naive_bayes import NaiveBayes  # It imports river, which is slow.

        join = None if isinstance(self.join, DelayJoin) else self.join
        offsets = self.source.get_source_offsets(join)
        # Otherwise it keeps the offsets and the waiting events of its seed.
        if self.source.learns and (join or offsets):
            self.learner.pending_events = export_events(join) if join else []
            self.learner.source = offsets.to_record() if offsets else self.learner.source
        return NaiveBayes.from_learner(self.learner)

    @property
    def pending_count(self) -> int:
        """The number of events that are still waiting for a late label."""
        return self.join.waiting_count if self.join else 0

    def get_overflow(self) -> dict[str, float]:
        """Returns, by feature, the weight not learned due to max_categories or max_vocabulary."""
        return {str(name): weight for name, weight in self.learner.get_overflow().items()}

    def compute_feature_influence(self) -> dict[str, float]:
        """Returns each feature's mean absolute margin over all events, largest first.

        A margin is a contribution to the log odds between the two most probable classes.
        Requires `measure_influence`.
        """
        means = (self._margin_sums / max(self.scored_count, 1)).tolist()
        named = zip(map(str, self.learner.schema.kinds), means, strict=True)
        return dict(sorted(named, key=lambda item: -item[1]))

    def _record_result(self, result: PipelineResult) -> None:
        evaluation = self._evaluator.evaluate(result)
        self.tally += evaluation.tally
        self.curve.add(evaluation.hits)
        self.join_counts += result.join_counts
        self.scored_count += len(result.predictions)
        assert result.predictions.needs_review is not None
        self.review_count += int(np.count_nonzero(result.predictions.needs_review))
        self._count_label_changes(result.training_batch)

    def _count_label_changes(self, batch: EventBatch) -> None:
        codes = batch.labels.codes[batch.labels.get_learnable_mask(batch.weights)]
        if len(codes):
            first, last = (to_key(batch.labels.values[code]) for code in codes[[0, -1]])
            self.label_change_count += int(np.count_nonzero(codes[1:] != codes[:-1]))
            self.label_change_count += self._last_label not in (None, first)
            self._last_label = last


def _apply_overrides(options: dict[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    for name in overrides.keys() - options.keys():
        raise UsageError(
            f"unknown option {name!r}; did you mean {find_nearest_name(name, options)!r}?"
        )
    return options | dict(overrides)
