#!/bin/sh
# Checks the form of the files in deploy/ that no test starts, each with its own tool.
set -eu
cd "$(dirname "$0")/.."
tools=$PWD/.tools/forms
[ -d "$tools" ] || micromamba create -y -p "$tools" -c conda-forge docker-compose >/dev/null
prometheus=$(tests/get-prometheus.sh)

"$prometheus/promtool" check rules deploy/alerts.yml
npx --yes dockerfile-utils@0.16.3 lint deploy/Dockerfile
"$(find "$tools" -type f -name docker-compose | head -1)" -f deploy/compose.yml config --quiet

# systemd wants the programs to be there, and only warns of a setting that it does not know.
units=$(mktemp -d)
trap 'rm -rf "$units"' EXIT
cp deploy/host/*.service deploy/host/*.slice "$units"
sed -i -E 's/^(Exec[A-Za-z]+)=[a-z-]+/\1=true/' "$units"/*.service
complaints=$(systemd-analyze verify "$units"/* 2>&1)
[ -z "$complaints" ] || { echo "$complaints" >&2; exit 1; }
