# shellcheck shell=bash disable=SC2016,SC2154
# How sbatch takes a script, and what it answers.

case_the_answer_names_the_job() {
  script job.sh 'echo hello'
  run sbatch job.sh | tee .answer
  job=$(grep -oE '[0-9]+$' .answer)
  remember "$job"
  await_end "$job"
}

case_parsable_prints_only_the_id_and_quiet_nothing() {
  run sbatch --parsable --hold --wrap true | tee .answer
  remember "$(grep -xE '[0-9]+' .answer)"
  run sbatch --quiet --hold --wrap true
}

case_a_script_gets_its_arguments() {
  script job.sh 'printf "<%s>\n" "$@"'
  complete_job job.sh one 'two words' '' --mem=5 -J '$HOME'
}

case_a_script_can_come_on_stdin() {
  complete_job <<<$'#!/bin/sh\n#SBATCH --output=named.out\necho ran'
}

case_a_script_is_copied_at_submission() {
  script job.sh 'echo first version'
  submit --hold job.sh
  local changed=$job
  script job.sh 'echo second version'
  submit --hold job.sh
  rm job.sh
  run scontrol release "$changed,$job"
  await_end "$changed" "$job"
}

case_a_script_need_not_be_executable_and_names_its_interpreter() {
  printf '%s\n' '#!/usr/bin/awk -f' '#SBATCH -o awk.out' 'BEGIN { print "awk says", 6 * 7 }' >job.sh
  complete_job job.sh
  printf '%s\n' '#!/bin/bash -e' 'echo before' false 'echo after' >strict.sh
  submit strict.sh
  outcome "$job"
}

case_a_bad_script_is_refused() {
  echo 'echo no interpreter' >bare.sh
  exits 1 sbatch bare.sh
  printf '#!/bin/sh\r\necho from Windows\r\n' >crlf.sh
  exits 1 sbatch crlf.sh
  touch empty.sh
  exits 1 sbatch empty.sh
  exits 1 sbatch missing.sh
  exits 1 sbatch </dev/null
  script job.sh true
  exits 1 sbatch --wrap true job.sh
  run squeue --noheader
}

case_wrap_takes_a_whole_command_line() {
  complete_job --wrap 'echo "$SLURM_JOB_NAME" | tr a-z A-Z && for word in a "b c"; do echo "$word"; done; echo last >other'
}

case_a_job_reads_nothing_or_the_input_file() {
  complete_job --wrap 'cat; echo end' <<<'not for the job'
  echo 'from the file' >input
  complete_job --input input --wrap cat
}

case_wait_exits_as_the_job_did() {
  run sbatch --wait --parsable --output done.out --wrap "$REMEMBER; sleep 0.5; echo done"
  run cat done.out
  script job.sh "$REMEMBER" 'exit "$1"'
  exits 3 sbatch --wait job.sh 3
  exits 255 sbatch -W job.sh 255
}

case_wait_fails_if_a_signal_ends_the_job() {
  exits 1 sbatch --wait --output /dev/null --wrap "$REMEMBER; kill -KILL \$\$"
}

case_wait_for_an_array_gives_the_highest_exit_code() {
  exits 5 sbatch --quiet --wait --array 0,2,5 --output /dev/null --wrap 'exit $SLURM_ARRAY_TASK_ID'
}

case_test_only_submits_nothing() {
  run sbatch --test-only --job-name only-a-test --wrap 'touch ran'
  exits 1 sbatch --test-only --cpus-per-task 64 --wrap true
  run squeue --noheader --states all --name only-a-test
}
