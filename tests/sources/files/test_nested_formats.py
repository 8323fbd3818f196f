import gzip
import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from stream_nb.errors import UsageError
from stream_nb.sources.files import blocks, infer_features, parquet


def encode_parquet(**columns):
    content = io.BytesIO()
    pq.write_table(pa.table(columns), content, row_group_size=700)
    return content.getvalue()


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
def test_parquet_keeps_its_types_and_flattens_its_structs(table_of, compress):
    content = encode_parquet(
        sensor=[{"heat": 1, "air": {"wet": 0.5}}, None],
        tags=[["a", "b"], []],
        counts=pa.array([[("hi", 2)], None], pa.map_(pa.string(), pa.int64())),
        y=[True, False],
    )
    table = table_of(compress(content))
    assert table.columns == ["sensor.heat", "sensor.air.wet", "tags", "counts", "y"]
    assert list(infer_features(table, "y").features.values()) == 2 * ["gaussian"] + 2 * [
        "multinomial"
    ]
    (chunk,) = table.iter_chunks(["sensor.heat"], table.columns)
    assert chunk.frame.rows() == [
        (1.0, 0.5, ["a", "b"], {"hi": 2}, True),
        (None, None, [], None, False),
    ]


def test_parquet_rows_are_numbered_across_chunks(read_rows, monkeypatch):
    monkeypatch.setattr(parquet, "CELLS_PER_CHUNK", 1)
    monkeypatch.setattr(parquet, "SLICE_BYTES", 50_000)
    cells = [*map(str, range(2_499)), "many"]
    rows, lines, rejects = read_rows(
        encode_parquet(x=cells, tags=[{"a": 1}] * 2_500), ["x"], ["tags"]
    )
    assert rows == [(number, {"a": 1}) for number in range(2_499)]
    assert lines == list(range(1, 2_500))
    assert rejects == [({"line": 2_500}, "not_a_number", "'x' is 'many', not a number")]


def test_a_list_is_not_a_number(read_rows):
    with pytest.raises(UsageError, match="'x' holds List"):
        read_rows(encode_parquet(x=[[1]]), ["x"])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_lines_pass_unchanged_with_their_numbers(table_of, monkeypatch, encoding):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 16)
    table = table_of('{"x": "é"}\r\n\r\n{"x":\n  \n{"x": NaN}'.encode(encoding))
    actual = [
        pair for values, lines in table.iter_lines() for pair in zip(lines, values, strict=True)
    ]
    assert actual == [(1, '{"x": "é"}'.encode()), (3, b'{"x":'), (5, b'{"x": NaN}')]


def test_json_fields(table_of):
    table = table_of(
        '{"a": {"b": 1.5}, "tags": ["x"], "counts": {"hi": 2}, "vector": [0.5], "y": 1}\n'
        + "[" * 10_000
        + '\n{"a.b": "2.5", "tags": [], "counts": {"buy": 1}, "late": "\\ud800", "y": 0}\n'
    )
    inference = infer_features(table, "Y")
    assert inference.label == "y"
    assert inference.features == {
        "a.b": "gaussian",
        "tags": "multinomial",
        "counts": "multinomial",
        "vector": "gaussian",
        "late": "categorical",
    }
    assert "'vector' is a vector" in inference.notices[0]
