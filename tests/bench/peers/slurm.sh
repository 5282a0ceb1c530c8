#!/usr/bin/env bash
# Slurm's idle memory, and the time from `srun` to its task's start. It is set up for speed: no accounting, and no cgroups.
set -euo pipefail
libraries=$(dirname "$(find "$1" -name libmunge.so.2)")
export PATH=$1/usr/bin:$1/usr/sbin:$PATH LD_LIBRARY_PATH=$libraries:$libraries/slurm-wlm SLURM_CONF=$PWD/slurm.conf

printf '%s\n' >slurm.conf ClusterName=bench 'SlurmctldHost=localhost(127.0.0.1)' SlurmUser=root MailProg=/bin/true \
  "PluginDir=$libraries/slurm-wlm" "AuthInfo=socket=$PWD/munge" "StateSaveLocation=$PWD" "SlurmdSpoolDir=$PWD" \
  "SlurmctldPidFile=$PWD/control.pid" "SlurmdPidFile=$PWD/node.pid" SlurmctldDebug=error SlurmdDebug=error \
  ProctrackType=proctrack/pgid SchedulerType=sched/builtin SchedulerParameters=sched_min_interval=0 \
  SelectType=select/cons_tres SelectTypeParameters=CR_CPU SlurmdParameters=config_overrides \
  'NodeName=node NodeAddr=127.0.0.1 NodeHostname=localhost CPUs=8' 'PartitionName=all Nodes=node Default=YES'

chmod 755 .
mungekey --create --keyfile key
munged --key-file "$PWD/key" --socket "$PWD/munge" --pid-file "$PWD/munge.pid" --seed-file "$PWD/seed" --log-file "$PWD/munge.log"
slurmctld-wlm -D &>control.log &
control=$!
slurmd-wlm -D -N node -d "$(command -v slurmstepd-wlm)" &>node.log &
node=$!
until [[ $(sinfo --noheader --format %t 2>/dev/null) == idle ]]; do sleep 0.1; done
srun true
sleep 5

# The proportional set size of a process and its children.
mib() {
  for pid in $(ps -o pid= --pid "$1" --ppid "$1"); do cat "/proc/$pid/smaps_rollup"; done |
    awk '$1 == "Pss:" { sum += $2 } END { print sum / 1024 }'
}
echo "control $(mib "$control")"
echo "node $(mib "$node")"
for _ in {1..41}; do
  sleep 0.2
  began=${EPOCHREALTIME/[.,]/}
  srun sh -c 'date +%s%N > stamp'
  awk -v began="$began" '{ print "start", ($1 / 1000 - began) / 1000 }' stamp
done
