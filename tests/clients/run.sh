#!/usr/bin/env bash
# Runs unmodified workflow tools on a private neap cluster, through neap's Slurm commands.
#
#   run.sh NEAP_BINARY [PYTEST_ARGUMENT...]    for example: run.sh target/debug/neap -k 'nextflow or parsl'
#   run.sh --slurm [PYTEST_ARGUMENT...]        the same tests on a real Slurm, which shows that they expect what Slurm does
#
# Paths among pytest's arguments start from this folder, as in test_psij.py or native.
set -euo pipefail
if (($# == 0)); then
  echo "usage: run.sh NEAP_BINARY|--slurm [PYTEST_ARGUMENT...]" >&2
  exit 2
fi
here=$(dirname "$(realpath "$0")")
target=$1
shift

tools=$("$here/get-tools.sh")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export PATH=$tools:$PATH PYTHONDONTWRITEBYTECODE=1
# The tests cancel every job that they find, so they run only where this says that the cluster is theirs.
export NEAP_CLIENTS_PRIVATE_CLUSTER=1
pytest=(pytest -q -p no:cacheprovider)

if [[ $target == --slurm ]]; then
  unset NEAP_PROGRAM
  # Slurm is to find a job's orphans, to kill soon what ignores SIGTERM, and to hold a requeued job for less than 2 minutes.
  WITH_SLURM_CONF=$(printf '%s\n' ProctrackType=proctrack/pgid KillWait=5 AuthInfo=socket=/var/spool/slurm/munge.socket,cred_expire=10)
  export WITH_SLURM_CONF
  cd "$here"
  ../slurm/with-slurm.sh "${pytest[@]}" --ignore native "$@"
  exit
fi

NEAP_PROGRAM=$(realpath --canonicalize-existing "$target")
export NEAP_PROGRAM NEAP_DIR=$work/cluster
unset NEAP_URL NEAP_CREDS NEAP_CLUSTER NEAP_SLURM_SIZES
trap '"$NEAP_PROGRAM" down >/dev/null; rm -rf "$work"' EXIT
"$NEAP_PROGRAM" up --nodes 2 --cpu 4 --mem 4G --yield off --dashboard off >/dev/null
"$NEAP_PROGRAM" slurm install "$work/bin" >/dev/null
cd "$here"
PATH=$work/bin:$PATH "${pytest[@]}" "$@"
