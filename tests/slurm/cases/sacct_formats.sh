# shellcheck shell=bash disable=SC2016,SC2154
# The fields and formats of sacct. A job's default account is each site's choice, so jobs name theirs where it is shown.

case_the_default_format() {
  accounted_job -J a-rather-long-name -c 2 --account root --wrap 'exit 3'
  run sacct -j "$job" -X
}

case_the_script_has_a_row_of_its_own() {
  accounted_job --account root --wrap 'exit 3'
  run sacct -j "$job"
}

case_the_brief_and_parsable_formats() {
  accounted_job --wrap true
  run sacct -X -j "$job" -b
  run sacct -X -j "$job" -b -n
  run sacct -X -j "$job" -b -P
  run sacct -X -j "$job" --brief --parsable
  run sacct -j "$job" -b --parsable2 --noheader --allocations --delimiter ,
}

case_widths_pad_cut_and_align() {
  accounted_job -J a-rather-long-name --wrap true
  run sacct -X -j "$job" -o JobID%20,JobName%5,Partition%12,State%-12,User%-10,ExitCode%3
  run sacct -X -j "$job" -P -o JobName%5,State%20
}

case_fields_are_named_in_any_case() {
  accounted_job --wrap true
  run sacct -X -j "$job" --format=jobid,JOBIDRAW,state,nodelist,exitcode
  run sacct -X -j "$job" -o jobid -o state
  SACCT_FORMAT=jobname,state run sacct -X -j "$job"
  exits 1 sacct -j "$job" -o nonsense
}

case_fields_of_names_and_sizes() {
  accounted_job -J sized -c 2 --mem 200M --time 90 --comment 'rule align' --account root --wrap true
  run sacct -X -j "$job" -o JobName,User,Partition,Comment,NNodes,NCPUS,AllocCPUS,ReqMem,Timelimit,NodeList
  run sacct -X -j "$job" -P -o Account,Reason,WorkDir
}

case_fields_of_times() {
  accounted_job --wrap true
  run sacct -X -j "$job" -o Submit,Start,End,Elapsed | hide_seconds
}

case_fields_of_use() {
  # This Slurm measures no use, so only the headers and the forms can be compared.
  accounted_job --wrap true
  sacct -X -j "$job" -o TotalCPU,MaxRSS,CPUTime,ElapsedRaw | sed -n 1,2p
  sacct -X -n -P -j "$job" -o MaxRSS,TotalCPU | sed -E 's/00:00(:00|\.[0-9]{3})$/no time to speak of/'
}

case_a_signal_is_part_of_the_exit_code() {
  accounted_job --wrap 'kill -KILL $$'
  run sacct -X -n -P -j "$job" -o State,ExitCode
}
