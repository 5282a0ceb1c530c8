# shellcheck shell=bash disable=SC2016,SC2154
# srun inside a batch job, where it starts a step.

# in_job 'SBATCH OPTIONS' LINE...: runs those lines as a job. Only their stdout is compared.
in_job() {
  script job.sh "${@:2}"
  printf '%s\n' "${@:2}"
  # shellcheck disable=SC2086 # The options are several words.
  complete_job -e .stderr $1 job.sh
  cat .stderr >&2
}

readonly PLACE='sh -c '\''echo $SLURM_PROCID $SLURM_LOCALID $SLURM_NODEID $SLURMD_NODENAME'\'

case_a_step_has_as_many_tasks_as_the_job() {
  in_job '' 'srun echo one'
  in_job '-N 1 -n 3' 'srun printenv SLURM_PROCID | sort'
}

case_a_step_spreads_over_the_nodes() {
  in_job '-N 2 --ntasks-per-node 2' "srun $PLACE | sort"
  in_job '-N 2' "srun $PLACE | sort"
}

case_a_step_can_take_part_of_the_job() {
  in_job '-N 2 --ntasks-per-node 2' 'srun -N 1 -n 1 echo one' "srun -n 2 $PLACE | sort" "srun -N 2 -n 2 --ntasks-per-node 1 $PLACE | sort" \
    'srun -N 1 -n 2 -w node-2 printenv SLURMD_NODENAME'
}

case_a_step_cannot_exceed_the_job() {
  in_job '-n 1' 'srun -n 2 echo ran; echo "exit $?"' 'srun -N 2 -n 2 echo ran; echo "exit $?"' 'srun -c 2 echo ran; echo "exit $?"'
}

case_a_task_has_the_variables_of_its_step() {
  script task.sh "$(variables JOB_ID JOB_NAME NTASKS NNODES JOB_NUM_NODES NODELIST JOB_NODELIST TASKS_PER_NODE NTASKS_PER_NODE CPUS_ON_NODE STEP_NUM_TASKS STEP_NODELIST)"
  in_job '-J steps -N 2 --ntasks-per-node 2' 'srun -l ./task.sh | grep ^3:'
}

case_steps_are_numbered() {
  in_job '' 'echo ${SLURM_STEP_ID-unset}' 'srun printenv SLURM_STEP_ID' 'srun printenv SLURM_STEP_ID SLURM_STEPID'
}

case_a_step_has_the_environment_and_the_folder_of_srun() {
  mkdir other
  in_job '' 'export A=1' 'cd other' "srun sh -c 'echo \$A; pwd'"
}

case_a_step_reads_stdin_and_gives_its_exit_code() {
  in_job '-N 2' 'echo hello | srun -l cat | sort' 'echo hello | srun --input none cat' \
    "srun sh -c 'exit \$((SLURM_PROCID + 3))'; echo \"exit \$?\""
}

case_a_failed_step_does_not_fail_the_job() {
  in_job '' 'srun false' 'echo went on'
  outcome "$job"
}

case_kill_on_bad_exit_stops_the_tasks_on_other_nodes() {
  script task.sh 'if [ "$SLURM_PROCID" = 0 ]; then sleep 1; exit 3; fi' 'sleep 30' 'echo not stopped'
  in_job '-N 2' 'srun --kill-on-bad-exit=1 ./task.sh || echo failed'
}

case_steps_can_run_side_by_side() {
  script meet.sh 'touch ".$1"' 'until [ -e ".$2" ]; do sleep 0.1; done' 'echo met'
  in_job '-N 1 -n 2' 'srun -n 1 --exclusive ./meet.sh a b &' 'srun -n 1 --exclusive ./meet.sh b a' wait
  in_job '-n 1' 'srun --overlap ./meet.sh c d &' 'srun --overlap ./meet.sh d c' wait
}

case_each_task_can_have_its_own_files() {
  in_job '-N 2' "srun --unbuffered --output %j_%t.out --error %j_%t.err sh -c 'echo out \$SLURM_PROCID; echo err >&2'" \
    'srun --output %J-%n-%N.out echo step'
}

case_a_step_of_an_array_names_its_files_by_the_task() {
  in_job '--array 1-2' 'srun --output %A_%a_%t.out printenv SLURM_ARRAY_TASK_ID'
}

case_a_step_needs_no_variable_but_the_id_of_the_job() {
  in_job '-c 2' 'id=$SLURM_JOB_ID' 'unset "${!SLURM_@}"' \
    'SLURM_JOB_ID=$id srun -n1 --cpu-bind=q --cpus-per-task 2 printenv SLURM_JOB_ID SLURM_CPUS_PER_TASK'
}

case_the_options_of_mpi_launchers_are_taken() {
  in_job '-N 2 --ntasks-per-node 2' 'srun -N 2 -n 2 --input none printenv SLURMD_NODENAME | sort' \
    'srun --ntasks-per-node=1 --kill-on-bad-exit --mpi=none --cpu-bind=none --ntasks=2 printenv SLURMD_NODENAME | sort'
}

case_jobid_starts_a_step_from_outside() {
  start_job
  run srun --jobid "$job" --overlap printenv SLURM_JOB_ID SLURMD_NODENAME
}
