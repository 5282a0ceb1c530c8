#!/usr/bin/env bash
# Packages a neap that has been built on this machine, and prints the package's path. It needs no root.
#
#   build-deb.sh PROGRAM FOLDER [REVISION]
#
# The package's version is the program's, followed by the revision, which is 1 by default.
# DEB_MAINTAINER sets the package's Maintainer field.
set -euo pipefail
export LC_ALL=C
umask 022

if (($# < 2 || $# > 3)); then
  echo "usage: $0 PROGRAM FOLDER [REVISION]" >&2
  exit 2
fi
if ! command -v dpkg-deb >/dev/null; then
  echo "A package can be built only on Debian, or on a system like it that has dpkg-deb." >&2
  exit 1
fi
program=$(realpath "$1")
folder=$2
deploy=$(dirname "$(realpath "$0")")
version=$("$program" --version | cut -d' ' -f2)-${3:-1}
architecture=$(dpkg --print-architecture)

root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
chmod 755 "$root"
share=$root/usr/share

install -D --strip "$program" "$root/usr/bin/neap"
install -D -m 644 -t "$root/usr/lib/systemd/system" "$deploy"/host/*.service "$deploy"/host/*.slice
install -D -m 644 -t "$share/doc/neap" "$deploy/../README.md"
cp -R "$deploy/../docs" "$share/doc/neap"
chmod -R u=rwX,go=rX "$share/doc/neap/docs"
install -D -m 644 -t "$share/doc/neap/deploy" "$deploy/alerts.yml"

"$program" man-pages "$share/man/man1"
gzip -9 --no-name "$share"/man/man1/*.1
mkdir -p "$share"/{bash-completion/completions,zsh/vendor-completions,fish/vendor_completions.d}
"$program" completions bash >"$share/bash-completion/completions/neap"
"$program" completions zsh >"$share/zsh/vendor-completions/_neap"
"$program" completions fish >"$share/fish/vendor_completions.d/neap.fish"

# The newest version of a symbol that the program uses is the oldest glibc that can run it.
glibc=$(objdump --private-headers "$program" | grep -oE 'GLIBC_[0-9.]+' | cut -d_ -f2 | sort --version-sort | tail -1)
size=$(du --summarize --block-size=1K --apparent-size "$root" | cut -f1)
checksums=$(cd "$root" && find usr -type f -exec md5sum {} + | sort --key=2)

install -D -m 755 -t "$root/DEBIAN" "$deploy"/deb/{postinst,prerm,postrm}
echo "$checksums" >"$root/DEBIAN/md5sums"
# nats-server is only suggested, since Debian's is too old for a deployment, and starts a server on the same port.
cat >"$root/DEBIAN/control" <<CONTROL
Package: neap
Version: $version
Architecture: $architecture
Maintainer: ${DEB_MAINTAINER:-neap}
Installed-Size: $size
Depends: libc6 (>= $glibc), libgcc-s1
Recommends: ca-certificates
Suggests: nats-server
Section: admin
Priority: optional
Description: elastic cluster resource manager
 neap runs jobs in what is really free on your machines. This package has the
 program and its systemd units. It starts nothing: "neap up" runs a cluster on
 one machine, and "neap deploy" writes the settings for several.
CONTROL

mkdir -p "$folder"
package=$folder/neap_${version}_$architecture.deb
dpkg-deb --root-owner-group --build "$root" "$package" >/dev/null
echo "$package"
