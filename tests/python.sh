#!/bin/sh
# Builds the Python package, installs its wheel in a fresh environment, and runs its tests there against the given neap.
set -eu
NEAP_PROGRAM=$(realpath "$1")
export NEAP_PROGRAM PYTHONDONTWRITEBYTECODE=1
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

.tools/python/bin/python -m build --wheel --outdir "$work" messages/python >/dev/null
python3 -m venv "$work/env"
"$work/env/bin/pip" install --quiet --disable-pip-version-check --constraint messages/python/tools.txt "$work"/*.whl pytest
"$work/env/bin/python" -m pytest -q -p no:cacheprovider messages/python/tests
