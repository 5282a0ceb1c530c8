# shellcheck shell=bash disable=SC2016,SC2154
# Job arrays.

case_each_task_has_its_variables_and_its_file() {
  complete_job --array 1-3 --wrap "$(variables ARRAY_JOB_ID ARRAY_TASK_ID ARRAY_TASK_MIN ARRAY_TASK_MAX ARRAY_TASK_COUNT ARRAY_TASK_STEP)"
}

case_indices_can_be_lists_and_have_steps() {
  complete_job --array 0,4,7-8 -o 'list-%a.out' --wrap "$(variables ARRAY_TASK_MIN ARRAY_TASK_MAX ARRAY_TASK_COUNT)"
  complete_job -a 1-10:4 -o 'step-%A-%3a.out' --wrap "$(variables ARRAY_TASK_ID ARRAY_TASK_MAX ARRAY_TASK_STEP)"
}

case_an_array_of_one_task_is_still_an_array() {
  submit --array 0 --wrap "$(variables ARRAY_JOB_ID ARRAY_TASK_ID)"
  outcome "$job"
}

case_bad_indices_are_refused() {
  exits 1 sbatch --array 3-1 --wrap true
  exits 1 sbatch --array some --wrap true
  exits 1 sbatch --array 1-3:0 --wrap true
  run squeue --noheader
}

case_all_tasks_can_append_to_one_file() {
  complete_job --array 1-3 -o .all --open-mode append --wrap 'echo task $SLURM_ARRAY_TASK_ID'
  run sort .all
}

case_each_task_has_a_plain_id_of_its_own() {
  submit --array 1-3 -o '.out-%j' --wrap 'echo "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID|$SLURM_JOB_ID"'
  await_accounts "$job" 3
  sacct -X -n -P -j "$job" -o JobID,JobIDRaw | sort >.accounted
  sort .out-* >.seen
  run diff .accounted .seen
  local task raw
  while IFS='|' read -r task raw; do
    [[ $raw =~ ^[0-9]+$ ]]
    echo "$task has the file of $(cut -d '|' -f 1 ".out-$raw")"
    # One task may have the id of the whole array, which then selects all tasks.
    sacct -X -n -P -j "$raw" -o JobID | grep -x "$task"
  done <.accounted
}

case_waiting_tasks_are_one_row() {
  local indices
  for indices in 1-5 1,3,8-9 0-8:2 1-5%2; do
    held_job --array "$indices"
    describe '%i %F %K %t'
  done
  run squeue --noheader --array --jobs "$job" --format '%i %F %K %t'
}

case_a_limit_holds_tasks_back() {
  submit --array 1-5%2 -o /dev/null --wrap "touch .task-\$SLURM_ARRAY_TASK_ID; $STAY"
  await_file .task-1 .task-2
  await prints $'PD\nR\nR' sorted squeue -h -j "$job" -o %t
  await prints JobArrayTaskLimit squeue -h -j "$job" -t PD -o %r
  run sorted squeue -h -j "$job" -o '%i %t'
  run sorted squeue -h -r -j "$job" -o '%i %t'
  run squeue -h -j "${job}_2" -o '%i %t'
  await prints $'PENDING\nRUNNING\nRUNNING' sorted sacct -X -n -P -j "$job" -o State
  await prints "$(printf '%s\n' "$job"_{1,2,'[3-5%2]'})" sorted sacct -X -n -P -j "$job" -o JobID
  let_go
  outcome "$job" 5
}

case_each_task_has_its_own_outcome() {
  submit --array 0-2 -o /dev/null --wrap 'exit $SLURM_ARRAY_TASK_ID'
  outcome "$job" 3
  run sacct -X -n -P -j "${job}_1" -o JobID,State,ExitCode
  run sorted squeue -h -r -t all -j "$job" -o '%i %t'
  fields "${job}_2" ArrayJobId ArrayTaskId JobState ExitCode
}

case_one_running_task_can_be_cancelled() {
  submit --array 1-3 -o /dev/null --wrap "touch .task-\$SLURM_ARRAY_TASK_ID; $STAY"
  await_file .task-{1,2,3}
  run scancel "${job}_2"
  await prints "${job}_1"$'\n'"${job}_3" sorted squeue -h -j "$job" -o %i
  let_go
  outcome "$job" 3
}

case_waiting_tasks_can_be_cancelled() {
  held_job --array 1-6
  run scancel "${job}_2" "${job}_[4-5]"
  describe %i
  run scancel "$job"
  await_end "$job"
}
