"""A model's features, and the encoding of one event for the compiled loop."""

import struct
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

from stream_nb.definitions.kinds import KINDS
from stream_nb.definitions.timestamps import to_time_number
from stream_nb.definitions.values import get_field, to_number
from stream_nb.definitions.vectors import get_vector_lengths, list_element_names, read_vector
from stream_nb.errors import UsageError, find_nearest_name
from stream_nb.model.inputs.cells import Cells, Feature, encode_cells
from stream_nb.model.inputs.text import NORMALIZERS, TOKENIZER_VERSION

MAX_FEATURES = 10_000
_NUMERIC_TYPES = ("number", "time")  # A time is in milliseconds since the epoch.
_NO_CELLS = (b"", b"", b"")


class FeatureSchema:
    def __init__(
        self, kinds: Mapping[Hashable, str], tokenizer_version: int = TOKENIZER_VERSION
    ) -> None:
        if len(kinds) > MAX_FEATURES:
            raise UsageError(
                f"a model can have {MAX_FEATURES:,} features; "
                "give words or sparse counts as one token feature"
            )
        for name, kind in kinds.items():
            if kind not in KINDS:
                guess = find_nearest_name(str(kind), KINDS)
                raise UsageError(f"{name!r} has the unknown kind {kind!r}; did you mean {guess!r}?")
        self.kinds = dict(kinds)
        self.tokenizer_version = tokenizer_version
        self.normalize_text = NORMALIZERS[tokenizer_version]
        self.features = [
            Feature(name, kind, KINDS[kind], tokenizer_version) for name, kind in kinds.items()
        ]
        self.numeric = [
            feature for feature in self.features if feature.value_type in _NUMERIC_TYPES
        ]
        self.symbolic = [
            feature for feature in self.features if feature.value_type not in _NUMERIC_TYPES
        ]
        self.numeric_names = [feature.name for feature in self.numeric]
        self.time_columns = {  # By name: the index in `numeric`.
            feature.name: column
            for column, feature in enumerate(self.numeric)
            if feature.value_type == "time"
        }
        self.vector_lengths = get_vector_lengths(kinds)
        self._element_names = {
            name: list_element_names(name, length) for name, length in self.vector_lengths.items()
        }
        self._symbolic_names = [feature.name for feature in self.symbolic]
        self._has_tokens = any(feature.value_type == "tokens" for feature in self.symbolic)
        self._has_paths = any("." in name for name in kinds if isinstance(name, str))
        self._pack = struct.Struct(f"{len(self.numeric)}d").pack

    def with_features(self, kinds: Mapping[Hashable, str]) -> FeatureSchema:
        return FeatureSchema({**self.kinds, **kinds}, self.tokenizer_version)

    def flatten_vectors(self, x: Mapping[Any, Any]) -> Mapping[Any, Any]:
        """Returns `x` with a key per element of each vector. Raises BadEvent for a wrong length."""
        for name, elements in self._element_names.items():
            # A dict, or a literal dotted key, holds ordinary fields whose names are digits.
            value = None if elements[0] in x else get_field(x, name)
            if value is not None and not isinstance(value, dict):
                numbers = read_vector(value, name, len(elements))
                x = {**x, **dict(zip(elements, numbers, strict=True))}
        return x

    def convert_numbers(self, values: Iterable[Any]) -> list[float]:
        """Converts one value per numeric feature. Raises BadEvent for an invalid one."""
        times = self.time_columns
        return [
            to_time_number(value, name)
            if name in times
            else (value if type(value) is float else to_number(value, name))
            for value, name in zip(values, self.numeric_names, strict=True)
        ]

    def read(self, x: Mapping[Any, Any]) -> tuple[bytes, Cells]:
        if self._has_paths and not self.kinds.keys() <= x.keys():
            x = self.flatten_vectors(x)
            x = {name: x[name] if name in x else get_field(x, name) for name in self.kinds}
        numbers = b""
        if self.time_columns:
            numbers = self._pack(*self.convert_numbers(map(x.get, self.numeric_names)))
        elif names := self.numeric_names:
            try:
                numbers = self._pack(*map(x.get, names))
            except struct.error:
                numbers = self._pack(*self.convert_numbers(map(x.get, names)))
        if not self.symbolic:
            return numbers, _NO_CELLS
        return numbers, encode_cells(
            [*map(x.get, self._symbolic_names)], self.symbolic, self._has_tokens
        )
