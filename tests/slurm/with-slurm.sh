#!/usr/bin/env bash
# Runs a command beside a real Slurm, with accounting, and exits as the command did. It needs root and Debian 12.
#
#   with-slurm.sh COMMAND...
#
#   WITH_SLURM_NODES   the number of nodes, which are named node-1, node-2 and so on (2)
#   WITH_SLURM_CPUS    each node's CPUs (4)
#   WITH_SLURM_MEMORY  each node's memory in MiB (4096)
#   WITH_SLURM_GPUS    each node's stand-in GPUs (0)
#   WITH_SLURM_CONF    further lines for slurm.conf; a line replaces the default that begins with the same key
#
# The one partition is named "general", because Slurm reserves the name "default".
# Slurm and the command share a network that has only loopback. All their processes end with the command, and Slurm's
# files, with its logs in /var/spool/slurm, are in a tmpfs that only they see. So several of these can run at once.
# Slurm books CPUs and memory here, but uses no cgroups, and so enforces neither.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
root=$(cd "$here/../.." && pwd)
tools=$root/.tools/slurm

fail() {
  echo "with-slurm.sh: $1" >&2
  exit 2
}

unpack() {
  "$root/deploy/unpack-debs.sh" "$tools" \
    slurmctld slurmd slurmdbd slurm-client slurm-wlm-basic-plugins slurm-wlm-mysql-plugin munge libmunge2 libhwloc15 \
    mariadb-server-core libmariadb3 libaio1 liburing2 libnuma1 libpmem1 libdaxctl1 libndctl6 libkmod2
  # Under Debian's names, which end in -wlm, the controller crashes once accounting is on.
  for daemon in slurmctld slurmd slurmstepd; do
    cp "$tools/usr/sbin/$daemon-wlm" "$tools/usr/sbin/$daemon"
  done
  mkdir -p "$tools/commands"
  for command in sacct sacctmgr salloc sbatch scancel scontrol sinfo squeue srun sshare sstat; do
    ln -sf "../usr/bin/$command" "$tools/commands/$command"
  done
  touch "$tools/unpacked"
}

(($# > 0)) || fail "usage: with-slurm.sh COMMAND..."
((EUID == 0)) || fail "it needs root, to make namespaces"
for name in WITH_SLURM_NODES WITH_SLURM_CPUS WITH_SLURM_MEMORY; do
  [[ ${!name:-1} =~ ^[1-9][0-9]*$ ]] || fail "$name must be a whole number above 0, not '${!name}'"
done
[[ ${WITH_SLURM_GPUS:-0} =~ ^(0|[1-9][0-9]*)$ ]] || fail "WITH_SLURM_GPUS must be a whole number, not '$WITH_SLURM_GPUS'"

mkdir -p "$tools"
{
  flock 9
  [[ -e $tools/unpacked ]] || unpack >&2 </dev/null
} 9>"$tools/lock"

# unshare ignores SIGTERM, so this shell stays as its parent. When the shell dies, the kernel kills unshare, and with it the namespace.
setpriv --pdeathsig KILL unshare --net --uts --ipc --pid --mount-proc --kill-child "$here/start-slurm.sh" "$tools" "$@"
