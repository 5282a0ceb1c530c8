#!/usr/bin/env bash
# A tour of neap on a throwaway cluster.
#
#   demo.sh PATH-TO-NEAP
# shellcheck disable=SC2016  # The commands are shown as typed, and expanded when they run.
set -euo pipefail

PATH=$(cd "$(dirname "$1")" && pwd):$PATH
scratch=$(mktemp -d)
export NEAP_DIR=$scratch/cluster
unset NEAP_URL NEAP_CREDS
trap 'neap down >/dev/null; rm -rf "$scratch"' EXIT
cd "$scratch"

say() { printf '\n# %s\n' "$1"; }

# Shows a command, runs it, and checks its exit code: 0, or the second argument.
show() {
  local code=0
  printf '$ %s\n' "$1"
  eval "$1" || code=$?
  ((code == 0)) || echo "(exit code $code)"
  ((code == ${2:-0}))
}

say "Start a private cluster of two nodes."
show 'neap up --nodes 2 --cpu 2 --mem 1G'

say "A job behaves like a local command."
show "neap run --cpu 0.5 --mem 128M -- sh -c 'echo hello from \$NEAP_NODE; exit 3'" 3

say "Run one task for each line of a file."
for number in $(seq 40); do
  seq $((number * 5000)) >"data $number.txt"
  echo "data $number.txt"
done >files.txt
show "neap run --each-line files.txt -- sh -c 'gzip -k \"\$NEAP_LINE\"'"
show 'ls *.gz | wc -l'

say "A memory limit is enforced."
show "neap run --mem 32M -- sh -c 'dd if=/dev/zero bs=200M count=1 | sleep 5'" 137

say "When a job waits, neap says why."
show 'neap submit --name batch --array 1-6 --mem 400M -- sleep 2'
sleep 1
show 'neap nodes'
show 'neap why batch'

say "Tasks outlive their agent and the control services, which are started again."
show 'kill -9 $(cat "$NEAP_DIR"/run/{node-1,control}.pid)'
show 'neap wait batch'
show 'neap status batch'

say "Another program needs memory. A hold makes room for it, and the tasks run again afterwards."
show 'neap submit --name filler --array 1-2 --mem 500M --node node-1 -- sleep 60'
sleep 1
show 'neap hold --node node-1 --mem 512M --grace 1s --name compaction -- neap node show node-1'
sleep 1
show 'neap status filler'

say "A running task is resized in place."
show 'neap resize filler/1 --mem 100M --cpu 0.5'
show 'neap cancel filler'

say "With an elastic size, a task gets what it turns out to need."
show "neap run --name unknown --mem 64M.. -- sh -c 'dd if=/dev/zero bs=300M count=1 iflag=fullblock | sleep 1'"
show 'neap events --job unknown'
show 'neap why unknown'

say "A node is promised away, but unused. Opportunistic work runs on it all the same."
show 'neap node set node-2 --warmup 1s --admit-cpu 2'
show 'neap submit --name owner --node node-2 --mem 1G -- sleep 60'
show 'neap run --class opportunistic --node node-2 --array 1-6 --mem 200M -- sleep 1'
show 'neap node show node-2'
show 'neap cancel owner'

say "Stop."
show 'neap down'
