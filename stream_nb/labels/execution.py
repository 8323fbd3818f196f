"""Turns a plan of the join into one batch for the model, and collects its results."""

from dataclasses import replace

import numpy as np

from stream_nb.kernel.arrays import Ints
from stream_nb.labels.classes import map_codes_to_indices
from stream_nb.labels.hashing import NO_CLASS
from stream_nb.labels.join import JoinPlan, LabelJoin
from stream_nb.labels.payloads import StoredEvents, restore_counter
from stream_nb.labels.table import sort_distinct
from stream_nb.model import (
    COUNT,
    NO_LABEL,
    SCORE,
    TRAIN,
    EventBatch,
    LabelColumn,
    Learner,
    Predictions,
    Steps,
)


class PlanExecution:
    """The model's batch is the stored events that the plan touches, and then the new events."""

    def __init__(
        self, join: LabelJoin, plan: JoinPlan, events: EventBatch, learner: Learner
    ) -> None:
        self._join, self._plan, self._events, self._learner = join, plan, events, learner
        stored_rows = sort_distinct(plan.rows[plan.rows < plan.first_row])
        self._stored = StoredEvents(join.layout, join.events.get_payloads(stored_rows))
        self._stored_count = len(stored_rows)
        self._table_rows = np.append(stored_rows, plan.first_row + np.arange(len(events)))

        rows = plan.rows + (len(stored_rows) - plan.first_row)
        is_stored = plan.rows < plan.first_row
        rows[is_stored] = np.searchsorted(stored_rows, plan.rows[is_stored])
        labels = self._drop_refused_labels(join.codes.decode_labels(plan.label_codes, learner))
        self._steps = Steps(rows, plan.actions, labels.codes)

        ticks = restore_counter(join.events.entries["tick"][self._table_rows], learner.tick)
        batch = EventBatch.concat([self._stored.to_batch(), events])
        unlabelled = LabelColumn(np.full(len(batch), NO_LABEL), labels.values)
        self._batch = replace(batch, labels=unlabelled, learned_at=ticks)
        self._evaluated_steps = np.flatnonzero(
            (plan.actions & TRAIN > 0) & labels.get_learnable_mask(batch.weights[rows])
        )

    def run_steps(self, explain: bool, allowed_actions: int) -> Predictions:
        """Returns the predictions for the new events."""
        learner, evidence = self._learner, None
        if learner.options.adaptive:
            indices = map_codes_to_indices(learner.class_keys, learner.class_aliases)
            evidence = self._stored.to_evidence(
                indices, len(learner.class_keys), learner.term_count
            )
        steps = self._steps._replace(actions=self._steps.actions & allowed_actions)
        predictions = learner.process_batch(self._batch, steps, explain=explain, evidence=evidence)
        self._join.events.entries["tick"][self._table_rows] = predictions.learned_at
        return predictions.take(slice(self._stored_count, None))

    def collect_evaluated(self, predictions: Predictions) -> tuple[EventBatch, Predictions]:
        """Returns the events whose labels count for the metrics, and what was emitted for them."""
        steps, learner = self._evaluated_steps, self._learner
        assert self._steps.labels is not None
        labels = LabelColumn(self._steps.labels[steps], self._batch.labels.values)
        indices = map_codes_to_indices(predictions.classes, learner.class_aliases)
        stored = self._stored.to_predictions(
            indices, predictions.classes, self._join.evaluated_count
        )
        rows = self._steps.rows[steps]
        emitted = Predictions.concat([stored, predictions]).take(rows)
        return self._batch.take(rows).with_labels(labels), emitted

    def count_evaluations_before_scoring(self) -> Ints:
        """Per new event: the number of labels that had been evaluated when it was scored."""
        scoring_steps = np.flatnonzero(self._steps.actions & SCORE)
        return self._join.evaluated_count + np.searchsorted(self._evaluated_steps, scoring_steps)

    def store_events(self, predictions: Predictions) -> None:
        self._join.evaluated_count += len(self._evaluated_steps)
        self._join.store_batch(self._plan, self._events, predictions)

    def _drop_refused_labels(self, labels: LabelColumn) -> LabelColumn:
        """A label that came before its event may exceed max_classes by now."""
        plan = self._plan
        is_counted = (plan.actions & COUNT > 0) & (labels.codes != NO_LABEL)
        if steps := list(self._learner.validate_labels(labels, is_counted)):
            plan.counts["refused_labels"] += len(steps)
            labels.codes[steps] = NO_LABEL
            self._join.events.entries["label"][plan.rows[steps]] = NO_CLASS
        return labels
