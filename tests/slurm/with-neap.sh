#!/usr/bin/env bash
# Runs a command beside a neap cluster of the shape that with-slurm.sh gives Slurm, with neap's Slurm commands on PATH.
#
#   with-neap.sh NEAP GPUS FIRST_JOB_ID BACKUP COMMAND...
#
# neap has no setting for the first job's id, so the lower ids are used up. That is slow, so the first cluster leaves
# a backup in the file BACKUP, from which the others start.
set -euo pipefail
neap=$1
gpus=$2
first_job_id=$3
backup=$4
shift 4

work=$(mktemp -d)
export NEAP_DIR=$work/state
trap '"$neap" down >&2; rm -rf "$work"' EXIT

up() { "$neap" up --nodes 2 --cpu 4 --mem 4G --yield off --dashboard off 9>&-; }

use_up_ids() {
  local ids
  mapfile -t ids < <(seq $((first_job_id - 1)))
  printf '%s\n' "${ids[@]}" | xargs --max-procs 8 -I '{}' "$neap" submit --suspended -- true >/dev/null
  "$neap" cancel "${ids[@]}" >/dev/null
  # The wait fails, because the jobs were cancelled.
  "$neap" wait "${ids[@]}" &>/dev/null || true
}

{
  "$neap" slurm install "$work/commands"
  flock 9
  if [[ -e $backup ]]; then
    flock --unlock 9
    "$neap" restore "$backup"
    up
  else
    up
    use_up_ids
    "$neap" backup "$backup"
  fi
  if ((gpus > 0)); then
    "$neap" node set node-1 --resource "gpu=$gpus"
    "$neap" node set node-2 --resource "gpu=$gpus"
  fi
} >&2 9>"$backup.lock"

PATH=$work/commands:$PATH "$@"
