#!/usr/bin/env bash
# Runs cases of one file, one after the other, on whatever cluster the Slurm commands on PATH lead to.
#
#   run-cases.sh FILE FOLDER SECONDS_FOR_EACH CASE...
#
# A case runs in FOLDER/CASE/work, and leaves these in FOLDER/CASE:
#
#   transcript  its stdout, and then the files that it and its jobs wrote, except scripts (*.sh) and hidden files
#   stderr      which is not compared
#   jobs        the ids of its jobs, in the order of their submission
#   surprises   what did not go as the case expects
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
file=$1
folder=$2
seconds=$3
shift 3

print_files() {
  local path
  find . -type f ! -name '.*' ! -name '*.sh' | sort | while read -r path; do
    echo "--- ${path#./}"
    cat "$path"
  done
}

for name in "$@"; do
  record=$folder/$name
  mkdir -p "$record/work"
  cd "$record/work"
  touch "$record/jobs" "$record/surprises"
  exec 2>"$record/stderr"

  # shellcheck disable=SC2016 # The inner shell expands these.
  RECORD=$record timeout --kill-after 5 "$seconds" bash -euo pipefail -c 'source "$1"; source "$2"; "case_$3"' \
    "$name" "$here/vocabulary.sh" "$file" "$name" </dev/null >"$record/output" ||
    echo "The case broke off with exit code $?. After $seconds s, that is 124." >>"$record/surprises"

  # The next case must find the cluster empty.
  # shellcheck disable=SC2016
  timeout "$seconds" bash -c 'while [[ $(squeue --noheader) ]]; do scancel --user "$USER"; sleep 0.2; done' ||
    echo "Its jobs could not be cancelled." >>"$record/surprises"

  { cat "$record/output" && print_files; } >"$record/transcript"
done
