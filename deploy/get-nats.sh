#!/usr/bin/env bash
# Prints the path of a nats-server, fetching one into .tools/ if need be.
#
#   get-nats.sh           the one on PATH, or else "current" where that can be built, or else "debian"
#   get-nats.sh current   the pinned release, built with Go
#   get-nats.sh debian    the distribution's package, unpacked without installing it
#   get-nats.sh cli       not a server, but the `nats` command, built with Go
#   get-nats.sh nsc       not a server, but `nsc`, which issues credentials for operator mode, built with Go
set -euo pipefail

readonly release=v2.15.1
tools=$(cd "$(dirname "$0")/.." && pwd)/.tools

# with_go PROGRAM MODULE VERSION
with_go() {
  local program=$tools/nats-$3/$1
  if [[ ! -x $program ]]; then
    command -v go >/dev/null || return 1
    echo "Building $1 $3" >&2
    # Debug information is left out, which saves time in the compiler and the linker.
    GOBIN=${program%/*} go install -gcflags=all=-dwarf=false -ldflags=-w "$2@$3" >&2 || return 1
  fi
  echo "$program"
}

current() { with_go nats-server github.com/nats-io/nats-server/v2 $release; }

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
  cli) command -v nats || with_go nats github.com/nats-io/natscli/nats v0.2.4; exit ;;
  nsc) command -v nsc || with_go nsc github.com/nats-io/nsc/v2 v2.11.0; exit ;;
  *) echo "usage: $0 [current|debian|cli|nsc]" >&2; exit 2 ;;
esac || {
  echo "Cannot get nats-server with Go or apt here. Install 2.9.10 or later with your package manager, or from" >&2
  echo "https://github.com/nats-io/nats-server/releases, and put it on PATH." >&2
  exit 1
}
