#!/usr/bin/env bash
# Unpacks Debian packages into a folder. It installs nothing, and needs no root.
#
#   unpack-debs.sh FOLDER PACKAGE...
set -euo pipefail

root=$1
shift
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir -p "$work/lists/partial" "$work/debs" "$work/root"
chmod -R a+rwX "$work"

# The machine's own package lists may be old or missing, so fetch private ones if they do not do.
private=(-o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work")
(cd "$work/debs" && { apt-get -qq download "$@" 2>/dev/null ||
  { apt-get -qq "${private[@]}" update && apt-get -qq "${private[@]}" download "$@"; }; })

for deb in "$work"/debs/*.deb; do
  dpkg-deb -x "$deb" "$work/root"
done
mkdir -p "$root"
cp -a "$work/root/." "$root"
