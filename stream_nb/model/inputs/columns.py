"""A batch from columns of values: Python lists, numpy arrays or polars series."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from stream_nb.definitions.timestamps import to_time_number
from stream_nb.definitions.values import to_number
from stream_nb.errors import BadEvent
from stream_nb.kernel.arrays import Floats, Floats2
from stream_nb.model.inputs.batch import NO_LABEL, EventBatch, LabelColumn
from stream_nb.model.inputs.cells import MISSING, SINGLE, Cells, Feature, encode_column
from stream_nb.model.inputs.schema import FeatureSchema
from stream_nb.model.inputs.text import NORMALIZERS

MIN_SERIES_LENGTH = 4_000
_TIME_PATTERNS = ("%Y-%m-%dT%H:%M:%S%.fZ", "%Y-%m-%d %H:%M:%S%.f", "%Y-%m-%dT%H:%M:%S%.f")

Column = Any
RowErrors = dict[int, BadEvent]


def build_batch(
    schema: FeatureSchema,
    columns: Mapping[Hashable, Column],
    rows: int,
    errors: RowErrors,
    numbers: Floats2 | None = None,
    labels: LabelColumn | None = None,
    weights: Floats | None = None,
) -> EventBatch:
    """An absent column is missing in every row. An invalid value is missing too, and its row is
    recorded in `errors`. A caller that has all numeric features in one array passes `numbers`."""
    if numbers is None:
        numbers = np.empty((len(schema.numeric), rows))
        for index, name in enumerate(schema.numeric_names):
            convert = to_times if name in schema.time_columns else to_numbers
            numbers[index] = convert(columns[name], name, errors) if name in columns else np.nan
        numbers = numbers.T
    cells = [
        _encode_symbolic_column(columns.get(feature.name), feature, rows, errors)
        for feature in schema.symbolic
    ]
    return EventBatch.from_columns(numbers, cells, labels, weights, errors)


def to_numbers(column: Column, name: Hashable, errors: RowErrors) -> Floats:
    if isinstance(column, pl.Series) and (column.dtype.is_integer() or column.dtype.is_float()):
        column = column.to_numpy()
    if isinstance(column, np.ndarray) and column.dtype.kind in "biuf":
        return column
    values = as_list(column)
    if set(map(type, values)) <= {float, type(None)}:
        return np.array(values, np.float64)
    numbers = np.full(len(values), np.nan)
    _convert_rows(enumerate(values), to_number, name, numbers, errors)
    return numbers


def to_times(column: Column, name: Hashable, errors: RowErrors) -> Floats:
    """Converts as `to_time_number` does. Polars converts the common forms."""
    if isinstance(column, np.ndarray) and column.dtype.kind == "M":
        column = pl.Series(column.astype("M8[ms]"))
    times, rows = np.full(len(column), np.nan), np.arange(len(column))
    if isinstance(column, pl.Series):
        if column.dtype in (pl.Datetime, pl.Date):
            return column.dt.epoch("ms").cast(pl.Float64).to_numpy()
        rows = column.is_not_null().arg_true().to_numpy()
        for pattern in _TIME_PATTERNS if column.dtype == pl.String else ():
            parsed = column[rows].str.to_datetime(pattern, time_zone="UTC", strict=False)
            times[rows] = parsed.dt.epoch("ms").to_numpy()
            rows = rows[np.isnan(times[rows])]
        column = column[rows]
    values = zip(rows.tolist(), as_list(column), strict=True)
    _convert_rows(values, to_time_number, name, times, errors)
    return times


def _convert_rows(
    values: Iterable[tuple[int, Any]],
    convert: Callable[[Any, Hashable], float],
    name: Hashable,
    output: Floats,
    errors: RowErrors,
) -> None:
    for row, value in values:
        try:
            output[row] = convert(value, name)
        except BadEvent as error:
            errors.setdefault(row, error)


def to_label_column(column: Column) -> LabelColumn:
    if isinstance(column, pl.Series) and column.dtype.is_integer() and not column.has_nulls():
        column = column.to_numpy()
    if isinstance(column, np.ndarray) and column.dtype.kind in "iu" and len(column):
        minimum, maximum = int(column.min()), int(column.max())
        if maximum - minimum < 128 and maximum < 2**63:
            codes = np.ascontiguousarray(column, np.int64)
            return LabelColumn(
                codes - minimum if minimum else codes, list(range(minimum, maximum + 1))
            )
    series = _to_long_series(column)
    if series is None:
        return LabelColumn.from_values(as_list(column))
    # Most labels are among the first rows, and comparing is much quicker than hashing.
    values = series[:1_000].drop_nulls().unique(maintain_order=True)
    codes = np.zeros(len(series), np.int8)
    for code, value in enumerate(values if len(values) <= 8 else (), 1):
        codes += series.eq_missing(value).to_numpy() * np.int8(code)
    if np.count_nonzero(codes) + series.null_count() == len(series):
        return LabelColumn(codes.astype(np.int64) - 1, values.to_list()).deduplicate()
    values = series.drop_nulls().unique(maintain_order=True)
    replaced = series.replace_strict(values, np.arange(len(values)), default=NO_LABEL)
    return LabelColumn(replaced.to_numpy(), values.to_list()).deduplicate()


def as_list(column: Column) -> Sequence[Any]:
    if isinstance(column, np.ndarray):
        return column.tolist()
    return column.to_list() if isinstance(column, pl.Series) else column


def _to_long_series(column: Column) -> pl.Series | None:
    """Returns the column as a polars series, if it is long enough to amortize polars' overhead."""
    if len(column) < MIN_SERIES_LENGTH:
        return None
    if isinstance(column, np.ndarray) and column.dtype.kind in "biuf":
        return pl.Series(column, nan_to_null=True)
    is_flat = isinstance(column, pl.Series) and not (
        column.dtype.is_nested() or column.dtype.is_object()
    )
    return column if is_flat else None


def _encode_symbolic_column(
    column: Column | None, feature: Feature, rows: int, errors: RowErrors
) -> Cells:
    if column is None or not rows:
        return np.full(rows, MISSING, np.int32).tobytes(), b"", b""
    if (series := _to_long_series(column)) is not None and (
        cells := _encode_series(series, feature)
    ):
        return cells
    return encode_column(as_list(column), feature, errors)


def _encode_series(column: Any, feature: Feature) -> Cells | None:
    """A vectorized `encode_column`. Returns None unless polars formats the dtype as Python does."""
    if column.dtype.is_float():
        column = column.fill_nan(None)
        integers = column.cast(pl.Int64, strict=False)
        column = integers if integers.eq_missing(column).all() else column
    dtype = column.dtype
    if not (dtype.is_integer() or dtype in (pl.String, pl.Boolean, pl.Categorical, pl.Enum)):
        return None
    symbols = column.drop_nulls().cast(pl.String)
    text = symbols.str.join("\0").item()
    if text.count("\0") != len(symbols) - 1:
        return None
    if feature.value_type == "tokens" and not text.isascii():
        text = "\0".join(map(NORMALIZERS[feature.tokenizer_version], text.split("\0")))
    sizes = np.where(column.is_null().to_numpy(), MISSING, SINGLE).astype(np.int32)
    return sizes.tobytes(), text.encode() + b"\0", b""
