#!/usr/bin/env bash
# Prints the folder that has `prometheus` and `promtool`. If they are not on PATH, it unpacks Debian's package into
# .tools/, which installs nothing and starts no service.
set -euo pipefail
cd "$(dirname "$0")/.."

if installed=$(command -v prometheus) && [[ -x ${installed%/*}/promtool ]]; then
  echo "${installed%/*}"
  exit
fi
root=$PWD/.tools/prometheus
if [[ ! -x $root/usr/bin/prometheus ]]; then
  echo "Unpacking the prometheus package" >&2
  deploy/unpack-debs.sh "$root" prometheus >&2
fi
echo "$root/usr/bin"
