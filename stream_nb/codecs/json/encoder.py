"""Encodes predictions as JSON messages."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_nb.codecs.json.numbers import MAX_NUMBER_BYTES
from stream_nb.codecs.json.values import ENCODER, join_members
from stream_nb.codecs.json.writer import (
    FIXED_FRAGMENTS,
    NULL_FRAGMENT,
    RESPONSE_FRAGMENTS,
    OutputColumns,
    write_outputs,
)
from stream_nb.definitions.values import to_key
from stream_nb.kernel.arrays import Floats2, Ints, Ints2
from stream_nb.model import NO_LABEL, EventBatch, Predictions, decode_token_margins
from stream_nb.records import BinaryColumn
from stream_nb.settings import OutputSettings


class OutputEncoder:
    """`origin_names` are the fields that locate an input, such as its partition and offset."""

    def __init__(
        self,
        origin_names: Sequence[str],
        features: Sequence[Any],
        explain: int = 0,
        output: OutputSettings | None = None,
        model_name: str | None = None,
        has_id_and_label: bool = True,
    ) -> None:
        self._has_id_and_label = has_id_and_label
        self._explain, self._output = explain, output or OutputSettings()
        self._model_member = b',"model":%b' % ENCODER.encode(model_name) if model_name else b""
        keys = [b",%b:" % ENCODER.encode(name) for name in ("learned", *origin_names)]
        self._first_feature_name = len(FIXED_FRAGMENTS) + len(keys)
        self._feature_names = list(map(str, features)) if explain else []
        fixed_fragments = FIXED_FRAGMENTS if has_id_and_label else RESPONSE_FRAGMENTS
        self._fragments = [*fixed_fragments, *keys, *map(ENCODER.encode, self._feature_names)]

    def encode(self, events: EventBatch, predictions: Predictions, *origins: Ints) -> BinaryColumn:
        """One message per event. The column's `data` is the messages as JSON Lines."""
        codes, labels = events.labels
        names = [*predictions.classes, *map(to_key, labels)]
        explanation_names, margins, token_names = self._select_explanations(
            events, predictions, len(self._fragments) + len(names)
        )
        fragments = BinaryColumn.from_list(
            [*self._fragments, *map(_encode_name, names), *map(ENCODER.encode, token_names)]
        )
        first_class_name = len(self._fragments)
        first_label_name = first_class_name + len(predictions.classes)
        ids = events.ids
        if ids is None or not self._has_id_and_label:
            ids = BinaryColumn.create_nulls(len(events))
        needs_review = predictions.needs_review
        trailers, class_count = self._encode_trailers(events), len(predictions.classes)
        top_k = min(self._output.top_k or class_count, class_count)
        columns = OutputColumns(
            fragments.data,
            fragments.spans,
            self._has_id_and_label,
            ids.data,
            ids.spans,
            first_class_name,
            np.ascontiguousarray(predictions.posteriors),
            top_k,
            predictions.known,
            predictions.get_predicted_indices(),
            np.zeros(len(events), bool) if needs_review is None else needs_review,
            np.where(codes == NO_LABEL, NULL_FRAGMENT, first_label_name + codes),
            np.array([predictions.learned, *origins], np.int64),
            explanation_names,
            margins,
            trailers.data,
            trailers.spans,
        )
        lengths = fragments.lengths
        name_bytes = (
            lengths[: self._first_feature_name].sum()
            + 2 * np.sort(lengths[first_class_name:first_label_name])[-top_k:].sum()
        )
        number_count = top_k + len(origins) + margins.shape[1] + 1
        row_bytes = name_bytes + (MAX_NUMBER_BYTES + 2) * number_count
        variable_bytes = sum(
            int(np.maximum(column, 0).sum())
            for column in (
                ids.lengths,
                trailers.lengths,
                lengths[columns.label_names],
                lengths[columns.explanation_names],
            )
        )
        text = np.empty(len(events) * row_bytes + variable_bytes, np.uint8)
        spans = np.empty((len(events), 2), np.int64)
        return BinaryColumn(text[: write_outputs(columns, text, spans)], spans)

    def _encode_trailers(self, events: EventBatch) -> BinaryColumn:
        if not (self._output.copy_fields and events.copied_fields):
            return BinaryColumn.repeat(self._model_member, len(events))
        members = join_members(
            dict(zip(self._output.copy_fields, events.copied_fields, strict=True))
        )
        opening = BinaryColumn.repeat(self._model_member + b',"fields":{', len(events))
        return BinaryColumn.concat_by_row(
            [opening, members, BinaryColumn.repeat(b"}", len(events))]
        )

    def _select_explanations(
        self, events: EventBatch, predictions: Predictions, first_token_name: int
    ) -> tuple[Ints2, Floats2, list[str]]:
        """The fragments of the strongest features' and tokens' names, their margins, and the names
        of the tokens, whose fragments must start at `first_token_name`."""
        if not self._explain:
            return np.empty((len(predictions), 0), np.int64), np.empty((len(predictions), 0)), []
        assert predictions.margins is not None
        margins = np.nan_to_num(predictions.margins, posinf=np.inf, neginf=-np.inf)
        strongest = np.argsort(-np.abs(margins), axis=1, kind="stable")[:, : self._explain]
        names = strongest + self._first_feature_name
        margins, token_names = np.take_along_axis(margins, strongest, axis=1), []
        if predictions.token_margins is not None:
            token_margins, tokens = decode_token_margins(events, predictions.token_margins)
            token_names = [f"{self._feature_names[feature]}: {token}" for feature, token in tokens]
            indices = np.full(token_margins.shape, NULL_FRAGMENT)
            indices[token_margins != 0] = first_token_name + np.arange(len(tokens))
            names, margins = np.hstack([names, indices]), np.hstack([margins, token_margins])
        margins[_is_runner_up_predicted(predictions)] *= -1
        return names, np.nan_to_num(margins, posinf=1e308, neginf=-1e308), token_names


def _is_runner_up_predicted(predictions: Predictions) -> NDArray[np.bool_]:
    """A threshold may select the second class, and margins are in favour of the first."""
    posteriors, indices = predictions.posteriors, predictions.get_predicted_indices()[:, None]
    if not predictions.classes:
        return np.zeros(len(predictions), bool)
    return (posteriors > np.take_along_axis(posteriors, indices, axis=1)).sum(axis=1) == 1


def _encode_name(name: str | None) -> bytes:
    """The label of a rejected or weightless row may have half a surrogate pair."""
    return ENCODER.encode(str(name).encode(errors="replace").decode())
