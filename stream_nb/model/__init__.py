"""The learner. It depends on neither Kafka nor JSON.

Other packages use the names exported here. The public classes are in `naive_bayes` and `presets`,
which are not imported here because they import river, which is slow.
"""

from stream_nb.model.adaptive.weights import ABSENT_EVIDENCE
from stream_nb.model.inputs.batch import NO_LABEL, UNKNOWN_TICK, EventBatch, LabelColumn
from stream_nb.model.inputs.cells import MISSING, SINGLE, join_symbols
from stream_nb.model.inputs.columns import RowErrors, build_batch, to_label_column
from stream_nb.model.inputs.event import (
    MAX_SYMBOL_BYTES,
    SEED,
    CurrentEvent,
    hash_symbol,
    tokenize_cells,
)
from stream_nb.model.inputs.schema import FeatureSchema
from stream_nb.model.inputs.text import BIGRAM_MARKER, UNIGRAM_MARKER
from stream_nb.model.kinds.binned import WARM_UP
from stream_nb.model.learner import Learner
from stream_nb.model.loop import COUNT, LEARN, SCORE, TRAIN, UNLEARN
from stream_nb.model.predictions import DECISION_COLUMNS, Predictions, Steps
from stream_nb.model.summaries import Counts, Moments
from stream_nb.model.token_margins import decode_token_margins

__all__ = [
    "ABSENT_EVIDENCE",
    "BIGRAM_MARKER",
    "COUNT",
    "DECISION_COLUMNS",
    "LEARN",
    "MAX_SYMBOL_BYTES",
    "MISSING",
    "NO_LABEL",
    "SCORE",
    "SEED",
    "SINGLE",
    "TRAIN",
    "UNIGRAM_MARKER",
    "UNKNOWN_TICK",
    "UNLEARN",
    "WARM_UP",
    "Counts",
    "CurrentEvent",
    "EventBatch",
    "FeatureSchema",
    "LabelColumn",
    "Learner",
    "Moments",
    "Predictions",
    "RowErrors",
    "Steps",
    "build_batch",
    "decode_token_margins",
    "hash_symbol",
    "join_symbols",
    "to_label_column",
    "tokenize_cells",
]
