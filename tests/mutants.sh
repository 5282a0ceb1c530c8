#!/usr/bin/env bash
# Plants bugs in a copy of the source, one at a time, and requires that the simulator's storm finds each.
set -euo pipefail
cd "$(dirname "$0")/.."
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target/mutants}
copy=$CARGO_TARGET_DIR/source
rm -rf "$copy" && mkdir -p "$copy"
git ls-files -z | xargs -0 cp --parents -t "$copy"
cd "$copy"

storm=(cargo test --workspace --locked --profile optimised --test cluster)
missed=0
plant() {
  local name=$1 file=services/$2 sound
  sound=$(<"$file")
  [[ $sound == *"$3"* ]] || { echo "$file no longer holds: $3" >&2; exit 2; }
  printf '%s\n' "${sound//"$3"/"$4"}" >"$file"
  # A planted bug can cause warnings, so the compiler's words are shown only if it fails.
  said=$("${storm[@]}" --no-run 2>&1) || { echo "$said" >&2; exit 2; }
  if said=$(NEAP_SEEDS=0..2000 "${storm[@]}" storm:: 2>&1); then
    echo "MISSED: $name"
    missed=1
  else
    echo "found: $name; $(grep -o -m 1 'seed [0-9]* failed' <<<"$said"): $(grep -m 1 -A 1 'panicked at' <<<"$said" | tail -n 1 | cut -c 1-100)"
  fi
  printf '%s\n' "$sound" >"$file"
}

plant "a commit is not checked for room" ledger/src/fit.rs \
  'need.fit(self, loads, node, &Resources::default()).map_err' 'need.suits(node).map_err'
plant "a commit is not checked against a queue's maximum" ledger/src/fit.rs \
  'self.check_limit(need)?;' ''
plant "a decision is told before it is stored" scheduler/src/leader/mod.rs \
  'self.sealed.push_back(Sealed' 'self.released.append(&mut effects); self.sealed.push_back(Sealed'
plant "a repeated command takes effect again" scheduler/src/leader/commands.rs \
  'self.ledger().receipt(request)' 'None'
plant "a node is lost before its lease is over" scheduler/src/leader/nodes.rs \
  'silence > Lease::OVER_AFTER' 'true'
plant "room is lent before a shrink is confirmed" ledger/src/sizes.rs \
  'self.range = range;' 'self.range = range; self.charge = self.range.clamp(&self.charge).meet(&self.charge);'
plant "a node starts what it has no room for" node/src/agent/core/assignments.rs \
  'self.containers.occupied().plus(charge)' 'charge.clone()'
plant "a keeper does not enforce a lease" keeper-core/src/keeper/lifecycle.rs \
  'if lease_has_ended {' 'if false {'
plant "a limit falls before its task is told" keeper-core/src/sizing/mod.rs \
  'if controls.is_announcing() {' 'if false {'
plant "a gang runs on without one of its members" ledger/src/gang/progress.rs \
  'containers.iter().all(|container| container.stop.is_some())' 'job.peers().is_some()'
plant "a member starts before all are accepted" scheduler/src/leader/gangs.rs \
  'job.peers().is_some()' 'container.endpoint.is_some()'
plant "a job's choice of nodes is ignored" ledger/src/first_size.rs \
  'choice: job.options.nodes.as_deref(),' 'choice: None,'
exit "$missed"
