"""A pipeline with a join, fed with messages and no broker."""

import random
from collections import Counter
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from stream_nb import NaiveBayes
from stream_nb.codecs.json.decoder import JsonDecoder
from stream_nb.codecs.json.values import encode_json_column
from stream_nb.labels.join import Arrivals, JoinRules, LabelJoin
from stream_nb.model import FeatureSchema
from stream_nb.pipeline import Pipeline
from stream_nb.settings import EventSettings
from tests.support.workers import MIXED_FEATURES


class JoinFixture:
    """`create_join` takes the model's schema. A message without the feature "a" is a label."""

    def __init__(
        self, create_join=None, features=MIXED_FEATURES, adaptive=False, rule_overrides=(), **fields
    ):
        fields = EventSettings(label="y", id="id", **fields)
        self.model = NaiveBayes(features, adaptive=adaptive)
        schema, rules = (
            self.model.learner.schema,
            JoinRules.from_settings(fields)._replace(**dict(rule_overrides)),
        )
        self.join = create_join(schema) if create_join else LabelJoin(rules, schema, False)
        self._pipeline = Pipeline(self.model.learner, self.join)
        self._decoders = JsonDecoder(fields, schema), JsonDecoder(fields, FeatureSchema({}))
        self._time = 0
        self.emitted, self.evaluated, self.counts = [], [], Counter()

    def process_messages(self, *messages):
        self.process_arrivals(list(enumerate(messages, self._time)))
        self._time += len(messages)

    def process_arrivals(self, arrivals, **options):
        """Each arrival is (timestamp, message)."""
        is_event = np.array(["a" in message for _, message in arrivals], bool)
        times, batches = np.array([time for time, _ in arrivals], np.int64), []
        for mask, decoder in zip((is_event, ~is_event), self._decoders, strict=True):
            messages = encode_json_column([arrivals[row][1] for row in np.flatnonzero(mask)])
            batches.append(replace(decoder.decode(messages), timestamps=times[mask]))
        positions = np.cumsum(is_event)[~is_event]
        self._record_result(
            self._pipeline.process(batches[0], Arrivals(batches[1], positions, **options))
        )

    def advance_clock(self, clock):
        self._record_result(self._pipeline.advance_clock(clock))

    def _record_result(self, result):
        self.emitted += list_posteriors(result.predictions)
        self.evaluated += list_posteriors(result.training_predictions)
        self.counts += result.join_counts
        del self.counts["matched_labels"]


def split_at_random(items, cut_count, seed):
    cuts = sorted(random.Random(seed).sample(range(len(items)), cut_count))
    return [items[start:end] for start, end in pairwise([0, *cuts, None])]


def list_posteriors(predictions):
    rows = [zip(predictions.classes, row, strict=True) for row in predictions.posteriors.tolist()]
    return [{name: probability for name, probability in row if probability > 0} for row in rows]


def assert_posteriors_equal(actual, expected, tolerance=1e-9):
    assert len(actual) == len(expected)
    for actual_row, expected_row in zip(actual, expected, strict=True):
        assert actual_row == pytest.approx(
            {name: p for name, p in expected_row.items() if p > 0}, abs=tolerance
        )
