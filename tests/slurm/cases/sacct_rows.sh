# shellcheck shell=bash disable=SC2016,SC2154
# Which jobs and steps sacct lists.

case_a_step_can_be_asked_for() {
  # submitit asks like this, and reads the row of the job.
  accounted_job --wrap 'srun true'
  run sacct -X -o JobID,State,NodeList --parsable2 -j "$job.0"
}

case_waiting_and_running_jobs_are_listed() {
  start_job
  local running=$job
  held_job
  await prints $'RUNNING\nPENDING' sacct -X -n -P -j "$running,$job" -o State
  run sacct -X -P -j "$running,$job" -o JobID,State,ExitCode,NodeList,Start,End
}

case_jobs_can_be_listed_or_repeated() {
  accounted_job --wrap true
  local first=$job
  accounted_job --wrap false
  run sacct -X -n -P -o JobID,State -j "$job,$first"
  run sacct -X -n -P -o JobID,State -j "$first" -j "$job"
  run sacct -X -n -P -o JobID,State "--job=$first,99999"
}

case_an_unknown_job_is_no_error() {
  run sacct -j 99999
  run sacct -j 99999 -n
  run sacct -j 99999 -P -o JobID,State
}

case_names_users_states_and_times_filter() {
  complete_job -J filtered -o /dev/null --wrap true
  local first=$job
  complete_job -J filtered -o /dev/null --wrap false
  local second=$job
  complete_job -J filtered-out -o /dev/null --wrap true
  await is_accounted "$first,$second,$job" 3
  local query=(sacct -X -n -P -o 'JobID,State' --name filtered)
  run "${query[@]}" -S now-1hour
  run "${query[@]}" -S now-1hour -u "$USER"
  run "${query[@]}" -S now-1hour -u nobody
  run "${query[@]}" -S now-1hour -E now+1minutes --state FAILED
  run "${query[@]}" -S now-1hour -E now+1minutes -s cd,f
  run "${query[@]}" --starttime 2001-01-01 --endtime 2001-01-02T03:04
}

case_the_query_of_snakemake() {
  accounted_job -J 6c1f-run --wrap true
  # Times are whole seconds, and a job that was submitted in the second of --endtime is left out.
  sleep 1
  run sacct -X --parsable2 --clusters all --noheader --format=JobIdRaw,State \
    --starttime "$(date -d '2 days ago' +%Y-%m-%dT%H:00:00)" --endtime now --name 6c1f-run
  exits 1 sacct -nu "$USER" -o account%256 '|' tail -1
}
