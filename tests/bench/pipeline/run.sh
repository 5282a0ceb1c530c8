#!/usr/bin/env bash
# Runs one Nextflow pipeline three times, each on a fresh node of the same size, and prints `name value unit` lines:
# on a real Slurm, on neap with each request as a fixed size, and on neap with each request as a promised top.
#
#   run.sh NEAP_BINARY
#
#   NEAP_PIPELINE_SAMPLES  how many samples go through the 15 steps (8). With 2, it is a quick trial, and shows no gain
#
# It needs root, for Slurm, and 6 GiB of free memory.
set -euo pipefail
samples=${NEAP_PIPELINE_SAMPLES:-8}
if (($# != 1)) || [[ ! $samples =~ ^[1-9][0-9]*$ ]]; then
  echo "usage: [NEAP_PIPELINE_SAMPLES=NUMBER] run.sh NEAP_BINARY" >&2
  exit 2
fi
neap=$(realpath --canonicalize-existing "$1")
here=$(dirname "$(realpath "$0")")

# The node of the replayed workflows, with 1/32 of its 128 GiB. The CPUs are only booked: the tasks mostly wait.
cpus=64
memory_mib=4096
# Slurm schedules at once after each submission and each end, and backfills each second. It reserves nothing for a job
# that does not fit yet, so whatever fits starts.
slurm_settings=SchedulerParameters=sched_interval=1,sched_min_interval=0,batch_sched_delay=0,bf_interval=1,bf_resolution=1,bf_min_age_reserve=3600

tools=$("$here/../../clients/get-tools.sh")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export PATH=$tools:$PATH NXF_HOME=$work/nextflow PYTHONDONTWRITEBYTECODE=1
unset NEAP_URL NEAP_CREDS NEAP_CLUSTER NEAP_SLURM_SIZES

on_slurm() (
  mkdir "$work/slurm"
  cd "$work/slurm"
  WITH_SLURM_NODES=1 WITH_SLURM_CPUS=$cpus WITH_SLURM_MEMORY=$memory_mib WITH_SLURM_CONF=$slurm_settings \
    "$here/../../slurm/with-slurm.sh" python "$here/measure.py" slurm "$samples"
)

on_neap() (
  label=$1
  mkdir "$work/$label"
  cd "$work/$label"
  export NEAP_DIR=$PWD/cluster
  trap '"$neap" down >/dev/null' EXIT
  # Slurm does not yield to the machine's other programs either.
  "$neap" up --cpu "$cpus" --mem "${memory_mib}M" --yield off --dashboard off >/dev/null
  "$neap" slurm install "$PWD/bin" >/dev/null
  PATH=$PWD/bin:$PATH python "$here/measure.py" "$label" "$samples"
)

on_slurm | tee "$work/figures"
NEAP_SLURM_SIZES=fixed on_neap neap_fixed | tee -a "$work/figures"
on_neap neap | tee -a "$work/figures"

awk '{ figure[$1] = $2 } END {
  printf "gain_from_starting_sooner %.2f times\n", figure["slurm_makespan"] / figure["neap_fixed_makespan"]
  printf "gain_from_sizes %.2f times\n", figure["neap_fixed_makespan"] / figure["neap_makespan"]
  printf "gain %.2f times\n", figure["slurm_makespan"] / figure["neap_makespan"]
}' "$work/figures"
