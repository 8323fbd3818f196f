#!/bin/sh
# Installs the locked versions into a new virtual environment. Run it in the source directory.
set -eu
UV_PROJECT_ENVIRONMENT="$1" uv sync --frozen --no-dev --no-editable --no-cache
# numba and Python check their caches against a source file's mtime, which image layers truncate.
find "$1" -name '*.py' -exec touch -t 202001010000 {} +
"$1/bin/python" -m compileall -q -j 0 "$1/lib" > /dev/null || true  # Some packages ship invalid files.
