#!/bin/sh
# Has nsc issue the logins of this deployment that are missing, and revoke those that it no longer has.
# Run it where nsc has the account's signing key. It can be run again. It connects to no server.
# shellcheck disable=SC2016,SC2317 # Subjects begin with $JS, and the lines that call `issue` are filled in.
set -eu
cd "$(dirname "$0")"
umask 077
mkdir -p nsc/revoked
wanted=

refuse() { echo "$1" >&2; exit 1; }
exists() {
  # This fails, and says why, if nsc is missing or does not have the account.
  nsc describe account --name "$account" >/dev/null || exit 1
  nsc describe user --account "$account" --name "$1" >/dev/null 2>&1
}
# issue NAME PERMISSION…
issue() {
  name=$1
  shift
  wanted="$wanted $name "
  [ ! -e "nsc/$name.creds" ] || return 0
  if ! exists "$name"; then
    touch "nsc/$name.ours"
    nsc add user --account "$account" --name "$name" "$@"
  elif [ ! -e "nsc/$name.ours" ]; then
    refuse "nsc has a user $name from another deployment, whose key may be known to others. Remove it with \`nsc delete user --revoke\`, or choose another --cluster."
  fi
  nsc generate creds --account "$account" --name "$name" >nsc/draft
  mv nsc/draft "nsc/$name.creds"
}

account=ACCOUNT

for file in nsc/*.creds; do
  name=$(basename "$file" .creds)
  case $wanted in *" $name "*) continue ;; esac
  if ! exists "$name"; then
    refuse "nsc has no user $name to revoke. If \`nsc revocations list-users\` shows its key, move $file into nsc/revoked."
  fi
  nsc delete user --account "$account" --name "$name" --revoke --rm-creds --rm-nkey
  mv "$file" nsc/revoked/
  echo "$name is revoked once the servers have the account's new JWT, as by \`nsc push\`." >&2
done
neap deploy import --dir .
