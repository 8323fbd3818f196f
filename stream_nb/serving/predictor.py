"""From JSON events to JSON predictions, through the worker's decoder, pipeline and encoder."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from stream_nb.codecs.json.encoder import OutputEncoder
from stream_nb.codecs.messages import MessageDecoder
from stream_nb.codecs.objects import Prepare
from stream_nb.decisions import DecisionPolicy
from stream_nb.errors import BadEvent
from stream_nb.model import Learner
from stream_nb.pipeline import Pipeline
from stream_nb.records import BinaryColumn
from stream_nb.settings import Settings


class PredictionResult(NamedTuple):
    outputs: BinaryColumn  # One JSON object per accepted event.
    rejects: dict[int, BadEvent]  # By index of the input.


class Predictor:
    """The features are those of `learner`. It is not thread-safe."""

    def __init__(
        self,
        learner: Learner,
        *,
        settings: Settings,
        name: str,
        policy: DecisionPolicy,
        prepare: Prepare | None,
    ) -> None:
        fields, output, schema = settings.events, settings.output, learner.schema
        self.learner, self._has_default_label = learner, fields.default_label is not None
        self._encoder = OutputEncoder(
            (), list(schema.kinds), fields.explain, output, name, has_id_and_label=False
        )
        # Loads every kernel before the first request, with no effect on `policy` or `prepare`.
        self._pipeline = Pipeline(
            learner, explain=fields.explain > 0, policy=DecisionPolicy(settings.decision)
        )
        self._decoder = MessageDecoder(fields, schema, None, output.copy_fields)
        event = msgspec.json.encode(dict.fromkeys(map(str, schema.kinds)))
        self.predict([event, b"invalid"]).outputs.join_rows()

        self._pipeline.policy = policy
        if prepare:
            self._decoder = MessageDecoder(fields, schema, prepare, output.copy_fields)

    def predict(self, messages: Sequence[bytes]) -> PredictionResult:
        decoded = self._decoder.decode(BinaryColumn.from_list(messages))
        rejects, events, predictions = self._pipeline.score(decoded, self._has_default_label)
        self._pipeline.policy.warn_of_unknown_label(predictions.classes)
        return PredictionResult(self._encoder.encode(events, predictions), rejects)
