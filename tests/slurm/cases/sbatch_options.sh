# shellcheck shell=bash disable=SC2016,SC2154
# How sbatch reads options: on the command line, in #SBATCH lines and in variables.

case_directives_take_every_spelling() {
  script job.sh '#SBATCH --job-name=spelt' '#SBATCH --time 5' '#SBATCH -c2' $'#SBATCH\t-n 2   --mem=200M' true
  submit --hold job.sh
  describe '%j %l %C %m'
}

case_directives_take_quotes() {
  local line
  for line in '--job-name="two words"' "-J 'single quotes'" '-J "a # sign"' '-J "it'\''s"' '-J $USER' '-J a\#b'; do
    script job.sh "#SBATCH $line" true
    echo "$line"
    submit --hold job.sh
    describe '<%j>'
  done
}

case_directives_may_have_comments() {
  script job.sh '#SBATCH -J noted   # the name; --time=9' '#SBATCH --time=5#minutes' '#SBATCH' '#SBATCH # nothing' true
  submit --hold job.sh
  describe '%j %l'
}

case_only_exact_directives_count() {
  script job.sh '#SBATCH -J kept' '##SBATCH -J doubled' '# SBATCH -J spaced' ' #SBATCH -J indented' '#sbatch -J lower' true
  submit --hold job.sh
  describe %j
}

case_directives_stop_at_the_first_command() {
  script job.sh '' '# A comment.' '#SBATCH -J early' '   ' '#SBATCH -t 5' 'set -e' '#SBATCH -J late' '#SBATCH --no-such-option'
  submit --hold job.sh
  describe '%j %l'
}

case_the_last_of_repeated_options_wins() {
  script job.sh '#SBATCH -J first' '#SBATCH -J second' true
  submit --hold -t 3 -t 4 job.sh
  describe '%j %l'
}

case_the_command_line_beats_variables_which_beat_directives() {
  script job.sh '#SBATCH -J directive -t 1 --mem 100' true
  submit --hold -J line job.sh
  describe '%j %l %m'
  export SBATCH_JOB_NAME=variable SBATCH_TIMELIMIT=2 SBATCH_MEM_PER_NODE=200
  submit --hold job.sh
  describe '%j %l %m'
  submit --hold -J line -t 3 job.sh
  describe '%j %l %m'
}

case_variables_name_the_output_and_the_array() {
  SBATCH_OUTPUT=from-%a.out SBATCH_ERROR=from-%a.err SBATCH_ARRAY_INX=1-2 complete_job --wrap 'echo out; echo err >&2'
}

case_two_kinds_of_memory_are_refused() {
  exits 1 sbatch --mem 100 --mem-per-cpu 100 --wrap true
  script job.sh '#SBATCH --mem-per-cpu=100' true
  exits 1 sbatch --mem 300 job.sh
  submit --hold job.sh
}

case_unique_prefixes_work() {
  held_job --pars --job short --cpus-per-t=2 --tasks-per-node 2 --nodel node-1 --out /dev/null
  describe '%j %C'
  exits 255 sbatch --n 1 --wrap true
  exits 255 sbatch --no-such-option --wrap true
}

case_short_options_can_be_joined() {
  submit -HJjoined -c2 -t5 --wrap true
  describe '%j %C %l %r'
}

case_a_bad_directive_is_refused() {
  script job.sh '#SBATCH --no-such-option' true
  exits 255 sbatch job.sh
  script job.sh '#SBATCH --time=5 stray' true
  exits 255 sbatch job.sh
  run squeue --noheader
}

case_times_take_every_spelling() {
  local time
  for time in 5 90 1:30 0:01 1:02:03 36:00:00 0-2 6-24 1-2:03 1-02:03:04 0 UNLIMITED infinite; do
    held_job --time "$time"
    describe %l
  done
}

case_sizes_take_every_spelling() {
  local size
  for size in 100 100M 100mb 100MB 1g 2gb 1G 1500 2048 204800K; do
    held_job --mem "$size"
    describe %m
  done
}

case_a_bad_value_is_refused() {
  exits 255 sbatch --time soon --wrap true
  exits 255 sbatch --time 1:2:3:4 --wrap true
  exits 255 sbatch --mem lots --wrap true
  exits 255 sbatch --mem 1.5G --wrap true
  exits 1 sbatch --cpus-per-task two --wrap true
  exits 1 sbatch --ntasks 0 --wrap true
  exits 255 sbatch --signal NOSUCH@10 --wrap true
  run squeue --noheader
}

case_a_size_that_no_node_has_is_refused() {
  exits 1 sbatch --cpus-per-task 5 --wrap true
  exits 1 sbatch --mem 1T --wrap true
  exits 1 sbatch --cpus-per-task 4 --mem-per-cpu 2G --wrap true
  exits 1 sbatch --nodes 1 --ntasks 5 --wrap true
  exits 1 sbatch --gres gpu:1 --wrap true
  exits 1 sbatch --nodelist node-9 --wrap true
  run squeue --noheader
}

case_any_text_can_be_a_name() {
  local name
  for name in 12345 a/b self 'nf-ALIGN_(sample 1)'; do
    held_job --job-name "$name"
    describe '<%j>'
    run squeue --noheader --name "$name" --format %i
  done
}

case_options_for_the_site_are_accepted() {
  submit --comment 'rule align' --wckey key --qos normal --mail-type NONE --mail-user nobody --account lab \
    --partition "$PARTITION" --no-requeue --wrap 'echo ran'
  outcome "$job"
}

case_nodes_can_be_chosen_and_excluded() {
  complete_job --nodelist node-2 --wrap 'echo $SLURM_JOB_NODELIST'
  complete_job --exclude node-1 --wrap 'echo $SLURM_JOB_NODELIST'
  complete_job -x node-2 --wrap 'echo $SLURM_JOB_NODELIST'
}

case_begin_makes_a_job_wait() {
  submit --begin now+1hour --wrap true
  await prints 'PD BeginTime' squeue --noheader --jobs "$job" --format '%t %r'
}
