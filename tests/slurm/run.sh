#!/usr/bin/env bash
# Runs each case in cases/ on Debian's Slurm and on neap, and compares what the two print. It needs root.
#
#   run.sh NEAP [PYTEST_OPTIONS...]
#
#   -s -k NAME           runs the cases with that name, and prints both transcripts
#   --transcripts=DIR    keeps the transcripts there
#   --slurm-twice        compares Slurm with a second Slurm, which shows whether a case is deterministic
set -euo pipefail
if (($# == 0)) || [[ ! -x $1 ]]; then
  echo "usage: run.sh NEAP [PYTEST_OPTIONS...], where NEAP is the path of neap's program" >&2
  exit 2
fi
here=$(cd "$(dirname "$0")" && pwd)
NEAP_PROGRAM=$(realpath "$1")
export NEAP_PROGRAM PYTHONDONTWRITEBYTECODE=1

if ((EUID != 0)) || ! unshare --net --uts --ipc --pid --mount-proc --fork true; then
  echo "SKIPPED: the comparison with Slurm needs root, and namespaces" >&2
  [[ -z ${CI:-} ]]
  exit
fi

exec "$here/../../.tools/python/bin/python" -m pytest -q -p no:cacheprovider --show-capture=no "$here" "${@:2}"
