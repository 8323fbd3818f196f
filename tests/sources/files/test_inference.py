import csv
import gzip
import io
import random
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from stream_nb.cli import app
from stream_nb.settings import load_settings
from stream_nb.sources.files import infer_features

rng = random.Random(0)
ROWS = range(300)


def to_csv(columns):
    text = io.StringIO()
    csv.writer(text).writerows([columns, *zip(*columns.values(), strict=True)])
    return text.getvalue()


@pytest.mark.parametrize(
    ("name", "cells", "kind", "notice"),
    [
        ("heat", [rng.random() for _ in ROWS], "gaussian", None),
        ("date", [n / 300 for n in ROWS], "gaussian", None),
        ("time", [1_700_000_000 + 60 * n for n in ROWS], "gaussian", None),
        ("paid", rng.sample(range(10**6), 300), "gaussian", None),
        ("age", [rng.choice([n, "?"]) for n in ROWS], "gaussian", None),
        ("size", [n / 7 if n else "big" for n in ROWS], "gaussian", "such as 'big'"),
        ("doors", [2 + n % 3 for n in ROWS], "categorical", None),
        ("zip", [f"{n % 50:05}" for n in ROWS], "categorical", None),
        ("shop_id", [n % 50 for n in ROWS], "categorical", None),
        ("land", [["New Zealand", "Sri Lanka"][n % 2] for n in ROWS], "categorical", None),
        ("sky", ["Sunny" if n else "SUNNY" for n in ROWS], "categorical", "'SUNNY' and 'Sunny'"),
        ("text", [f"win {n} pounds now" for n in ROWS], "multinomial", None),
        ("row", list(ROWS), None, "like an id"),
        ("OrderId", rng.sample(range(10**6), 300), None, "like an id"),
        ("token", [f"k{n:x}" for n in ROWS], None, "like an id"),
        ("day", [f"2024-01-{1 + n % 28:02} 10:00" for n in ROWS], "datetime", None),
        ("at", [1_799_323_200_000 + n * n for n in ROWS], "datetime", None),
        ("seen", [["2024-01-01T10:00:00Z", ""][n % 3 % 2] for n in ROWS], "datetime", None),
        ("reported", ["" if n % 20 else "2024-01-01T10:00:00Z" for n in ROWS], None, "label away"),
        ("day", [f"2024-01-{1 + n % 28:02}" for n in ROWS], None, "dates"),
        ("day", [f"{1 + n % 28} Jan 2024" for n in ROWS], None, "dates"),
        ("ref", [7_300_000_000_000_000_000 + n for n in ROWS], None, "like an id"),
        ("order_id", [f"order {n}" for n in ROWS], None, "like an id"),
        ("Unnamed: 0", [n % 100 for n in ROWS], None, "row index"),
        ("day", [45_352 + n % 28 for n in ROWS], None, "dates"),
        ("mass", [f"{n / 4} kg" for n in ROWS], None, "remove the unit 'kg'"),
        ("position", [[n / 2, 1] for n in ROWS], "gaussian", "vector"),
        ("spare", [""] * 300, None, "empty"),
    ],
)
def test_kinds(table_of, name, cells, kind, notice):
    inference = infer_features(
        table_of(to_csv({name: cells, "c": "ab" * 150, "y": "pq" * 150})), "y"
    )
    assert inference.features.get(name) == kind
    assert inference.id == (name if notice == "like an id" else None)
    assert [notice in text for text in inference.notices] == ([True] if notice else [])


def test_levels_that_stop_being_numbers_after_the_sample_are_all_kept(table_of):
    table = table_of("doors,y\n" + "2,a\n3,b\n4,a\n" * 4_000 + "5more,b\n")
    assert "5more" not in table.sample["doors"]
    assert infer_features(table, "y").features == {"doors": "categorical"}
    assert sum(len(chunk.frame) for chunk in table.iter_chunks([], table.columns)) == 12_001


def test_init_writes_settings_that_load_whatever_the_names(tmp_path):
    names = ["a.b", "a", 'say "hi"', "back\\slash", "two\nlines", "[x] = #", "😀\x7f", "{id}", "*"]
    columns = dict.fromkeys(names, "ab" * 6) | {"new\nid": range(12), "Kø'y\"": "pq" * 6}
    (tmp_path / "Été 2024.csv").write_bytes(to_csv(columns).encode())
    result = CliRunner().invoke(app, ["init", str(tmp_path / "Été 2024.csv"), "--label", "kø'y\""])
    (tmp_path / "out.toml").write_bytes(result.stdout_bytes)
    settings = load_settings(tmp_path / "out.toml")
    assert settings.features == dict.fromkeys(names, "categorical")
    assert (settings.events.label, settings.events.id) == ("Kø'y\"", "new\nid")


def test_init_writes_adaptive_mode_and_bins_skewed_numbers(tmp_path):
    heights = [rng.gauss(0, 1) for _ in ROWS]
    columns = {"height": heights, "amount": [9**height for height in heights], "y": "pq" * 150}
    (tmp_path / "rows.csv").write_text(to_csv(columns))
    result = CliRunner().invoke(app, ["init", str(tmp_path / "rows.csv"), "--label", "y"])
    (tmp_path / "out.toml").write_bytes(result.stdout_bytes)
    settings = load_settings(tmp_path / "out.toml")
    assert settings.features == {"height": "gaussian", "amount": "binned"}
    assert settings.model.adaptive and settings.model.interactions


def test_init_names_the_nearest_label():
    result = CliRunner().invoke(app, ["init", "configs/golf.csv", "--label", "Paly"])
    assert result.exit_code == 2
    assert "did you mean 'Play'?" in result.stderr


def test_a_pipe_gives_its_sample_and_then_every_row():
    code = (
        "from stream_nb.sources.files import open_table; table = open_table('-');"
        "print(len(table.sample), table.get_progress(),"
        " sum(chunk.frame['x'].sum() for chunk in table.iter_chunks(['x'], table.columns)))"
    )
    content = gzip.compress(b"x,y\n" + b"1,abcdefg\n" * 300_000)
    output = subprocess.check_output([sys.executable, "-c", code], input=content)
    assert output.split() == [b"10000", b"None", b"300000.0"]
