# shellcheck shell=bash disable=SC2016,SC2154
# A job that runs again.

case_a_requeued_job_runs_again_under_its_id() {
  script job.sh 'echo "job $SLURM_JOB_ID, restart ${SLURM_RESTART_COUNT-unset}"' '[ -e .started ] && exit' "$STAY"
  submit --requeue --open-mode append -e /dev/null job.sh
  await_file .started
  run scontrol requeue "$job"
  await grep -q 'restart 1' "slurm-$job.out"
  await_end "$job"
  fields "$job" JobState Restarts
}

case_an_unknown_job_cannot_be_requeued() {
  exits 1 scontrol requeue 99999 2>.stderr
  run grep -o 'Invalid job id specified' .stderr
}
