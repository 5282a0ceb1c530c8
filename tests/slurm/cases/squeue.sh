# shellcheck shell=bash disable=SC2016,SC2154
# What squeue lists, and how.

# Makes one running job and one held job, whose id is $job.
two_jobs() {
  start_job -J a-rather-long-name -c 2 --mem 200M --time 90 --comment noted
  running=$job
  held_job -J waits --mem 1G --time 2-0
}

case_an_empty_queue_has_only_a_header() {
  run squeue
  run squeue -h
}

case_the_default_format() {
  two_jobs
  run squeue | hide_seconds
}

case_the_long_format() {
  two_jobs
  run squeue -l | hide_seconds
  run squeue --long --noheader | hide_seconds
}

case_the_fields_that_tools_read() {
  two_jobs
  run squeue -o '%i %t %T %M' | hide_seconds
  run squeue -O JobArrayID,StateCompact,Reason
}

case_fields_of_names_and_states() {
  two_jobs
  run squeue -o '%A|%F|%K|%j|%u|%U|%P|%r|%R|%k|%Z'
}

case_fields_of_sizes() {
  two_jobs
  run squeue -o '%C|%c|%D|%m|%N|%l|%b'
}

case_fields_of_times() {
  two_jobs
  run squeue -o '%V|%S|%e'
  describe %L
}

case_widths_pad_cut_and_align() {
  two_jobs
  run squeue -o '[%10i][%.10i][%5j][%.5j][%25j][%.3T][%2t]'
  run squeue --format='id=%i, %.8u is the user'
}

case_long_field_names_take_widths_and_suffixes() {
  two_jobs
  run squeue -O jobid,name,state,username,partition,numcpus,numnodes,timelimit,nodelist
  run squeue --Format 'JobID:8,Name:.6,State:.12|,Reason:'
  run squeue -h -O 'JobID:|,Name:|,MinMemory:'
}

case_a_variable_sets_the_format() {
  held_job
  SQUEUE_FORMAT='%i is %T' run squeue
}

case_states_filter() {
  complete_job -J ended -o /dev/null --wrap true
  local ended=$job states
  two_jobs
  for states in R pd RUNNING,PENDING CD all PD,R,S,CG,RS,SI,SO,ST,CF,RF,RH,RQ,SE F,CA,TO,OOM,NF,PR; do
    run squeue -h -j "$ended,$running,$job" -t "$states" -o '%j %t'
  done
  exits 1 squeue -t nonsense
}

case_jobs_names_users_and_nodes_filter() {
  two_jobs
  run squeue -h -o %j -j "$running"
  run squeue -h -o %j --job "$running,$job"
  run squeue -h -o %j --name waits,other
  run squeue -h -o %j -n wait
  run squeue -h -o %j --me
  run squeue -h -o %j -u "$USER"
  run squeue -h -o %j --user nobody
  run squeue -h -o %j -p "$PARTITION"
  run squeue -h -o %j -w node-1
  run squeue -h -o %j -w node-2
}

case_sort_orders_the_rows() {
  held_job -J b
  held_job -J c
  held_job -J a
  run squeue -h -o %j -S i
  run squeue -h -o %j --sort j
  run squeue -h -o %j -S -i
}

case_an_unknown_job_is_an_error_but_an_ended_one_is_not() {
  exits 1 squeue -j 99999 2>.stderr
  run grep -o 'Invalid job id specified' .stderr
  complete_job -o /dev/null --wrap true
  run squeue -j "$job"
  run squeue -h -j "$job,99999"
}

case_ended_jobs_have_a_state_and_a_reason() {
  complete_job -o /dev/null --wrap true
  run squeue -h -t all -j "$job" -O JobArrayID,StateCompact,Reason
  complete_job -o /dev/null --wrap 'exit 3'
  run squeue -h -t all -j "$job" -O JobArrayID,StateCompact,Reason
}

case_a_job_waits_for_resources() {
  start_job -c 4
  submit -w node-1 -o /dev/null --wrap true
  await prints 'PD (Resources)' squeue -h -j "$job" -o '%t %R'
}

case_a_job_on_two_nodes_is_one_row() {
  submit -N 2 -n 4 -o /dev/null --wrap "$STAY"
  await prints R squeue -h -j "$job" -o %t
  describe '%i %D %C %N %R'
}
