# shellcheck shell=bash disable=SC2016,SC2154
# srun outside a job, where it makes one.

case_the_streams_stay_apart() {
  run srun sh -c 'echo out; echo err >&2' 2>.stderr
  run grep -x err .stderr
}

case_arguments_arrive_unchanged() {
  run srun printf '<%s>\n' 'two words' '' '$HOME' -n 2
  run srun -n 1 -- printf 'no newline'
}

case_it_exits_as_the_task_did() {
  exits 3 srun sh -c 'exit 3'
  exits 137 srun sh -c 'kill -KILL $$'
  exits 2 srun -n 3 sh -c 'exit $SLURM_PROCID'
}

case_a_missing_program_fails() {
  exits 2 srun no-such-program
}

case_a_bad_request_is_refused() {
  exits 1 srun
  exits 1 srun --mem 1T true
  exits 255 srun --no-such-option true
}

case_stdin_reaches_every_task() {
  run srun cat <<<$'one\ntwo'
  run sorted srun -n 2 -l cat <<<'for both'
  run srun --input none cat <<<'for nobody'
  echo 'from a file' >input
  run srun --input input cat
}

case_large_and_binary_data_pass_unchanged() {
  { seq 200000 && printf '\0\377\r\n'; } >.data
  srun cat <.data >.copy
  run cmp .data .copy
}

case_labels_give_the_rank() {
  run sorted srun -n 2 -l sh -c 'echo first; echo second'
  run sorted srun -n 2 --label --unbuffered echo hello
}

case_tasks_spread_over_the_nodes() {
  run sorted srun -N 2 -l printenv SLURMD_NODENAME
  run sorted srun -N 2 --ntasks-per-node 2 sh -c 'echo $SLURM_PROCID $SLURM_LOCALID $SLURM_NODEID $SLURMD_NODENAME'
  run sorted srun -N 2 -n 3 sh -c 'echo $SLURM_PROCID $SLURM_LOCALID $SLURM_NODEID $SLURM_TASKS_PER_NODE'
}

case_a_task_has_the_variables_of_its_job() {
  run srun -w node-2 -c 2 sh -c "$REMEMBER; $(variables JOB_ID JOB_NAME STEP_ID NTASKS NNODES JOB_NODELIST CPUS_PER_TASK CPUS_ON_NODE PROCID SUBMIT_DIR)"
}

case_a_task_has_the_environment_and_the_folder() {
  export A=1
  mkdir other
  run srun sh -c 'echo $A; pwd'
  run srun --chdir other --export ALL,B=2 sh -c 'echo $A $B; pwd'
  run srun --export NONE /bin/sh -c 'echo ${A-unset}'
}

case_output_can_go_to_files() {
  run srun -n 2 --output 'task-%t.out' --error 'task-%t.err' sh -c 'echo out $SLURM_PROCID; echo err >&2'
  run srun -o '%j-%s.out' sh -c "$REMEMBER; echo out"
  run srun -n 2 -o shared.out echo same
}

case_kill_on_bad_exit_stops_the_other_tasks() {
  script task.sh 'if [ "$SLURM_PROCID" = 0 ]; then sleep 1; exit 3; fi' 'sleep 30' 'echo not stopped'
  if srun -K -n 2 ./task.sh; then echo succeeded; else echo failed; fi
}

case_the_other_tasks_go_on_by_default() {
  exits 3 srun -n 2 sh -c '[ $SLURM_PROCID = 0 ] && exit 3; sleep 1; echo went on'
}

case_pty_gives_the_task_a_terminal() {
  script task.sh 'test -t 0 && test -t 1 && echo a terminal >seen' 'exit 4'
  # An end of input would reach the terminal as Ctrl-D, so stdin is a pipe that stays open.
  mkfifo .keyboard
  exits 4 eval 'command script --quiet --return --command "srun --pty ./task.sh" /dev/null >&2' <>.keyboard
  run srun sh -c 'test -t 1 || echo no terminal'
}

case_its_job_is_listed_and_accounted() {
  srun -J by-srun -w node-1 sh -c "$REMEMBER; $STAY; exit 3" &
  await_file .started
  job=$(<"$RECORD/jobs")
  await prints R squeue -h -j "$job" -o %t
  describe '%i %j %T %N'
  let_go
  wait $! || echo "srun exited with $?"
  outcome "$job"
}

case_ending_srun_ends_its_job() {
  srun sh -c "$REMEMBER; $STAY" &
  await_file .started
  kill -TERM $!
  wait $! || echo 'srun failed'
  await_end "$(<"$RECORD/jobs")"
}
