#!/usr/bin/env bash
# Prints a folder that holds neap 0.1.0: the programs `neap` and `pool`, and `source/`.
# It is built from this repository's history, once for all the clones on a machine.
set -euo pipefail
cd "$(dirname "$0")/../.."

readonly commit=ee1f83d2d71df2881629a70cc172807f0bd62db2
cache=${XDG_CACHE_HOME:-$HOME/.cache}/neap
release=$cache/$commit-$(uname -m)
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")

mkdir -p "$cache"
exec 9>"$cache/lock"
flock 9
if [[ -d $release ]]; then
  echo "$release"
  exit
fi

if ! git cat-file -e "$commit^{commit}" 2>/dev/null; then
  echo "This copy lacks commit $commit, which is neap 0.1.0." >&2
  echo "Clone the repository with its whole history, or run \`git fetch --unshallow\` in a shallow clone." >&2
  exit 1
fi

echo "Building neap 0.1.0 into $release" >&2
work=$target/release-0.1.0
rm -rf "$work" "$release.new"
trap 'rm -rf "$work" "$release.new"' EXIT
mkdir -p "$work/target/debug" "$release.new/source"
git archive "$commit" | tar --extract -C "$work"
git archive "$commit" | tar --extract -C "$release.new/source"

# With today's profile, cargo can use copies of the dependencies that are already compiled. It checks each copy's
# fingerprint, and compiles again what differs.
sed -i '/^\[profile\./,$d' "$work/Cargo.toml"
sed -n '/^\[profile\./,$p' Cargo.toml >>"$work/Cargo.toml"
if [[ -d $target/debug/deps ]]; then
  (cd "$target/debug" && tar --create --format=posix --exclude='*neap*' .fingerprint build deps/lib* deps/*.d) |
    tar --extract -C "$work/target/debug"
fi
(cd "$work" && CARGO_TARGET_DIR=target CARGO_INCREMENTAL=0 cargo build --workspace --bins --examples --locked >&2)

install --strip "$work/target/debug/neap" "$work/target/debug/examples/pool" "$release.new"
mv "$release.new" "$release"
echo "$release"
