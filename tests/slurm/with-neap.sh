#!/usr/bin/env bash
# Runs a command beside a neap cluster of the shape that with-slurm.sh gives Slurm, with neap's Slurm commands on PATH.
#
#   with-neap.sh NEAP GPUS FIRST_JOB_ID COMMAND...
set -euo pipefail
neap=$1
gpus=$2
first_job_id=$3
shift 3

work=$(mktemp -d)
export NEAP_DIR=$work/state
trap '"$neap" down >&2; rm -rf "$work"' EXIT

{
  "$neap" slurm install "$work/commands"
  "$neap" up --nodes 2 --cpu 4 --mem 4G --yield off --dashboard off
  if ((gpus > 0)); then
    "$neap" node set node-1 --resource "gpu=$gpus"
    "$neap" node set node-2 --resource "gpu=$gpus"
  fi
} >&2

# neap has no setting for the first job's id, so the lower ids are used up.
mapfile -t used_up < <(seq $((first_job_id - 1)))
printf '%s\n' "${used_up[@]}" | xargs --max-procs 8 -I '{}' "$neap" submit --suspended -- true >/dev/null
"$neap" cancel "${used_up[@]}" >/dev/null
# The wait fails, because the jobs were cancelled.
"$neap" wait "${used_up[@]}" &>/dev/null || true

PATH=$work/commands:$PATH "$@"
