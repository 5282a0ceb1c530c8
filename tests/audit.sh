#!/usr/bin/env bash
# Checks the Rust, Python and npm dependencies for known vulnerabilities, and fails if there is one.
#
# Behind a package mirror that has no advisories, an auditor may report that all is well. So each is first given a release
# with a well-known vulnerability. If the registry has no advisory for that, the check is SKIPPED.
set -euo pipefail
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

skip() { echo "SKIPPED the audit of $1's dependencies: $2"; }

audit_rust() {
  local database=${RUSTSEC_DB:-${CARGO_HOME:-$HOME/.cargo}/advisory-db}
  if [[ ! -d $database/crates ]]; then
    skip Rust "no package registry has RustSec's advisories. Clone github.com/rustsec/advisory-db to $database, or set RUSTSEC_DB"
    return
  fi
  local PATH=$PATH:$PWD/.tools/cargo-audit/bin
  command -v cargo-audit >/dev/null || micromamba create -y -q -p "$PWD/.tools/cargo-audit" -c conda-forge cargo-audit || return
  local audit=(cargo-audit audit --no-fetch --db "$database")
  printf 'version = 3\n[[package]]\nname = "smallvec"\nversion = "1.6.0"\nsource = "%s"\n' \
    registry+https://github.com/rust-lang/crates.io-index >"$work/Cargo.lock"
  if [[ $("${audit[@]}" --file "$work/Cargo.lock" 2>&1) != *RUSTSEC-2021-0003* ]]; then
    echo "cargo-audit does not find the advisory for smallvec 1.6.0 in $database" >&2
    return 1
  fi
  "${audit[@]}"
}

audit_python() {
  local tools=.tools/pip-audit
  if [[ ! -x $tools/bin/pip-audit ]]; then
    python3 -m venv $tools && $tools/bin/pip install --quiet --disable-pip-version-check pip-audit==2.10.1 || return
  fi
  local audit=("$tools/bin/pip-audit" --strict --progress-spinner off --cache-dir "$work/cache" --no-deps --disable-pip)
  echo jinja2==2.10 >"$work/vulnerable.txt"
  if [[ $("${audit[@]}" --requirement "$work/vulnerable.txt" 2>&1) != *"known vulnerabilit"*" in 1 package"* ]]; then
    skip Python "the package index gives no advisory for jinja2 2.10, which has several"
    return
  fi
  # The tools' environment has the client's own dependencies too.
  .tools/python/bin/python -m pip freeze >"$work/installed.txt" && "${audit[@]}" --requirement "$work/installed.txt"
}

audit_npm() {
  mkdir "$work/npm"
  echo '{"dependencies": {"minimist": "0.0.8"}}' >"$work/npm/package.json"
  echo '{"lockfileVersion": 3, "packages": {"": {"dependencies": {"minimist": "0.0.8"}},
    "node_modules/minimist": {"version": "0.0.8"}}}' >"$work/npm/package-lock.json"
  if [[ $(npm audit --package-lock-only --prefix "$work/npm" 2>&1) != *Severity:* ]]; then
    skip npm "the registry gives no advisory for minimist 0.0.8, which has several"
    return
  fi
  npm audit --package-lock-only --prefix tests/dashboard
}

status=0
audit_rust || status=1
audit_python || status=1
audit_npm || status=1
exit $status
