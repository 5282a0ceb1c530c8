# shellcheck shell=bash disable=SC2016,SC2154
# Cancelling and signalling.

case_a_running_job_gets_sigterm() {
  script job.sh "trap 'echo got TERM; exit' TERM" "$STAY"
  submit -e /dev/null job.sh
  await_file .started
  run scancel "$job"
  await_accounts "$job"
  run sacct -X -n -P -j "$job" -o State
  run squeue -h -t all -j "$job" -o '%t %T'
}

case_a_cancelled_job_has_no_exit_code() {
  start_job
  run scancel "$job"
  outcome "$job"
  run sacct -j "$job" -X -o JobID,State
}

case_a_waiting_job_never_runs() {
  held_job
  run scancel "$job"
  outcome "$job"
}

case_several_jobs_can_be_named() {
  held_job
  local first=$job
  held_job
  local second=$job
  held_job
  run scancel "$first" "$second"
  run squeue -h -o %i
}

case_an_unknown_or_ended_job_is_no_error() {
  run scancel 99999
  run scancel -Q 99999
  complete_job -o /dev/null --wrap true
  run scancel "$job"
  run scancel -Q "$job"
  outcome "$job"
}

case_a_bad_request_is_refused() {
  held_job
  exits 1 scancel
  exits 1 scancel nonsense
  exits 1 scancel --signal NOSUCH "$job"
  describe %T
}

case_filters_choose_the_jobs() {
  start_job -J runs
  held_job -J one
  held_job -J two
  held_job -J two
  run scancel --name two
  run sorted squeue -h -o %j
  run scancel --user nobody
  run sorted squeue -h -o %j
  run scancel --state PENDING --user "$USER"
  run squeue -h -o %j
  run scancel -p "$PARTITION"
  await prints '' squeue -h
}

# Starts a job whose script and whose step each note the signals that they get. USR2 ends them.
start_listeners() {
  script step.sh "trap 'echo USR1 >>step' USR1" "trap 'echo USR2 >>step; exit' USR2" 'touch step' "$STAY"
  script job.sh "trap 'echo USR1 >>script' USR1" 'touch script' "(trap '' USR1 USR2; exec srun env --default-signal ./step.sh) &" \
    'until [ -e .go ]; do sleep 0.1; done' 'wait'
  submit -o /dev/null job.sh
  await_file .started
}

case_a_signal_goes_to_the_steps() {
  start_listeners
  run scancel --signal USR1 "$job"
  await test -s step
  run scancel "$job" --signal SIGUSR2
  await grep -q USR2 step
  let_go
  outcome "$job"
}

case_batch_sends_a_signal_to_the_script_alone() {
  start_listeners
  run scancel --batch --signal=USR1 "$job"
  await test -s script
  let_go
  outcome "$job"
}

case_full_sends_a_signal_to_the_script_and_the_steps() {
  start_listeners
  run scancel -f -s 10 "$job"
  await test -s script -a -s step
  let_go
  await_end "$job"
  # srun may pass its own signal on, so that the step gets it twice.
  sort -u -o step step
}

case_sigkill_cancels_the_job() {
  start_job
  run scancel --signal KILL "$job"
  await_accounts "$job"
  run sacct -X -n -P -j "$job" -o State
}

case_cancelling_ends_the_steps_on_every_node() {
  script step.sh "trap 'touch ended-\$SLURM_PROCID; exit' TERM" 'touch .task-$SLURM_PROCID' "$STAY"
  submit -N 2 -o /dev/null --wrap 'srun ./step.sh'
  await_file .task-0 .task-1
  run scancel "$job"
  await_file ended-0 ended-1
}

case_the_request_of_snakemake() {
  held_job
  run scancel "$job" --clusters=all
  await_end "$job"
}
