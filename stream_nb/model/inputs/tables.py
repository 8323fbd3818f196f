"""The input tables of the batch API, and results in the same table type."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import polars as pl
from narwhals.dependencies import is_narwhals_series, is_pandas_series, is_pyarrow_chunked_array

from stream_nb.definitions.values import get_field, is_missing, to_key
from stream_nb.definitions.vectors import (
    VectorLengths,
    list_element_names,
    measure_vector,
    stack_vectors,
)
from stream_nb.kernel.arrays import Floats2
from stream_nb.model.inputs.columns import Column, RowErrors, as_list


class InputTable:
    """A pandas, polars or pyarrow table, or a 2-D array whose columns are `names`, or numbered."""

    def __init__(self, X: Any, names: Sequence[Hashable] = ()) -> None:
        self.native = X
        self._overrides: dict[Hashable, Column] = {}
        is_array = isinstance(X, np.ndarray)
        frame = None if is_array else nw.from_native(X, eager_only=True, pass_through=True)
        self.frame = frame if isinstance(frame, nw.DataFrame) else None
        if self.frame is not None:
            self.names: Sequence[Hashable] = self.frame.columns
            self.rows = len(self.frame)
            return
        if hasattr(X, "tocsr"):
            raise TypeError("X is sparse: use MultinomialNB for counts, or pass X.toarray()")
        self.native = _fill_masked(X) if is_array else np.array(X, object)
        if self.native.ndim != 2:
            raise TypeError("X must be a pandas, polars or pyarrow table, or a 2-D array")
        self.rows, width = self.native.shape
        if names and len(names) != width:
            raise ValueError(f"X has {width} columns, but the model has {len(names)} features")
        self.names = names or range(width)

    def get_column(self, name: Hashable) -> Column:
        if name in self._overrides:
            return self._overrides[name]
        if self.frame is None:
            return self.native[:, self.names.index(name)]
        if isinstance(self.native, pl.DataFrame):
            return self.native.get_column(str(name))
        return to_column(self.native[name])

    def get_columns(self, requested: Iterable[Hashable]) -> dict[Hashable, Column]:
        """Returns the requested columns that exist. A dotted name may be a path into a struct."""
        columns, names = {}, set(self.names)
        for name in requested:
            if name in names:
                columns[name] = self.get_column(name)
            elif isinstance(name, str) and (root := name.partition(".")[0]) in names:
                columns[name] = [
                    get_field({root: value}, name) for value in as_list(self.get_column(root))
                ]
        return columns

    def measure_vectors(self, names: Iterable[Hashable]) -> VectorLengths:
        """Returns the length of each of these columns whose first value is a vector."""
        columns = self.get_columns(name for name in names if isinstance(name, str))
        lengths = {name: measure_vector(_get_first_value(cells)) for name, cells in columns.items()}
        return {str(name): length for name, length in lengths.items() if length}

    def get_element_columns(
        self, lengths: VectorLengths, errors: RowErrors
    ) -> dict[Hashable, Column]:
        """Returns a column per element of each vector that the table has as a column of arrays."""
        columns: dict[Hashable, Column] = {}
        for name, length in lengths.items():
            cells = None if f"{name}.0" in self.names else self.get_columns([name]).get(name)
            if cells is not None and not isinstance(_get_first_value(cells), dict):
                matrix = stack_vectors(as_list(cells), name, length, errors)
                columns |= zip(list_element_names(name, length), matrix.T, strict=True)
        return columns

    def infer_kind(
        self, name: Hashable, infer_value_kind: Callable[[Any], str | None]
    ) -> str | None:
        """Returns the first kind that `infer_value_kind` gives for a value of the column."""
        column = self.get_column(name)
        for values in map(as_list, (column[:16], column)):
            for row, value in enumerate(values):
                if kind := infer_value_kind(value):
                    # `learn_one` skips markers such as "NA" until the feature has a kind.
                    if any(isinstance(marker, str) for marker in values[:row]):
                        self._overrides[name] = [*[None] * row, *as_list(column)[row:]]
                    return kind
        # An array's columns are positional, so an empty one is taken to be numeric.
        return infer_value_kind(0.0) if self.frame is None else None

    def to_matrix(self, names: list[Hashable]) -> Floats2 | None:
        """Returns the table as one matrix if its columns are exactly `names` and all numeric."""
        if list(self.names) != names:
            return None
        if self.frame is None:
            return self.native if self.native.dtype.kind in "biuf" else None
        if self.frame.implementation.is_pandas():
            is_numeric = all(
                isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in self.native.dtypes
            )
            return self.native.to_numpy(np.float64) if is_numeric else None
        if isinstance(self.native, pl.DataFrame) and set(self.native.dtypes) == {pl.Float64}:
            return self.native.to_numpy(order="c")
        return None

    def wrap_table(self, values: Floats2, labels: list[Any]) -> Any:
        """Returns a table of the input's type, with one column per label."""
        if self.frame is None:
            return values
        if self.frame.implementation.is_pandas_like():
            pandas = nw.get_native_namespace(self.frame)
            return pandas.DataFrame(values, self.native.index, labels or None, copy=False)
        columns = {str(to_key(label)): values[:, index] for index, label in enumerate(labels)}
        return nw.from_dict(columns, backend=self.frame.implementation).to_native()

    def wrap_series(self, values: list[Any]) -> Any:
        has_mixed_types = len(set(map(type, values)) - {type(None)}) > 1
        if self.frame is None:
            return np.array(values, object if has_mixed_types else None)
        if self.frame.implementation.is_pandas_like():
            return nw.get_native_namespace(self.frame).Series(values, self.native.index)
        values = list(map(to_key, values)) if has_mixed_types else values
        return nw.new_series("", values, backend=self.frame.implementation).to_native()


def to_column(values: Any) -> Column:
    """Converts any series or sequence to a type that `columns.py` reads quickly."""
    if isinstance(values, np.ndarray) and values.ndim != 1:
        raise ValueError(f"expected one value per event, not an array of shape {values.shape}")
    if isinstance(values, (np.ndarray, pl.Series)):
        return _fill_masked(values)
    if is_narwhals_series(values):
        return to_column(values.to_native())
    if is_pandas_series(values):
        if isinstance(values.dtype, np.dtype) and values.dtype.kind in "biuf":
            return values.to_numpy()
        if getattr(values.dtype, "storage", None) != "pyarrow":
            return values.tolist()
        return pl.from_pandas(values)
    if is_pyarrow_chunked_array(values):
        return pl.from_arrow(values)
    return values.to_pylist() if hasattr(values, "to_pylist") else list(values)


def _get_first_value(cells: Column) -> Any:
    """Returns the first value that is not missing, or None."""
    values = (value for part in (cells[:16], cells) for value in as_list(part))
    return next((value for value in values if not is_missing(value)), None)


def _fill_masked(values: Any) -> Any:
    """Replaces masked entries with missing values."""
    if not isinstance(values, np.ma.MaskedArray):
        return values
    if values.dtype.kind == "f":
        return values.filled(np.nan)
    return np.array(values.tolist(), object).reshape(values.shape)
