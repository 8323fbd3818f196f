"""Compiles the demo's model in a second process, since numba uses only one core per process."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from stream_nb.demo.payments import create_demo_settings
from stream_nb.processor.precompile import precompile_model_kernels


@contextmanager
def precompile_in_background() -> Iterator[None]:
    """The worker loads the results from the compile cache, and compiles whatever is missing."""
    command = [sys.executable, "-P", "-m", __name__]
    output = subprocess.DEVNULL
    with subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            yield
        finally:
            process.kill()


if __name__ == "__main__":
    precompile_model_kernels(create_demo_settings("localhost"))
