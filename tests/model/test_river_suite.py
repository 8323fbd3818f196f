"""Runs river's own Naive Bayes tests, from its source package, against the presets."""

import hashlib
import re
import subprocess
import sys
import tarfile
import tomllib
from importlib.metadata import version
from pathlib import Path
from urllib.request import urlopen

import platformdirs

from stream_nb.serialization import write_atomically

LOCK_PATH = Path(__file__).parents[2] / "uv.lock"
MIN_TEST_COUNT = 60
# Changes the import, then runs pytest.
RUNNER = """
import sys
import pytest
from river import naive_bayes
from stream_nb.model.presets import PRESETS

vars(naive_bayes).update(PRESETS)
sys.exit(pytest.main(["tests/naive_bayes", "-q", "--tb=short", "-p", "no:cacheprovider"]))
"""


def fetch_source_package():
    """Returns the path of the archive that uv.lock lists, which is downloaded once."""
    packages = tomllib.loads(LOCK_PATH.read_text())["package"]
    [river] = [package for package in packages if package["name"] == "river"]
    assert river["version"] == version("river"), "the installed river differs from uv.lock"
    directory = platformdirs.user_cache_path("stream-nb", ensure_exists=True)
    path = directory / f"river-{river['version']}.tar.gz"
    if not path.exists():
        with urlopen(river["sdist"]["url"], timeout=120) as response:
            data = response.read()
        assert f"sha256:{hashlib.sha256(data).hexdigest()}" == river["sdist"]["hash"]
        write_atomically(path, data)
    return path


def test_rivers_naive_bayes_tests_pass_with_the_import_changed(tmp_path):
    with tarfile.open(fetch_source_package()) as archive:
        # Without river's own sources, the tests import the installed package.
        members = [item for item in archive if re.match(r"[^/]+/(tests/|conftest\.py)", item.name)]
        archive.extractall(tmp_path, members, filter="data")
    [root] = tmp_path.iterdir()
    result = subprocess.run(
        [sys.executable, "-c", RUNNER], cwd=root, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert int(re.search(r"(\d+) passed", result.stdout)[1]) >= MIN_TEST_COUNT
    assert "skipped" not in result.stdout
