#!/usr/bin/env bash
# Prints the folder that has `docker-registry`, and a static `busybox` from which the tests build their images. It unpacks
# Debian's packages into .tools/, which installs nothing and starts no service.
set -euo pipefail
cd "$(dirname "$0")/.."

root=$PWD/.tools/registry
mkdir -p "$root"
# Tests that run side by side may all call this.
exec 9>"$root/lock"
flock 9
if [[ ! -x $root/bin/docker-registry ]]; then
  echo "Unpacking the docker-registry and busybox-static packages" >&2
  deploy/unpack-debs.sh "$root/packages" docker-registry busybox-static >&2
  install -D "$(find "$root/packages" -type f -name busybox -path '*bin/*')" "$root/bin/busybox"
  install "$root/packages/usr/bin/docker-registry" "$root/bin/"
  rm -r "$root/packages"
fi
echo "$root/bin"
