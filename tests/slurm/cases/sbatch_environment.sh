# shellcheck shell=bash disable=SC2016,SC2154
# The variables that a batch script sees.

readonly SHOW='echo "A=${A-unset} B=${B-unset} C=${C-unset} job=$SLURM_JOB_ID"'

case_the_whole_environment_goes_along() {
  export A='two words' B=$'two\nlines' C=
  complete_job --wrap "$SHOW"
}

case_exported_functions_go_along() {
  # shellcheck disable=SC2317,SC2329 # The job calls it.
  module() { echo "module $*"; }
  export -f module
  script job.sh 'module load gcc'
  complete_job job.sh
}

case_export_adds_to_the_environment() {
  export A=1 B=2
  complete_job --export=ALL --wrap "$SHOW"
  complete_job --export=ALL,B=changed,C=x=y --wrap "$SHOW"
}

case_export_limits_the_environment() {
  export A=1 B=2
  complete_job --export=NONE --wrap "$SHOW; ls -d /"
  complete_job --export=A,C=3 --wrap "$SHOW; ls -d /"
}

case_variables_name_the_job() {
  script job.sh "$(variables JOB_ID JOBID JOB_NAME SUBMIT_DIR JOB_PARTITION JOB_USER JOB_UID ARRAY_JOB_ID ARRAY_TASK_ID)"
  complete_job job.sh
}

case_a_variable_names_the_submitting_host() {
  HERE=$(hostname) complete_job --wrap '[ "$SLURM_SUBMIT_HOST" = "$HERE" ] && echo same host'
}

case_variables_name_the_account_and_the_qos() {
  # These are the only account and QOS that a new Slurm has.
  complete_job --account root --qos normal --wrap "$(variables JOB_ACCOUNT JOB_QOS)"
}

case_variables_name_the_node() {
  complete_job -w node-2 --wrap "$(variables JOB_NODELIST NODELIST JOB_NUM_NODES NNODES NODEID PROCID LOCALID); echo \$SLURMD_NODENAME"
}

sizes() {
  complete_job "$@" --wrap "$(variables NTASKS NPROCS NTASKS_PER_NODE TASKS_PER_NODE CPUS_PER_TASK CPUS_ON_NODE JOB_CPUS_PER_NODE JOB_NUM_NODES GPUS)"
}

case_sizes_of_a_default_job() { sizes; }

case_sizes_of_one_task_with_several_cpus() { sizes -c 3; }

case_sizes_of_several_tasks() { sizes -N 1 -n 2 -c 2; }

case_sizes_of_two_nodes() { sizes -N 2; }

case_sizes_of_tasks_for_each_node() { sizes -N 2 --ntasks-per-node 2 -c 2; }

case_sizes_of_more_tasks_than_one_node_holds() { sizes -n 8; }

case_sizes_of_an_exclusive_job() { sizes --exclusive; }

case_variables_give_the_memory_in_mib() {
  complete_job --mem 1G --wrap "$(variables MEM_PER_NODE MEM_PER_CPU)"
  complete_job --mem-per-cpu 200 -c 2 --wrap "$(variables MEM_PER_NODE MEM_PER_CPU)"
}

case_the_script_runs_once_on_the_first_of_two_nodes() {
  complete_job -N 2 --wrap "$(variables JOB_NODELIST NODELIST NNODES); echo \$SLURMD_NODENAME | tee -a ran; scontrol show hostnames"
}

case_a_job_can_submit_another() {
  script inner.sh "$REMEMBER" "$(variables JOB_ID JOB_NAME JOB_NODELIST)"
  complete_job -J outer -w node-1 --wrap 'sbatch --wait -J inner -w node-2 inner.sh'
}
