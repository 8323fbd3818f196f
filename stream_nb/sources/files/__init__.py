"""CSV, TSV, JSON and Parquet, read in one pass and in constant memory."""

from stream_nb.sources.files.file_set import FileSet, Paths, Reader, open_table
from stream_nb.sources.files.inference import Inference, infer_features
from stream_nb.sources.files.json_lines import JsonLinesReader
from stream_nb.sources.files.table import Chunk, ColumnarReader, TableReader

__all__ = [
    "Chunk",
    "ColumnarReader",
    "FileSet",
    "Inference",
    "JsonLinesReader",
    "Paths",
    "Reader",
    "TableReader",
    "infer_features",
    "open_table",
]
