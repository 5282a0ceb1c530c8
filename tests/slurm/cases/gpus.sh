# shellcheck shell=bash disable=SC2016,SC2154
# GPUs. In this file's clusters, each node has two stand-ins.

readonly DEVICES='echo "devices: $CUDA_VISIBLE_DEVICES"'

case_gres_gives_devices() {
  complete_job --gres gpu --wrap "$DEVICES"
  complete_job --gres=gpu:2 --wrap "$DEVICES; $(variables GPUS GPUS_ON_NODE)"
  complete_job --wrap "$DEVICES"
}

case_gpus_can_be_counted_for_the_job_the_node_or_the_task() {
  complete_job --gpus 2 -N 1 --wrap "$DEVICES; $(variables GPUS)"
  complete_job --gpus-per-node 2 --wrap "$DEVICES; $(variables GPUS GPUS_PER_NODE)"
  complete_job --gpus-per-task 1 -N 1 -n 2 --wrap "$DEVICES; $(variables GPUS_PER_TASK)"
}

case_cpus_and_tasks_can_be_counted_for_each_gpu() {
  complete_job --gpus 1 --cpus-per-gpu 3 --wrap "$(variables CPUS_ON_NODE)"
  complete_job --gpus 1 --ntasks-per-gpu 2 --wrap 'srun printenv SLURM_PROCID | sort'
}

case_two_jobs_get_different_devices() {
  start_job --gres gpu:1
  complete_job -w node-1 --gres gpu:1 --wrap "$DEVICES"
}

case_steps_see_the_devices_of_their_node() {
  complete_job -N 2 --gres gpu:2 --wrap 'srun -l printenv CUDA_VISIBLE_DEVICES | sort'
  run srun --gres gpu:1 printenv CUDA_VISIBLE_DEVICES
}

case_gpus_per_task_gives_each_task_its_own() {
  complete_job -N 1 -n 2 --gpus-per-task 1 --wrap 'srun -l printenv CUDA_VISIBLE_DEVICES | sort'
}

case_more_gpus_than_a_node_has_are_refused() {
  held_job --gres gpu:2
  exits 1 sbatch --gres gpu:3 --wrap true
}

case_sinfo_lists_the_gpus() {
  run sinfo -o '%P %G'
}

case_gres_flags_and_verbose_are_accepted() {
  script job.sh '#SBATCH --gres=gpu:1' '#SBATCH --gres-flags=enforce-binding' '#SBATCH --verbose' "$DEVICES"
  complete_job job.sh
}
