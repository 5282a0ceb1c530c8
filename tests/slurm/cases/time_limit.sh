# shellcheck shell=bash disable=SC2016,SC2154
# The time limit, and the signal before it. This takes over a minute, so all of it is one case.

case_a_job_is_warned_and_then_stopped() {
  script task.sh "trap 'echo \"\$1 got USR1\"; exit' USR1" 'while true; do sleep 0.1; done'
  script steps.sh "trap 'echo the script got USR1' USR1" 'srun ./task.sh "the step"'
  submit --time 1 -e /dev/null --wrap 'echo started; sleep 500; echo not stopped'
  local stopped=$job
  submit --time 1 -e /dev/null --signal B:USR1@20 task.sh 'the script'
  local script_warned=$job
  submit --time 1 -e /dev/null --signal USR1@20 steps.sh
  outcome "$job"
  outcome "$script_warned"
  outcome "$stopped"
  run squeue -h -t all -j "$stopped" -o '%t %T %r'
}
