import os
import subprocess
import sys

import pytest

SCRIPT = """
from stream_nb.kernel.compiler import compile_entry

@compile_entry
def double(value):
    return 2 * value

if __name__ == "__main__":
    print(double(21), double.stats.cache_hits.total())
"""
# With a file size limit, writes fail as they do on a full disk.
LIMIT_FILE_SIZE = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))\n"


def run_script(directory, cache_directory, prefix=""):
    (directory / "script.py").write_text(prefix + SCRIPT)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache_directory)}
    command = [sys.executable, "-B", directory / "script.py"]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=True)


def test_the_second_start_uses_the_cache_and_a_damaged_cache_is_ignored(tmp_path):
    assert run_script(tmp_path, tmp_path / "cache").stdout == "42 0\n"
    assert run_script(tmp_path, tmp_path / "cache").stdout == "42 1\n"
    for path in (tmp_path / "cache").rglob("*.nbc"):
        path.write_bytes(b"")
    assert run_script(tmp_path, tmp_path / "cache").stdout == "42 0\n"


@pytest.mark.parametrize(("name", "prefix"), [("script.py/cache", ""), ("cache", LIMIT_FILE_SIZE)])
def test_an_unwritable_cache_is_named_and_not_replaced(tmp_path, name, prefix):
    result = run_script(tmp_path, tmp_path / name, prefix)
    assert result.stdout == "42 0\n"
    assert f"Cannot use the compile cache {tmp_path / name}" in result.stderr
    assert not list(tmp_path.rglob("*.nb[ci]"))
