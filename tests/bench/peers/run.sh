#!/usr/bin/env bash
# Fetches a peer into .tools/, and measures it. Each figure is printed as a name and a number on a line of its own.
#
#   run.sh hyperqueue array|jobs | slurm | yarn heartbeat|async direct|rpc
#
# Some peers listen on every address, so each gets a network with only loopback, and ends with its PID namespace.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
root=$here/../../..
tools=$root/.tools/peer-$1
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

case $1 in
  hyperqueue)
    [[ -d $tools ]] || { python3 -m venv "$tools" && "$tools/bin/pip" install --quiet hyperqueue==0.27.0; } >&2
    command=("$tools/bin/python" "$here/hyperqueue_tasks.py" "$2")
    ;;
  slurm)
    [[ -d $tools ]] || "$root/deploy/unpack-debs.sh" "$tools" slurmctld slurmd slurm-client slurm-wlm-basic-plugins munge libmunge2 libhwloc15 >&2
    command=("$here/slurm.sh" "$tools")
    ;;
  yarn)
    mkdir -p "$tools"
    [[ -s $tools/jars ]] || mvn --quiet --file "$here/yarn/pom.xml" dependency:build-classpath -Dmdep.outputFile="$tools/jars" >&2
    javac -Xlint:all,-path,-classfile -Werror -proc:none -d "$tools" -cp "$(<"$tools/jars")" "$here/yarn/Driver.java"
    command=(java -Xms8g -Xmx8g -XX:+UseParallelGC -cp "$tools:$(<"$tools/jars")" Driver "$2" "$3" 30 6 5)
    ;;
esac

cd "$work"
HOME=$work timeout --foreground --signal KILL 600 unshare --net --uts --pid --mount-proc --kill-child \
  sh -ec 'hostname localhost; ip link set lo up; ip address add 127.0.0.2/8 dev lo; "$@"' sh "${command[@]}"
