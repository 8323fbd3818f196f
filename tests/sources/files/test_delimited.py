import csv
import gzip
import io
import random

import pytest

from stream_nb.errors import StreamNBError, UsageError
from stream_nb.sources.files import blocks, open_table
from stream_nb.sources.files.delimited import reader

CLEAN = "temp,code,play\n1.5,007,Yes\n-20.25,é,No\n1234.5,,Yes\n"
ROWS = [(1.5, "007", "Yes"), (-20.25, "é", "No"), (1234.5, None, "Yes")]
SEMICOLONS = CLEAN.replace(",", ";")
VARIANTS = {
    "clean": CLEAN,
    "gzip": gzip.compress(CLEAN.encode()),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "semicolons": SEMICOLONS,
    "decimal commas": SEMICOLONS.replace(".", ","),
    "points in thousands": SEMICOLONS.replace(".", ",").replace("1234", "1.234"),
    "commas in thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "gzipped utf-16": gzip.compress(CLEAN.encode("utf-16")),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "title": "Golf, by day\n\n" + CLEAN,
    "padded notes": "Golf,,\nRows,3,\nYear:,2024,\n,,\n" + CLEAN,
    "group names": "Weather,,Outcome\n" + CLEAN,
    "sep line": "sep=;\n" + SEMICOLONS,
    "blank rows": CLEAN.replace("\n", "\n\n  \n,,\n"),
    "padded cells": CLEAN.replace(",", " , ").replace("\n", " \n"),
    "padded quotes": CLEAN.replace(",Yes", ', "Yes" '),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators in rows": CLEAN.replace("\n", ",\n").replace("play,", "play"),
    "trailing separator in header": CLEAN.replace("play", "play,"),
    "header case": CLEAN.replace("temp,code", "TEMP, Code"),
    "decomposed accent": CLEAN.replace("é", "e\u0301"),
    "row names": "temp,code,play\n1,1.5,007,Yes\n2,-20.25,é,No\n3,1234.5,,Yes\n",
    "write.table": '"temp" "code" "play"\n"1" 1.5 "007" "Yes"\n"2" -20.25 "é" "No"\n'
    '"3" 1234.5 NA "Yes"\n',
    "index column": ",temp,code,play\n0,1.5,007,Yes\n1,-20.25,é,No\n2,1234.5,,Yes\n",
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_csv_variants_give_the_same_rows(read_rows, variant):
    rows, _, rejects = read_rows(VARIANTS[variant], ["temp"], ["code", "play"])
    assert (rows, rejects) == (ROWS, [])


@pytest.mark.parametrize(
    ("cell", "number"),
    [
        *((word, None) for word in ["", "?", "NA", "n/a", "NaN", "null", "#N/A", '""']),
        *[("1e3", 1000), ("$12.50", 12.5), ("50%", 0.5), ("(2.5)", -2.5), ("\u22123", -3)],
        *[("1 234", 1234), ("#DIV/0!", None), ("\uff11\uff12\uff0e\uff15", 12.5)],
    ],
)
def test_numbers_and_missing_numbers(read_rows, cell, number):
    assert read_rows(f"x,y\n0.5,NA\n{cell},b\n", ["x"]) == (
        [(0.5, "NA"), (number, "b")],
        [2, 3],
        [],
    )


def test_whole_numbers_in_text_columns_lose_their_zero_decimals(read_rows):
    assert read_rows("x,y\na,1.0\nb,007.0\nc,1.05\n", other=["y"])[0] == [
        ("1",),
        ("007.0",),
        ("1.05",),
    ]


def test_a_number_that_is_ambiguous_gets_a_notice(table_of):
    table = table_of("x;y\n1,234;a\n2,500;b\n")
    assert "1,234 are read as a decimal" in table.notices[0]
    assert next(table.iter_chunks(["x"], [])).frame["x"].to_list() == [1.234, 2.5]


@pytest.mark.parametrize(
    ("row", "reason", "message"),
    [
        (b"5more,a,b", "not_a_number", "'x' is '5more'"),
        (b'"1,5",a,b', "not_a_number", "'x' is '1,5'"),
        (b"\x1b[2J,a,b", "not_a_number", r"'\x1b[2J'"),
        (b"1,a", "ragged_row", "expected 3 cells, found 2"),
        (b"1,a,b,c", "ragged_row", "found 4"),
        (b'1,"a,b', "bad_quote", "never closed"),
        (b"x,y,z", "repeated_header", "header"),
    ],
)
def test_an_invalid_row_does_not_affect_other_rows(read_rows, row, reason, message):
    content = b'Title\n\nx,y,z\n1.5,"a\nb",c\n\n' + row + b'\n2.5,"d",e\n'
    rows, lines, (reject,) = read_rows(content, ["x"])
    assert (rows, lines) == ([(1.5, "a\nb", "c"), (2.5, "d", "e")], [4, 8])
    assert reject[:2] == ({"line": 7}, reason)
    assert message in reject.message


@pytest.mark.parametrize("other", [None, []])
def test_a_short_and_a_long_row_in_one_block_are_both_rejected(read_rows, other):
    _, lines, rejects = read_rows("x,y,z\n1,a,b\n2,a\n3,a,b,c\n4,a,b\n", ["x"], other)
    assert (lines, [reject.origin["line"] for reject in rejects]) == ([2, 5], [3, 4])


def test_a_quote_inside_a_cell_is_text(read_rows):
    assert read_rows('x,y\n1,5" nail\n2,6" nail\n', ["x"])[0] == [(1, '5" nail'), (2, '6" nail')]


@pytest.mark.parametrize("seed", range(24))
def test_every_row_is_read_once_for_any_block_size(read_rows, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(blocks, "BLOCK_BYTES", rng.randrange(40, 400))
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n", quoting=rng.choice([0, 1]))
    writer.writerows([["x", "note", "y"], [0.5, "a", "b"]])
    rows, lines, rejected = [(0.5, "a", "b")], [2], []
    for number in range(80):
        line = text.getvalue().count("\n") + 1
        note = "<" + "".join(rng.choices('ab ,;"\né', k=rng.randrange(12))) + ">"
        if number > 8 and rng.random() < 0.1 * (seed % 2):
            writer.writerow(rng.choice([["word", note, "b"], [1, note], [1, note, "b", "c"]]))
            rejected.append(line)
        else:
            writer.writerow([number, note, "b"])
            rows.append((number, note, "b"))
            lines.append(line)
    actual = read_rows(text.getvalue().replace("\n", rng.choice(["\n", "\r\n"])), ["x"])
    assert actual[:2] == (rows, lines)
    assert [reject.origin["line"] for reject in actual[2]] == rejected


def test_clean_blocks_are_parsed_natively(read_rows, monkeypatch):
    monkeypatch.setattr(reader, "repair_block", None)
    assert read_rows('x,y\r\n1,"a,\r\n""b"""\r\n,c\r\n', ["x"])[0] == [(1, 'a,\n"b"'), (None, "c")]


def test_reading_stays_one_block_ahead(table_of, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 1_000)
    table = table_of("x,y\n" + "1,a\n" * 10_000)
    progress = [table.get_progress() for _ in table.iter_chunks(["x"], table.columns)]
    assert progress[0] < 0.2
    assert (progress, progress[-1]) == (sorted(progress), 1)


def test_column_name_resolution(table_of):
    table = table_of("a,A,Play,n,n,^.*$\n1,2,3,4,5,6\n")
    assert [table.resolve(name) for name in ("a", "A", " play ")] == ["a", "A", "Play"]
    with pytest.raises(UsageError, match="did you mean 'Play'"):
        table.resolve("paly")
    with pytest.raises(UsageError, match=r"'n \(column 4\)' or 'n \(column 5\)'"):
        table.resolve("n")
    frame = next(table.iter_chunks(["PLAY"], ["n (column 5)", "^.*$"])).frame
    assert frame.to_dicts() == [{"PLAY": 3, "n (column 5)": "5", "^.*$": "6"}]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"PK\x03\x04\x14\x00\x06\x00", "workbook"),
        (b"caf\xe9,y\n1,a\n", "line 1: not UTF-8"),
        (b"x,y\n1,a\n2,\xe9\n", "line 3: not UTF-8 text .byte 0xe9.*--encoding"),
        (b'{"x": "\xe9"}', "--encoding"),
        (b"% Iris\n\n@RELATION iris\n@ATTRIBUTE x NUMERIC\n", "ARFF format"),
        (b"+1 1:0.5 7:-1e-3\n-1 2:1\n", "libsvm format"),
        (gzip.compress(CLEAN.encode())[:-12], "truncated"),
        (b"x,y\n1," + b"a" * (3 << 20), "limit of 2 MiB"),
        (",".join(f"c{number}" for number in range(10_001)), "limit is 10,000"),
        (b'[{"x": 1}, {"x"', "JSON array is invalid or truncated after 1 items"),
        (b'{\n"x": 1\n}', "one object per line"),
        (b"PAR1\x15 and no more", "corrupt"),
    ],
    ids=lambda value: value[:12],
)
def test_an_unreadable_file_raises_with_the_cause(read_rows, content, message):
    with pytest.raises(StreamNBError, match=message):
        read_rows(content)


def test_decimal_commas_may_start_after_the_sample(read_rows):
    rows, _, rejects = read_rows("x;y\n" + "1;a\n" * 10_000 + "1,234;b\n0,5;b\n", ["x"])
    assert (rows[-2:], rejects) == ([(1.234, "b"), (0.5, "b")], [])


def test_a_row_of_dashes_is_skipped(tmp_path):
    (path := tmp_path / "ruled.csv").write_text("x,y\n-,---\n-1.5,a\n-,b\n")
    with open_table(str(path)) as table:
        (chunk,) = table.iter_chunks(["x"], ["y"])
    assert (chunk.frame.rows(), chunk.lines.tolist()) == ([(-1.5, "a"), (None, "b")], [3, 4])
    assert not chunk.rejects
    assert table.notices == ["rows with only empty cells or dashes are skipped: 1"]


def test_only_an_unquoted_na_among_quoted_strings_is_missing(read_rows):
    content = '"x","y"\nNA,"NA"\n1,NA\n2,"EU,NA,\nNA,"\n3,"5\\" nail"\n4,NA\n'
    expected = [(None, "NA"), (1, None), (2, "EU,NA,\nNA,"), (3, '5" nail'), (4, None)]
    assert read_rows(content, ["x"])[0] == expected
    assert read_rows('"x","y"\n1,EU\n2,NA\n', ["x"])[0] == [(1, "EU"), (2, "NA")]


def test_a_backslash_escapes_a_quote_only_where_doubling_fails(read_rows):
    rows, _, rejects = read_rows('x,y\n1,"say \\"a,b\\" now"\n2,"C:\\"\n', ["x"])
    assert (rows, rejects) == ([(1, 'say "a,b" now'), (2, "C:\\")], [])


@pytest.mark.parametrize(
    ("first_line", "body", "is_header"),
    [
        ("5.1,3.5,0", "4.9,3.0,1", False),
        ("low,small,ok", "low,small,ok\nlow,big,bad", False),
        ("?,2.5,yes", "1,2,yes", False),
        ("0,1,2", "4.9,3.0,1", True),
        ("2019,2020,y", "5,7,a", True),
        ("400.5,401.2,class", "0.1,0.2,1", True),
        ("text,spam", "hello,spam", True),
    ],
)
def test_a_first_row_of_data_is_not_taken_as_the_header(table_of, first_line, body, is_header):
    content = f"{first_line}\n" + f"{body}\n" * 5
    if is_header:
        assert table_of(content).columns == first_line.split(",")
    else:
        with pytest.raises(UsageError, match=r"line 1 looks like data.*--no-header"):
            table_of(content)


def test_every_level_of_a_nameless_index_is_an_index(table_of):
    table = table_of(",,x,y\n0,5,1.5,a\n1,3,2.5,b\n")
    assert (table.index_columns, table.columns[2:]) == (["(column 1)", "(column 2)"], ["x", "y"])
