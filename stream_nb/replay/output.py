"""Writes the posteriors of a replay to a file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import polars as pl

from stream_nb.codecs.json.encoder import OutputEncoder
from stream_nb.codecs.json.values import decode_json_column
from stream_nb.definitions.values import to_key
from stream_nb.errors import UsageError
from stream_nb.kernel.arrays import Ints
from stream_nb.pipeline import PipelineResult
from stream_nb.records import BinaryColumn
from stream_nb.serialization import replace_atomically
from stream_nb.sources.base import EventSource

JSON_SUFFIXES = (".jsonl", ".ndjson")
SEPARATORS = {".csv": ",", ".tsv": "\t"}
SUFFIXES = (*SEPARATORS, *JSON_SUFFIXES, ".parquet")
FORMULA_START = r"^\s*[=+\-@]|^[\t\r]"
SIGNED_NUMBER = r"^[+-][0-9]+(\.[0-9]+)?$"


class JsonLinesOutput:
    """Writes the messages of the output topic, one per line."""

    def __init__(self, path: Path, source: EventSource) -> None:
        self._path, settings = path, source.settings
        self.explain_count = settings.events.explain
        self._encoder = OutputEncoder(
            source.origin_names, list(settings.features), self.explain_count, settings.output
        )

    def write(self, result: PipelineResult, origins: list[Ints]) -> None:
        lines = self._encoder.encode(result.events, result.predictions, *origins)
        with self._path.open("ab") as file:
            file.write(lines.data)

    def finish(self) -> None:
        self._path.touch()


class TableOutput:
    """Writes a column per class. Rows are spooled to disk until all classes are known."""

    explain_count = 0

    def __init__(self, path: Path, source: EventSource, separator: str | None) -> None:
        """Writes Parquet if `separator` is None."""
        self._path, self._origin_names, self._separator = path, source.origin_names, separator
        self._text_columns = [*(["id"] if source.settings.events.id else []), "label", "prediction"]
        self._marks_for_review = source.settings.decision.marks_for_review
        self._parts: list[tuple[list[str], Path]] = []  # Each with its posterior columns.
        self._posterior_columns: list[str] = []

    def write(self, result: PipelineResult, origins: list[Ints]) -> None:
        predictions, (codes, labels) = result.predictions, result.events.labels
        self._posterior_columns = [f"posterior.{name}" for name in predictions.classes]
        columns: dict[str, Any] = dict(zip(self._origin_names, origins, strict=True))
        if "id" in self._text_columns:
            ids = decode_json_column(
                result.events.ids or BinaryColumn.create_nulls(len(predictions))
            )
            id_keys = [event_id if type(event_id) is str else to_key(event_id) for event_id in ids]
            columns["id"] = pl.Series(id_keys, dtype=pl.String)
        columns["label"] = _decode_names(list(map(to_key, labels)), codes)
        columns["prediction"] = _decode_names(
            predictions.classes, predictions.get_predicted_indices()
        )
        if self._marks_for_review:
            columns["needs_review"] = predictions.needs_review
        columns |= zip(self._posterior_columns, predictions.posteriors.T, strict=True)
        path = self._path.with_name(f"{len(self._parts)}.arrow")
        self._parts.append((self._posterior_columns, path))
        pl.DataFrame(columns, nan_to_null=True).write_ipc(path, compression="lz4")

    def finish(self) -> None:
        schema = dict.fromkeys(self._origin_names, pl.Int64) | dict.fromkeys(
            self._text_columns, pl.String
        )
        unseen_posterior = pl.when(pl.col("prediction").is_not_null()).then(0.0)
        first_index = len(schema) + self._marks_for_review
        # The columns are those of the final classes, without any that were evicted meanwhile.
        parts = [
            pl.scan_ipc([path for _, path in run], glob=False).select(
                pl.nth(range(first_index)),
                *(
                    pl.nth(names.index(name) + first_index)
                    if name in names
                    else unseen_posterior.alias(name)
                    for name in self._posterior_columns
                ),
            )
            for names, run in groupby(self._parts, itemgetter(0))
        ]
        table = pl.concat(parts or [pl.LazyFrame(schema=schema)])
        if self._separator:
            table = table.with_columns(map(_escape_formulas, self._text_columns))
            table.sink_csv(self._path, separator=self._separator, quote_style="non_numeric")
        else:
            table.sink_parquet(self._path)


@contextmanager
def open_output(path: Path, source: EventSource) -> Iterator[JsonLinesOutput | TableOutput]:
    """Replaces `path` atomically, and only if the block succeeds."""
    suffix = _get_format_suffix(path)
    with replace_atomically(path) as temporary_path:
        output = (
            JsonLinesOutput(temporary_path, source)
            if suffix in JSON_SUFFIXES
            else TableOutput(temporary_path, source, SEPARATORS.get(suffix))
        )
        yield output
        output.finish()


def _get_format_suffix(path: Path) -> str:
    if path.suffix.lower() not in SUFFIXES:
        raise UsageError(
            f"unknown format of {path}: its suffix must be one of {', '.join(SUFFIXES)}"
        )
    return path.suffix.lower()


def require_writable(targets: list[Path], inputs: list[Path]) -> None:
    """Raises UsageError for a target that cannot be written, before any long-running work."""
    used_paths = {path.resolve() for path in inputs}
    for target in targets:
        path = target.resolve()
        if path in used_paths:
            raise UsageError(f"{target} is named twice, and would be overwritten")
        if path.exists() and not path.is_file():
            raise UsageError(f"cannot write {target}: it is not a file")
        if not (path.parent.is_dir() and os.access(path.parent, os.W_OK)):
            raise UsageError(f"cannot write {target}: its directory is missing or read-only")
        used_paths.add(path)


def _decode_names(names: list[Any], codes: Ints) -> pl.Series:
    return pl.Series([None, *names], dtype=pl.String).gather(codes + 1)


def _escape_formulas(name: str) -> pl.Expr:
    """Prefixes an apostrophe to text that a spreadsheet would evaluate as a formula."""
    text = pl.col(name)
    is_formula = text.str.contains(FORMULA_START) & ~text.str.contains(SIGNED_NUMBER)
    return pl.when(is_formula).then("'" + text).otherwise(text).alias(name)
