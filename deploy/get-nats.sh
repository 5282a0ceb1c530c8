#!/usr/bin/env bash
# Prints the path of a nats-server, fetching one into .tools/ if need be.
#
#   get-nats.sh           the one on PATH, or else "current" where that can be built, or else "debian"
#   get-nats.sh current   the pinned release, built with Go
#   get-nats.sh debian    the distribution's package, unpacked without installing it
set -euo pipefail

readonly release=v2.15.1
tools=$(cd "$(dirname "$0")/.." && pwd)/.tools

current() {
  local server=$tools/nats-$release/nats-server
  if [[ ! -x $server ]]; then
    command -v go >/dev/null || return 1
    echo "Building nats-server $release" >&2
    GOBIN=${server%/*} go install "github.com/nats-io/nats-server/v2@$release" >&2 || return 1
  fi
  echo "$server"
}

debian() {
  local root=$tools/nats-debian
  if [[ ! -x $root/usr/sbin/nats-server ]]; then
    command -v apt-get >/dev/null || return 1
    echo "Unpacking the nats-server package" >&2
    "$(dirname "$0")/unpack-debs.sh" "$root" nats-server >&2 || return 1
  fi
  echo "$root/usr/sbin/nats-server"
}

case ${1:-any} in
  any) command -v nats-server || current || debian ;;
  current) current ;;
  debian) debian ;;
  *) echo "usage: $0 [current|debian]" >&2; exit 2 ;;
esac || {
  echo "Cannot get nats-server with Go or apt here. Install 2.9.10 or later with your package manager, or from" >&2
  echo "https://github.com/nats-io/nats-server/releases, and put it on PATH." >&2
  exit 1
}
