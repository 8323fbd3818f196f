"""Runs a contender as a subprocess, and reads its elapsed time and peak memory (on Linux)."""

import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

STREAM_NB_COMMAND = (sys.executable, "-m", "stream_nb")


class MeasuredProcess:
    """As a context manager, it kills the subprocess on exit."""

    def __init__(self, *command, env=None):
        self._stdout, self._stderr = (tempfile.TemporaryFile("w+") for _ in range(2))  # noqa: SIM115
        self._started_at, self.seconds, self.megabytes = time.perf_counter(), 0.0, 0.0
        self.child = subprocess.Popen(
            list(map(str, command)), stdout=self._stdout, stderr=self._stderr, env=env
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.child.kill()
        self.child.wait()

    def is_running(self):
        """Raises if the process failed. Samples its memory, which is unreadable after its exit."""
        with suppress(OSError, TypeError):
            status = Path(f"/proc/{self.child.pid}/status").read_text()
            self.megabytes = int(re.search(r"VmHWM:\s+(\d+)", status)[1]) / 1024
        self.seconds = time.perf_counter() - self._started_at
        if self.child.poll():
            self._stderr.seek(0)
            raise RuntimeError(f"{self.child.args} failed:\n{self._stderr.read()}")
        return self.child.returncode is None

    def read_stdout(self):
        self._stdout.seek(0)
        return self._stdout.read()


def run_process(*command, env=None):
    with MeasuredProcess(*command, env=env) as process:
        while process.is_running():
            time.sleep(0.01)
    return process


def build_module_command(module, *arguments, python=sys.executable):
    return (python, "-m", f"benchmarks.{module}", *arguments)
