# shellcheck shell=bash disable=SC2034
# The words in which cases are written. A case is a function named case_*, and runs under `set -euo pipefail`.
# No wait has a limit of its own, since run-cases.sh limits the whole case.

# A job that runs this line stays until the case calls `let_go`.
readonly STAY='touch .started; until [ -e .go ]; do sleep 0.1; done'
# A task that runs this line makes the id of its job known, as `submit` does for a batch job.
# shellcheck disable=SC2016
readonly REMEMBER='echo $SLURM_JOB_ID >>$RECORD/jobs'

# exits CODE COMMAND...: puts a command, its output and its exit code into the transcript.
exits() {
  local expected=$1 code=0
  shift
  echo "\$ $*"
  echo "\$ $*" >&2
  "$@" || code=$?
  echo "[exit $code]"
  if ((code != expected)); then
    echo "'$*' exited with $code, not $expected." >>"$RECORD/surprises"
  fi
}

run() { exits 0 "$@"; }

sorted() { "$@" | sort; }

# script FILE LINE...: writes a bash script.
script() {
  printf '%s\n' '#!/bin/bash' "${@:2}" >"$1"
  chmod +x "$1"
}

# Makes a job's id known, so that the comparison can match it with the other side's.
remember() { echo "$1" >>"$RECORD/jobs"; }

# submit SBATCH_ARGUMENTS...: submits a job, and sets $job to its id.
submit() {
  echo "\$ sbatch $*"
  echo "\$ sbatch $*" >&2
  job=$(sbatch --parsable "$@")
  remember "$job"
}

# Submits a job, and waits for its end.
complete_job() {
  submit "$@"
  await_end "$job"
}

# Submits a job that stays on node-1 until `let_go`, and waits for its start.
start_job() {
  rm -f .started
  submit --nodelist node-1 --output /dev/null "$@" --wrap "$STAY"
  await_file .started
  await prints RUNNING squeue --noheader --jobs "$job" --format %T
}

# Submits a job that is held, and so never starts.
held_job() { submit --hold "$@" --wrap true; }

let_go() { touch .go; }

await() {
  echo "(waiting for: $*)" >&2
  until "$@"; do sleep 0.2; done
}

# prints TEXT COMMAND...: says whether the command prints exactly that.
prints() { [[ $("${@:2}") == "$1" ]]; }

await_file() {
  local file
  for file in "$@"; do
    await test -e "$file"
  done
}

has_left_the_queue() {
  local listed
  listed=$(squeue --noheader --jobs "$1" --format %i) && [[ -z $listed ]]
}

await_end() {
  local id
  for id in "$@"; do
    await has_left_the_queue "$id"
  done
}

is_accounted() {
  local states rows
  # Slurm can record a job's end some seconds before its description. Until then, the row has no partition.
  rows=$(sacct -X --noheader --parsable2 --jobs "$1" --format Partition | grep -c .)
  states=$(sacct --noheader --parsable2 --jobs "$1" --format State)
  ((rows >= $2)) && [[ ! $states =~ PENDING|RUNNING|REQUEUED ]]
}

# await_accounts JOB [ROWS]: waits until sacct knows of the job's end. Slurm's database lags behind its controller.
await_accounts() {
  await_end "$1"
  await is_accounted "$1" "${2:-1}"
}

# Submits a job to node-1, and waits until sacct knows of its end.
accounted_job() {
  submit --nodelist node-1 --output /dev/null "$@"
  await_accounts "$job"
}

# Waits for a job's end, and shows its state and its exit code.
outcome() {
  await_accounts "$1" "${2:-1}"
  run sorted sacct -X --noheader --parsable2 --jobs "$1" --format JobID,State,ExitCode
}

# Shows what squeue says of the latest job, in that format.
describe() { run squeue --noheader --jobs "$job" --format "$1"; }

# fields JOB KEY...: shows those fields of `scontrol show job`.
fields() {
  local text key
  echo "\$ scontrol show job $1"
  text=$(scontrol show job "$1")
  for key in "${@:2}"; do
    grep -oE "(^| )$key=[^ ]*" <<<"$text" | tr -d ' ' || echo "$key is missing"
  done
}

# variables NAME...: gives a line of shell that prints those variables, each with SLURM_ before its name.
variables() {
  # shellcheck disable=SC2016
  printf 'for name in %s; do echo "$name=$(printenv SLURM_$name || echo unset)"; done' "$*"
}

# A filter that hides the seconds of a run time below one minute, as squeue and sacct print it.
hide_seconds() { sed -E 's/(^|[ |])(0:|00:00:)[0-9]{2}\b/\1\2SS/g'; }
