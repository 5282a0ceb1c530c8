# shellcheck shell=bash disable=SC2016,SC2154
# What scontrol shows and changes.

case_a_running_job() {
  start_job -J shown -c 2 --mem 200M --time 90 --comment noted
  fields "$job" JobId JobName UserId JobState Reason ExitCode Partition TimeLimit NodeList BatchHost NumNodes NumCPUs NumTasks \
    CPUs/Task MinMemoryNode WorkDir Comment SubmitTime StartTime
}

case_a_waiting_job_and_its_files() {
  script job.sh true
  submit --hold job.sh
  fields "$job" JobState Reason StartTime Command StdIn StdOut StdErr
  submit --hold --no-requeue -o %x-%j.out -e other.err job.sh
  fields "$job" Requeue StdOut StdErr
}

case_an_ended_job() {
  local command
  for command in true 'exit 3'; do
    complete_job -o /dev/null --wrap "$command"
    fields "$job" JobState Reason ExitCode EndTime
  done
}

case_records_begin_with_the_id_and_end_with_an_empty_line() {
  held_job -J first
  local first=$job
  held_job -J second
  scontrol show job "$job" | sed -E 's/^   .*/   FIELDS/' | uniq
  scontrol show job | grep -E "^JobId=($first|$job) "
  scontrol -o show job "$job" | wc -l
  scontrol show "jobid=$job" | sed -n 1p
}

case_an_unknown_job_or_command_is_an_error() {
  exits 1 scontrol show job 99999 2>.stderr
  run grep -o 'Invalid job id specified' .stderr
  exits 1 scontrol hold 99999
  exits 1 scontrol nonsense
}

case_the_settings_that_tools_read() {
  scontrol show config >.config
  run grep '^MinJobAge ' .config
  # The largest array is each site's choice.
  grep '^MaxArraySize ' .config | sed -E 's/[0-9]+$/NUMBER/'
}

case_hostnames_expands_a_list() {
  local list
  for list in node-1 'node-[1-2]' 'a,b' 'n[08-11,20],gpu3' 'rack[1-2]-n[1-2]'; do
    run scontrol show hostnames "$list"
  done
  run scontrol show hostname 'node-[1-2]'
  SLURM_NODELIST='n[1-3]' SLURM_JOB_NODELIST='n[1-3]' run scontrol show hostnames
}

case_hostlist_folds_names() {
  run scontrol show hostlist n1,n2,n3,n5,gpu01,gpu02
}

case_update_changes_the_time_limit() {
  held_job --time 10
  run scontrol update JobId="$job" TimeLimit=20
  describe %l
}

case_a_node() {
  start_job -c 3
  scontrol show node node-1 | grep -oE '\b(NodeName|CPUAlloc|CPUTot|RealMemory|State)=[^ ]*'
}
