"""The feature kinds, and the rule that infers a kind from a value."""

import math
import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any, Literal

import numpy as np

from stream_nb.definitions.values import is_missing, is_missing_text
from stream_nb.definitions.writing_systems import WORD_PATTERN

type ValueType = Literal["number", "time", "category", "tokens"]

# The kind "some_name" is implemented by the class `SomeName` in model/kinds/some_name.py.
KINDS: dict[str, ValueType] = {
    "gaussian": "number",
    "categorical": "category",
    "binned": "number",
    "multinomial": "tokens",
    "bernoulli": "tokens",
    "complement": "tokens",
    "datetime": "time",
}

# The kinds that inference gives.
NUMBER_KIND, CATEGORY_KIND, TOKENS_KIND = "gaussian", "categorical", "multinomial"
TIME_KIND, SKEWED_KIND = "datetime", "binned"
MIN_SENTENCE_WORDS = 3
CODE_PATTERN = r"^0[0-9]+$"  # Digits with a leading zero, such as 007, are a category.


def infer_kind(value: Any) -> str | None:
    """Returns the kind of a feature that has this value, or None if the value is missing."""
    if isinstance(value, str):
        if is_missing_text(value):
            return None
        if _is_numeric_text(value):
            return NUMBER_KIND
        return infer_text_kind(len(re.findall(WORD_PATTERN, value)))
    if isinstance(value, list | tuple | set | Mapping | np.ndarray):
        return TOKENS_KIND
    if is_missing(value):
        return None
    if isinstance(value, datetime | np.datetime64):
        return TIME_KIND
    is_number = hasattr(value, "__float__") and not isinstance(value, bool | np.bool_)
    return NUMBER_KIND if is_number else CATEGORY_KIND


def infer_text_kind(word_count: float) -> str:
    """Returns the kind of non-numeric text with this many words, or this mean over a column."""
    return TOKENS_KIND if word_count >= MIN_SENTENCE_WORDS else CATEGORY_KIND


def get_limit_option(kind: str) -> str:
    """Returns the name of the option that limits the distinct values of a symbolic kind."""
    return "max_vocabulary" if KINDS[kind] == "tokens" else "max_categories"


def _is_numeric_text(text: str) -> bool:
    # `float` also accepts "1_2" and "Infinity", which are more often categories.
    try:
        return math.isfinite(float(text)) and not ("_" in text or re.match(CODE_PATTERN, text))
    except ValueError:
        return False
