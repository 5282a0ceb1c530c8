# shellcheck shell=bash disable=SC2016,SC2154
# Where a batch job runs, and where its output goes.

readonly BOTH='echo out; echo err >&2; echo out again'

case_both_streams_go_to_one_file_by_default() {
  complete_job --wrap "$BOTH"
}

case_the_streams_can_be_parted_or_joined() {
  complete_job --output only.out --wrap "$BOTH"
  complete_job --error only.err --wrap "$BOTH"
  complete_job -o parted.out -e parted.err --wrap "$BOTH"
  complete_job -o same.log -e same.log --wrap "$BOTH"
  complete_job -o /dev/null -e kept.err --wrap "$BOTH"
}

case_patterns_name_the_job() {
  complete_job -J named -w node-2 -o '%x-%j.out' -e '%u-%N.err' --wrap "$BOTH"
  complete_job -o 'step-%J.out' --wrap "$BOTH"
}

case_patterns_can_pad_and_escape() {
  complete_job -o 'padded-%6j.out' -e '100%%-%j.err' --wrap "$BOTH"
}

case_patterns_of_an_array_in_a_plain_job() {
  complete_job -o '%A_%a.out' --wrap "$BOTH"
}

case_patterns_of_a_step_in_a_batch_job() {
  complete_job -o 'task-%t-node-%n-step-%s.out' --wrap "$BOTH"
}

case_a_file_is_truncated_unless_the_mode_is_append() {
  echo 'an old and rather long line' | tee default.out truncate.out append.out >append.err
  complete_job -o default.out --wrap "$BOTH"
  complete_job -o truncate.out --open-mode truncate --wrap "$BOTH"
  complete_job -o append.out -e append.err --open-mode=append --wrap "$BOTH"
}

case_a_silent_job_leaves_an_empty_file() {
  complete_job --wrap true
}

case_output_can_be_read_while_the_job_runs() {
  submit -o live.out --wrap "echo early; $STAY; echo late"
  await grep -qs early live.out
  run cat live.out
  let_go
  await_end "$job"
}

case_output_in_a_missing_folder_is_accepted_and_fails_the_job() {
  submit -o missing/job.out --wrap 'touch ran'
  await_accounts "$job"
  run sacct -X -n -P -j "$job" -o State
}

case_a_job_runs_where_it_was_submitted() {
  mkdir scripts 'two words'
  script scripts/job.sh pwd 'echo "$SLURM_SUBMIT_DIR"'
  cd 'two words' || return
  complete_job ../scripts/job.sh
}

case_chdir_moves_the_job_and_its_output() {
  mkdir relative absolute
  script job.sh pwd 'echo "$SLURM_SUBMIT_DIR"'
  complete_job --chdir relative job.sh
  complete_job -D "$PWD/absolute" -o inside.out -e "$PWD/outside.err" job.sh
}

case_the_umask_goes_along() {
  umask 027
  complete_job -o job.out --wrap 'umask; touch made'
  run stat --format '%n %a' made job.out
}
