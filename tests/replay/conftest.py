import json

import numpy as np
import polars as pl
import pytest
import tomli_w
from typer.testing import CliRunner

from stream_nb.cli import app


@pytest.fixture
def cli():
    def invoke(*arguments, status=0):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return invoke


@pytest.fixture
def replay_json(cli):
    """Returns the output of `replay --json`, which must be strict JSON."""

    def run(*arguments):
        stdout = cli("replay", *arguments, "--json").stdout
        return json.loads(stdout, parse_constant=pytest.fail)

    return run


@pytest.fixture
def write_file(tmp_path):
    """Writes text, or settings given as a dict."""

    def write_content(name, content):
        text = content if isinstance(content, str) else tomli_w.dumps(content)
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return write_content


@pytest.fixture
def frame():
    """Its third class appears late, and some numbers and labels are missing."""
    rng, rows = np.random.default_rng(0), 600
    codes = np.concatenate([rng.integers(2, size=400), rng.integers(3, size=200)])
    return pl.DataFrame(
        {
            "id": [f"event-{row}" for row in range(rows)],
            "x": pl.Series(codes + rng.normal(size=rows)).scatter([7, 90], None),
            "colour": np.array(["red", "green", "blue", "grey"])[
                codes + rng.integers(2, size=rows)
            ],
            "y": pl.Series(np.array(["a", "b", "id"])[codes]).scatter([5, 500], None),
        }
    )
