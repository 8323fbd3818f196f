"""Validate, join, score and learn: the path that `run`, `replay`, `serve` and `crosscheck` use."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from stream_nb.decisions import DecisionPolicy
from stream_nb.errors import SKIPPED, BadEvent
from stream_nb.kernel.arrays import Ints
from stream_nb.labels.execution import PlanExecution
from stream_nb.labels.join import NO_ARRIVALS, Arrivals, LabelJoin
from stream_nb.model import (
    LEARN,
    NO_LABEL,
    SCORE,
    UNLEARN,
    EventBatch,
    Learner,
    Predictions,
    build_batch,
)
from stream_nb.records import NULL_LENGTH
from stream_nb.records.progress import is_in_ranges

MAX_EXPIRIES, MAX_EXPIRY_VALUES = 50_000, 16_000_000  # Per call, so that it stays short.


@dataclass(frozen=True)
class PipelineResult:
    rejects: dict[int, BadEvent]  # By row of the input.
    rows: Ints  # The accepted rows of the input.
    events: EventBatch  # The accepted events.
    predictions: Predictions  # One per accepted event.
    training_batch: EventBatch  # Its labelled rows count for the metrics, in this order.
    # What was emitted for `training_batch`. With a join, its `learned` is the number of labels that
    # had been evaluated at the time, as `evaluated_count` is before this batch.
    training_predictions: Predictions
    label_rejects: dict[int, BadEvent] = field(default_factory=dict)  # By row of the late labels.
    join_counts: Counter[str] = field(default_factory=Counter)
    # By row of the input: events that were scored without their label, which exceeds max_classes.
    refused_labels: dict[int, BadEvent] = field(default_factory=dict)
    # None if the model had learned the events before these when it scored them.
    evaluated_count: int | None = None


class ScoringResult(NamedTuple):
    rejects: dict[int, BadEvent]  # By row of the input. It includes the skipped events.
    events: EventBatch  # The accepted events.
    predictions: Predictions


class Pipeline:
    """Without a `join`, each event is learned immediately after it is scored.

    Unless it `learns`, labels only count for the metrics, and the model does not change.
    """

    def __init__(
        self,
        learner: Learner,
        join: LabelJoin | None = None,
        explain: bool = False,
        policy: DecisionPolicy | None = None,
        learns: bool = True,
    ) -> None:
        self._allowed_actions = SCORE | LEARN | UNLEARN if learns else SCORE
        self.policy = policy or DecisionPolicy()
        self.learner, self.join, self.explain = learner, join, explain

    def process(self, events: EventBatch, arrivals: Arrivals = NO_ARRIVALS) -> PipelineResult:
        learner = self.learner
        resolved = events.with_labels(learner.class_aliases.resolve_labels(events.labels))
        rejects, refused = learner.validate_batch(resolved, learn_later=self.join is not None)
        # The join resolves aliases itself, since a dropped label must still displace the default.
        events, rows = (events if self.join else resolved).remove_labels(refused).drop_rows(rejects)
        rejects = _drop_skipped(rejects)
        if self.join:
            result = self._join_and_learn(self.join, events, rows, arrivals)
        else:
            result = self._score_and_learn(events, rows)
        counts = result.join_counts + Counter(refused_labels=len(refused))
        return replace(result, rejects=rejects, join_counts=counts, refused_labels=refused)

    def score(self, events: EventBatch, has_default_label: bool = False) -> ScoringResult:
        """Validates, scores and decides as `process` does, and learns nothing."""
        rejects, _ = self.learner.validate_batch(events)
        if rejects:
            events, _ = events.drop_rows(rejects)
        predictions = self.learner.process_batch(events, SCORE, explain=self.explain)
        return ScoringResult(
            rejects, events, self._apply_policy(predictions, events, has_default_label)
        )

    def _apply_policy(
        self, predictions: Predictions, events: EventBatch, has_default_label: bool
    ) -> Predictions:
        if has_default_label:
            predictions = predictions.hide_single_class()
        return self.policy.decide(predictions, events.ids)

    def advance_clock(self, clock: int | None) -> PipelineResult:
        """Ends waits that are over by `clock`. Repeat it while the join has overdue events."""
        return self.process(build_batch(self.learner.schema, {}, 0, {}), Arrivals(clock=clock))

    def _score_and_learn(self, events: EventBatch, rows: Ints) -> PipelineResult:
        learned = self.learner.learned
        actions = (SCORE | LEARN) & self._allowed_actions
        predictions = self.learner.process_batch(events, actions, explain=self.explain)
        predictions = self.policy.decide(predictions, events.ids)
        self.policy.update_threshold(events, predictions, predictions, learned)
        return PipelineResult({}, rows, events, predictions, events, predictions)

    def _join_and_learn(
        self, join: LabelJoin, events: EventBatch, rows: Ints, arrivals: Arrivals
    ) -> PipelineResult:
        learner, evaluated_count = self.learner, join.evaluated_count
        label_rows, label_rejects = self._select_late_labels(join, arrivals.labels)
        width = learner.term_count * max(len(learner.class_keys), 1)
        max_expiries = min(MAX_EXPIRIES, MAX_EXPIRY_VALUES // width + 1)
        plan = join.plan_batch(events, arrivals.take(rows, label_rows), max_expiries)

        execution = PlanExecution(join, plan, events, learner)
        predictions = execution.run_steps(self.explain, self._allowed_actions)
        has_default = join.rules.default_label is not None
        predictions = self._apply_policy(predictions, events, has_default)
        emitted = replace(predictions, learned=execution.count_evaluations_before_scoring())
        training = execution.collect_evaluated(emitted)
        # This may change `predicted` in place, so it precedes the join's copy.
        self.policy.update_threshold(*training, emitted, evaluated_count)
        execution.store_events(emitted)
        return PipelineResult(
            {},
            rows,
            events,
            predictions,
            *training,
            label_rejects,
            plan.counts,
            {},
            None if has_default else evaluated_count,
        )

    def _select_late_labels(
        self, join: LabelJoin, labels: EventBatch | None
    ) -> tuple[Ints, dict[int, BadEvent]]:
        """Returns the rows that go to the join, and the errors of the invalid ones."""
        if not labels:
            return np.zeros(0, np.int64), {}
        assert labels.ids is not None
        is_invalid = (labels.labels.codes == NO_LABEL) | (labels.ids.lengths == NULL_LENGTH)
        error = BadEvent.from_summary("a late label needs both an id and a label", "bad_label")
        rejects = dict.fromkeys(np.flatnonzero(is_invalid).tolist(), error) | dict(labels.errors)
        is_invalid[list(rejects)] = True
        resolved = self.learner.class_aliases.resolve_labels(labels.labels)
        is_used = ~is_invalid
        if join.excluded_times:
            is_used &= ~is_in_ranges(labels.timestamps, join.excluded_times)
        rejects |= self.learner.validate_labels(resolved, is_used & (resolved.codes != NO_LABEL))
        is_used[list(rejects)] = False
        return np.flatnonzero(is_used), _drop_skipped(rejects)


def _drop_skipped(errors: dict[int, BadEvent]) -> dict[int, BadEvent]:
    return {row: error for row, error in errors.items() if error.reason != SKIPPED}
