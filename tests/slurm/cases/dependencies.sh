# shellcheck shell=bash disable=SC2016,SC2154
# Jobs that wait for other jobs, or for a release.

await_reason() { await prints "PD $1" squeue --noheader --jobs "$job" --format '%t %r'; }

case_afterok_waits_for_a_success() {
  submit -o /dev/null --wrap "$STAY; echo first >>order"
  submit -o /dev/null --dependency "afterok:$job" --wrap 'echo second >>order'
  await_reason Dependency
  describe '%i %R %E'
  let_go
  outcome "$job"
}

case_afterok_never_runs_after_a_failure() {
  submit -o /dev/null --wrap "$STAY; exit 1"
  submit -o /dev/null -d "afterok:$job" --kill-on-invalid-dep=yes --wrap 'touch ran'
  let_go
  outcome "$job"
}

case_afterany_and_afternotok_run_after_a_failure() {
  submit -o /dev/null --wrap "$STAY; exit 1"
  local failing=$job
  submit -d "afterany:$failing" --wrap 'echo any'
  await_reason Dependency
  submit -d "afternotok:$failing" --wrap 'echo not ok'
  await_reason Dependency
  submit -d "$failing" --wrap 'echo a bare id means afterany'
  await_reason Dependency
  let_go
  await prints '' squeue --noheader
}

case_afternotok_never_runs_after_a_success() {
  submit -o /dev/null --wrap "$STAY"
  submit -o /dev/null -d "afternotok:$job" --kill-on-invalid-dep=yes --wrap 'touch ran'
  let_go
  outcome "$job"
}

case_all_of_several_dependencies_must_hold() {
  complete_job -o /dev/null --wrap true
  local ended=$job
  submit -o /dev/null --wrap "$STAY; echo slow >>order"
  local slow=$job
  submit -o /dev/null -d "afterok:$ended:$slow" --wrap 'echo waited >>order'
  await_reason Dependency
  submit -o /dev/null -d "afterany:$ended,afterok:$slow" --wrap 'echo waited >>order'
  await_reason Dependency
  let_go
  await prints '' squeue --noheader
}

case_afterok_waits_for_a_whole_array() {
  submit --array 1-3%1 -o /dev/null --wrap 'echo task $SLURM_ARRAY_TASK_ID >>order'
  complete_job -o /dev/null -d "afterok:$job" --wrap 'echo summary >>order'
}

case_aftercorr_waits_for_the_task_of_the_same_index() {
  submit --array 1-2 -o /dev/null --wrap "if [ \$SLURM_ARRAY_TASK_ID = 1 ]; then $STAY; fi"
  submit --array 1-2 -o /dev/null -d "aftercorr:$job" --wrap 'echo task $SLURM_ARRAY_TASK_ID >>order'
  await grep -qs task order
  let_go
  await_end "$job"
}

case_singleton_waits_for_jobs_of_the_same_name() {
  submit -J one-at-a-time -o /dev/null --wrap "$STAY; echo first >>order"
  submit -J one-at-a-time -o /dev/null -d singleton --wrap 'echo second >>order'
  await_reason Dependency
  let_go
  await_end "$job"
}

case_a_bad_dependency_is_refused() {
  exits 1 sbatch -d afterlunch:1 --wrap true
  exits 1 sbatch -d afterok: --wrap true
  run squeue --noheader
}

case_a_held_job_runs_once_it_is_released() {
  submit --hold --wrap 'echo ran'
  describe '%T %r'
  run scontrol release "$job"
  outcome "$job"
}

case_a_waiting_job_can_be_held() {
  submit -o /dev/null --wrap "$STAY"
  local first=$job
  submit -d "afterok:$first" --wrap 'echo ran'
  run scontrol hold "$job"
  let_go
  await_end "$first"
  describe %T
  run ls
  run scontrol release "$job"
  outcome "$job"
}
