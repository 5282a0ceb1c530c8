#!/usr/bin/env bash
# Tests today's neap beside 0.1.0. It needs NEAP_NATS_SERVER. Arguments go to the Rust tests in this folder.
set -euo pipefail
cd "$(dirname "$0")/../.."

built=$(cargo build --workspace --bins --examples --locked --message-format json-render-diagnostics)
debug=$(realpath "${CARGO_TARGET_DIR:-target}/debug")
release=$(tests/upgrade/build-release.sh)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

echo "The examples of 0.1.0, compiled against today's crates"
crates=(--edition 2024 -L "dependency=$debug/deps")
for crate in neap_master neap_messages tokio; do
  crates+=(--extern "$crate=$(grep -oE "[^\"]*/lib$crate(-[0-9a-f]+)?\.rlib" <<<"$built" | head -n 1)")
done
for example in "$release"/source/services/master/examples/*.rs; do
  rustc "${crates[@]}" --emit metadata --out-dir "$work" "$example"
done
sed -n 's|^//! \?||p' "$release/source/services/master/src/lib.rs" >"$work/master.md"
rustdoc "${crates[@]}" --test "$work/master.md" | tee "$work/said"
grep -q '^test result: ok. 1 passed' "$work/said"

echo "The Python package of 0.1.0: its own tests, against today's binary"
cp -r "$release/source/messages" "$work/messages"
python3 -m venv "$work/env"
"$work/env/bin/pip" install --quiet --disable-pip-version-check --constraint "$work/messages/python/tools.txt" \
  "$work/messages/python" pytest
NEAP_PROGRAM=$debug/neap "$work/env/bin/python" -m pytest -q "$work/messages/python/tests"

echo "Clusters of both versions"
NEAP_RELEASE=$release NEAP_RELEASE_PYTHON=$work/env/bin/python cargo test --workspace --locked --test upgrade -- "$@"
