#!/usr/bin/env bash
# The first process in the namespaces that with-slurm.sh makes. It starts Slurm's daemons, and then runs the command.
#
#   start-slurm.sh UNPACKED_PACKAGES COMMAND...
# shellcheck disable=SC2317,SC2329 # shellcheck does not see that await calls its arguments.
set -euo pipefail
if (($$ != 1)); then
  echo "start-slurm.sh changes mounts and the host name, so run it only through with-slurm.sh" >&2
  exit 2
fi

# The caller may have exported any name, so the variables that start Slurm live in a subshell.
start_slurm() (
  tools=$1
  nodes=${WITH_SLURM_NODES:-2}
  cpus=${WITH_SLURM_CPUS:-4}
  memory=${WITH_SLURM_MEMORY:-4096}
  gpus=${WITH_SLURM_GPUS:-0}
  extra=${WITH_SLURM_CONF:-}
  state=/var/spool/slurm
  libraries=$(dirname "$(find "$tools" -name libmunge.so.2)")
  patience_seconds=120
  # A requeued job waits until its credential has expired, by default for two minutes.
  requeue_delay_seconds=20
  database_port=3306
  accounting_port=6819
  node_ports=17000

  daemon() {
    env -i PATH="$tools/usr/sbin:$tools/commands:$PATH" setsid --fork "${@:2}" &>"$state/$1.log"
  }

  await() {
    local deadline=$((SECONDS + patience_seconds))
    until "$@"; do
      if ((SECONDS > deadline)); then
        tail -n 20 "$state"/*.log
        echo "with-slurm.sh: Slurm did not start: gave up waiting for '$*'"
        exit 2
      fi
      sleep 0.1
    done
  }

  listening() { [[ -n $(ss -Hltn "sport = $1") ]]; }
  all_idle() { [[ $(env -i "$tools/commands/sinfo" --noheader --format '%t %D' 2>/dev/null) == "idle $nodes" ]]; }

  default_settings() {
    cat <<CONF
ClusterName=neap
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
MailProg=/bin/true
PluginDir=$libraries/slurm-wlm
AuthInfo=socket=$state/munge.socket,cred_expire=$requeue_delay_seconds
StateSaveLocation=$state/controller
SlurmdSpoolDir=$state/%n
SlurmctldPidFile=$state/slurmctld.pid
SlurmdPidFile=$state/%n.pid
SlurmdParameters=config_overrides
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=localhost
AccountingStoragePass=$state/munge.socket
AccountingStorageTRES=gres/gpu
AccountingStoreFlags=job_comment
MessageTimeout=60
ProctrackType=proctrack/linuxproc
GresTypes=gpu
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=$((memory / cpus))
SchedulerType=sched/backfill
SchedulerParameters=sched_interval=1,sched_min_interval=0,batch_sched_delay=0,bf_interval=1
PartitionName=general Nodes=ALL Default=YES
CONF
  }

  write_slurm_conf() {
    local line gres=
    # Every command of Slurm prints an error if a key is given twice.
    default_settings | while read -r line; do
      grep -qi "^${line%%=*}=" <<<"$extra" || echo "$line"
    done
    if ((gpus > 0)); then
      gres=Gres=gpu:$gpus
    fi
    for node in $(seq "$nodes"); do
      echo "NodeName=node-$node NodeAddr=127.0.0.1 Port=$((node_ports + node)) CPUs=$cpus RealMemory=$memory $gres"
    done
    echo "$extra"
  }

  hostname localhost
  ip link set lo up
  # With AI_ADDRCONFIG, getaddrinfo finds nothing unless there is an address besides 127.0.0.1.
  ip address add 127.0.0.2/8 dev lo
  mount -t tmpfs -o mode=755 tmpfs /var/spool
  umask 022
  mkdir -p "$state"/{etc/slurm,controller,database}
  cd "$state"

  write_slurm_conf >etc/slurm/slurm.conf
  printf '%s\n' >etc/slurm/slurmdbd.conf DbdHost=localhost SlurmUser=root "PluginDir=$libraries/slurm-wlm" \
    "AuthInfo=socket=$state/munge.socket" "PidFile=$state/slurmdbd.pid" StorageType=accounting_storage/mysql \
    StorageHost=127.0.0.1 "StoragePort=$database_port" StorageUser=root
  chmod 600 etc/slurm/slurmdbd.conf
  touch etc/slurm/gres.conf
  for ((gpu = 0; gpu < gpus; gpu++)); do
    ln -s /dev/null "gpu$gpu"
    echo "Name=gpu File=$state/gpu$gpu" >>etc/slurm/gres.conf
  done
  {
    echo "127.0.0.1 localhost"
    seq --format '127.0.0.1 node-%g' "$nodes"
  } >etc/hosts
  # Settings and libraries are found through /etc, not through variables, so they are found under --export=NONE too.
  env -i /sbin/ldconfig -X -i -C etc/ld.so.cache "$libraries" "$libraries/slurm-wlm" "$tools/lib/${libraries##*/}"
  mount -t overlay -o "lowerdir=$state/etc:/etc" overlay /etc

  "$tools/usr/sbin/mungekey" --create --keyfile munge.key
  daemon munged munged --foreground --num-threads 10 --key-file "$state/munge.key" --socket "$state/munge.socket" \
    --pid-file "$state/munged.pid" --seed-file "$state/munge.seed"
  daemon mariadbd mariadbd --no-defaults --user=root --skip-grant-tables --basedir="$tools/usr" --datadir="$state/database" \
    --tmpdir="$state" --socket="$state/mariadb.socket" --bind-address=127.0.0.1 --port="$database_port" \
    --innodb-log-file-size=16M --innodb-use-native-aio=0
  await test -S munge.socket
  await listening "$database_port"
  daemon slurmdbd slurmdbd -D
  await listening "$accounting_port"
  daemon slurmctld slurmctld -D
  for node in $(seq "$nodes"); do
    mkdir "node-$node"
    daemon "node-$node" unshare --uts sh -c "hostname node-$node && exec slurmd -D -N node-$node -d \"\$0\"" "$tools/usr/sbin/slurmstepd"
  done
  await all_idle
)

start_slurm "$1" >&2 </dev/null
PATH=$1/commands:$PATH
shift
# The command must not replace this shell: the first process of a PID namespace ignores signals, and has to reap orphans.
"$@"
exit
