"""Files as other tools write them give the same result through `replay`, `init` and `produce`."""

import decimal
import json
import shutil
import tomllib
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from stream_nb.replay import replay
from stream_nb.sources.files import blocks
from tests.support.broker import CLIENTS, create_unique_settings

FIXTURES = Path(__file__).parent.parent / "fixtures" / "files"
PAYMENT_FEATURES = {"amount": "gaussian", "shop": "categorical"}


def create_payments():
    rng = np.random.default_rng(0)
    is_fraud = rng.random(200) < 0.4
    amounts = (rng.normal(100, 20, 200) + 200 * is_fraud).round(2)
    shops, labels = rng.choice(["north", "south"], 200), np.where(is_fraud, "sí", "no")
    return pd.DataFrame({"amount": amounts, "shop": shops, "fraud": labels})


def copy_fixture(name):
    return lambda path: shutil.copy(FIXTURES / name, path)


def write_indexed_parquet(path):
    pd.read_csv(FIXTURES / "pandas_index.csv", index_col=0).rename_axis("n").to_parquet(path)


def write_parts(write_part):
    def write_directory(path):
        path.mkdir()
        for name in ("_SUCCESS", ".part-0.crc"):
            (path / name).write_bytes(b"\xff")
        (path / "part-0").touch()
        payments = create_payments()
        for number, rows in ((1, slice(1)), (2, slice(1, 120)), (10, slice(120, 200))):
            write_part(payments[rows], path / f"part-{number}")

    return write_directory


def write_partitions(write_part):
    def write_directory(path):
        for shop, rows in create_payments().groupby("shop"):
            (path / f"shop={shop}").mkdir(parents=True)
            write_part(rows.drop(columns="shop"), path / f"shop={shop}" / "part-0")

    return write_directory


def write_csv(frame, path):
    frame.to_csv(path, index=False)


def write_json_lines(frame, path):
    frame.to_json(path, orient="records", lines=True)


def write_parquet(frame, path):
    frame.to_parquet(path, index=False)


def write_misspelt_labels(write_frame):
    def write_file(path):
        payments = create_payments()
        rows = payments.index[payments["fraud"] == "sí"][:5]
        payments.loc[rows, "fraud"] = ["SÍ", "sí.", "\uff53í", " sí ", "si\u0301"]
        write_frame(payments, path)

    return write_file


def write_unusual_types(path):
    table = pa.Table.from_pandas(create_payments())
    for name, value, dtype in [
        ("india", 0, pa.timestamp("us", "+05:30")),
        ("utc", 0, pa.timestamp("ms", "Z")),
        ("expiry", 2_932_900, pa.date32()),  # In the year 10000.
        ("balance", decimal.Decimal(1), pa.decimal256(50, 2)),
    ]:
        table = table.append_column(name, pa.array([value] * 200, dtype))
    pq.write_table(table, path)


def write_long_ids(path):
    write_csv(create_payments().assign(ref=7_300_000_000_000_000_000 + np.arange(200)), path)


def write_spreadsheet_cells(path):
    payments = create_payments().astype({"amount": str})
    payments.loc[:1, "amount"] = ["#DIV/0!", "\uff11\uff12\uff10"]
    write_csv(payments, path)


@dataclass
class Export:
    write: object
    label: str = "fraud"
    features: dict = field(default_factory=PAYMENT_FEATURES.copy)
    options: tuple = ()
    accuracy: tuple = (0.95, 1)
    labelled_count: int = 200
    notice: str = ""


NOISE = {"label": "churn", "features": {"noise": "gaussian"}, "accuracy": (0.35, 0.65)}
CP1252 = ("--encoding", "windows-1252")
EXPORTS = {
    "pandas index": Export(
        copy_fixture("pandas_index.csv"), **NOISE, labelled_count=320, notice="row index"
    ),
    "pandas index in Parquet": Export(
        write_indexed_parquet, **NOISE, labelled_count=320, notice="row index"
    ),
    "Chinese text": Export(
        copy_fixture("chinese_reviews.csv"), "good", {"review": "multinomial"}, accuracy=(0.9, 1)
    ),
    "emoji": Export(
        copy_fixture("emoji_posts.csv"), "mood", {"text": "multinomial"}, accuracy=(0.9, 1)
    ),
    "R NA": Export(
        copy_fixture("r_missing_label.csv"), features={"amount": "gaussian"}, labelled_count=160
    ),
    "R row names": Export(copy_fixture("r_short_header.tsv"), notice="row index"),
    "MongoDB": Export(copy_fixture("mongo_export.jsonl")),
    "vectors": Export(
        copy_fixture("vectors.jsonl"), "y", {"features": "gaussian"}, accuracy=(0.9, 1)
    ),
    "Windows-1252": Export(
        copy_fixture("windows_1252.csv"),
        features={"Gebühr": "gaussian", "shop": "categorical"},
        options=CP1252,
    ),
    "nameless columns": Export(
        copy_fixture("nameless_columns.csv"),
        "kind",
        {"text": "multinomial"},
        CP1252,
        notice="'(column 3)' is left out",
    ),
    "no header": Export(
        copy_fixture("no_header.data"), "3", {"1": "gaussian", "2": "categorical"}, ("--no-header",)
    ),
    "CSV parts": Export(write_parts(write_csv)),
    "JSON parts": Export(write_parts(write_json_lines)),
    "Parquet parts": Export(write_parts(write_parquet)),
    "CSV partitions": Export(write_partitions(write_csv)),
    "JSON partitions": Export(write_partitions(write_json_lines)),
    "Parquet partitions": Export(write_partitions(write_parquet)),
    "long ids": Export(write_long_ids, notice="'ref' is left out: it looks like an id"),
    "CSV spellings": Export(write_misspelt_labels(write_csv), notice="'SÍ' is read as 'sí'"),
    "JSON spellings": Export(write_misspelt_labels(write_json_lines), notice="' sí ' is read as"),
    "Parquet types": Export(
        write_unusual_types,
        features={
            "amount": "gaussian",
            "shop": "categorical",
            "india": "datetime",
            "utc": "datetime",
        },
        notice="'balance' is left out: its decimals",
    ),
    "JSON array": Export(lambda path: create_payments().to_json(path, orient="records", indent=2)),
    "JSON columns": Export(lambda path: create_payments().to_json(path)),
    "spreadsheet cells": Export(write_spreadsheet_cells),
}


@pytest.mark.parametrize("name", EXPORTS)
def test_an_export_is_read_whole(name, cli, replay_json, broker, write_file, tmp_path):
    export, path = EXPORTS[name], tmp_path / "data"
    export.write(path)
    arguments = (path, *export.options)
    output = cli("replay", *arguments, "--label", export.label, "--json")
    result = json.loads(output.stdout)
    assert (result["labelled"], result["rejected"]) == (export.labelled_count, 0)
    assert len(result["classes"]) == 2
    assert export.accuracy[0] < result["accuracy"] <= export.accuracy[1]

    initialized = cli("init", *arguments, "--label", export.label)
    settings = tomllib.loads(initialized.stdout)
    assert settings["features"] == export.features
    assert export.notice in output.stderr and export.notice in initialized.stderr

    settings["kafka"] = create_unique_settings(broker, CLIENTS[0]).model_dump(exclude_defaults=True)
    settings["model"]["adaptive"] = False  # As in `replay` without settings.
    config = write_file("settings.toml", settings)
    cli("produce", *arguments, "-c", config)
    from_topic = replay_json("-c", config)
    for key in ("events", "labelled", "features", "classes", "log_loss"):
        assert from_topic[key] == result[key]


@pytest.mark.parametrize(
    ("name", "label", "message"),
    [
        ("windows_1252.csv", "fraud", "--encoding"),
        ("nameless_columns.csv", "kind", "line 2: not UTF-8"),
        ("no_header.data", "yes", "--no-header"),
    ],
)
@pytest.mark.parametrize("command", ["replay", "init", "crosscheck"])
def test_an_ambiguous_file_names_the_option(cli, command, name, label, message):
    assert message in cli(command, FIXTURES / name, "--label", label, status=2).stderr


def test_crosscheck_takes_the_file_options(cli):
    paths = [FIXTURES / "no_header.data"] * 2
    cli("crosscheck", *paths, "--no-header", "--encoding", "ascii", "--label", 3, "--limit", 220)
    stderr = cli("init", paths[0], "--encoding", "hex", "--label", 3, status=2).stderr
    assert "'hex' is not a known text encoding" in stderr


def test_parts_are_read_in_order_and_rejects_name_their_part(replay_json, cli, tmp_path):
    write_parts(write_csv)(directory := tmp_path / "parts")
    write_csv(create_payments(), whole := tmp_path / "whole.csv")
    expected = replay_json(whole, "--label", "fraud")
    assert replay_json(directory, "--label", "fraud") == expected
    paths = [directory / f"part-{number}" for number in (1, 2, 10)]
    assert replay_json(*paths, "--label", "fraud") == expected

    (directory / "part-11").write_text("fraud,shop,amount\nno,north,90.5\nno,north,much\n")
    result = replay_json(directory, "--label", "fraud", "--output", tmp_path / "out.csv")
    assert [(reject["file"], reject["line"]) for reject in result["first_rejects"]] == [(5, 3)]
    assert Counter(pd.read_csv(tmp_path / "out.csv")["file"]) == {2: 1, 3: 119, 4: 80, 5: 1}

    (directory / "part-12").write_text("amount,fraud\n1.5,no\n")
    stderr = cli("replay", directory, "--label", "fraud", status=2).stderr
    assert "part-12 has no column 'shop'" in stderr


def test_an_unreadable_parquet_column_matters_only_if_it_is_used(cli, write_file, tmp_path):
    write_unusual_types(path := tmp_path / "data")
    features = dict.fromkeys(["india", "utc", "expiry"], "categorical")
    config = write_file("settings.toml", {"events": {"label": "fraud"}, "features": features})
    assert "200 labelled" in cli("replay", path, "-c", config).stdout
    config = write_file(
        "settings.toml", {"events": {"label": "fraud"}, "features": {"balance": "gaussian"}}
    )
    assert "'balance' cannot be read" in cli("replay", path, "-c", config, status=2).stderr


def test_common_spellings_stay_different_classes(write_file):
    rows = [f"{row}.5,{'aAa'[row % 3]}\n" for row in range(30)]
    trial = replay(write_file("letters.csv", "x,y\n" + "".join(rows)), label="y")
    assert trial.model.class_counts == {"a": 20, "A": 10}
    assert "'a' and 'A' are both common" in trial.source.notices[-1]


def test_a_json_array_may_span_blocks(write_file, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 50)
    events = [{"x": row + 0.5, "note": '"], {é', "y": row % 2} for row in range(100)]
    trial = replay(write_file("events.json", json.dumps(events, ensure_ascii=False)), label="y")
    assert trial.model.class_counts == {0: 50, 1: 50}
