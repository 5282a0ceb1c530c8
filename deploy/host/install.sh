#!/bin/sh
# Installs this folder as /etc/neap, starts the services that it has files for, and waits until the cluster answers.
# Settings that are there already are kept.
set -eu
cd "$(dirname "$0")"
data="/var/lib/neap"
# How many seconds to wait for the cluster to answer.
patience=30

# Prints the path at which systemd finds a program.
need() { PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin command -v "$1" || { echo "Put $1 in /usr/local/bin or /usr/bin first." >&2; exit 1; }; }
account() { id "$1" >/dev/null 2>&1 || useradd --system --no-create-home --shell /usr/sbin/nologin "$1"; }
# Like install, but a file that differs is kept beside its replacement, as NAME.~1~, NAME.~2~ and so on.
replace() { install --compare --backup=numbered "$@"; }
# put GROUP FILE…: only root and that group can read them.
put() {
  group=$1
  shift
  for file; do
    case $file in
      node.toml | nats.conf) [ -e "/etc/neap/$file" ] || install -m 640 -g "$group" "$file" /etc/neap/ ;;
      # No copy is kept of a secret that has been replaced.
      *.creds | *.key | routes.conf) install --compare -m 640 -g "$group" "$file" /etc/neap/ ;;
      *) replace -m 640 -g "$group" "$file" /etc/neap/ ;;
    esac
  done
}
# Prints the revision of a folder, or 0. The accounts have their own, since they can be installed without the folder.
revision() {
  { echo 0; cat "$1/revision" || true; sed -n '1s/^# Revision //p' "$1/accounts.conf"; } 2>/dev/null | grep -x '[0-9][0-9]*' | sort -n | tail -n 1
}
refuse() { echo "$1" >&2; exit 1; }

for login in *.creds; do
  if [ -e "/etc/neap/$login" ] && [ "$(grep '^cluster' "$login")" != "$(grep '^cluster' "/etc/neap/$login")" ]; then
    refuse "/etc/neap belongs to another cluster. A host can serve only one."
  fi
done
if [ "$(revision .)" -lt "$(revision /etc/neap)" ]; then
  refuse "This folder is out of date: it has revision $(revision .), and the host has $(revision /etc/neap). It could bring back old secrets and removed logins. Copy the host's folder from the deployment again."
fi
advice="If the deployment has an nsc.sh, run that, and copy the folder again."
if [ -e control.toml ] && [ ! -e scheduler.creds ]; then
  refuse "This folder lacks credentials. $advice"
fi
if [ -e node.toml ] && [ ! -e node.creds ]; then
  # A host whose node was removed keeps its node.toml, and may still have other services.
  [ -e control.toml ] || [ -e nats.conf ] || refuse "This folder lacks credentials. $advice"
  echo "This folder has no node.creds, so no node is installed. $advice" >&2
fi
if [ -e nats.conf ]; then
  server=$(need nats-server)
  release=$("$server" --version | sed 's/^[^0-9]*//')
  case $release in
    [01].* | 2.[0-9].*) flaw="cannot sync each write to disk" ;;
    2.10.2[012] | 2.10.2[012]-*) flaw="can lose a stream" ;;
    *) flaw= ;;
  esac
  if [ -n "$flaw" ]; then
    refuse "$server is release $release, which $flaw. Put nats-server 2.10.23 or later in /usr/local/bin first."
  fi
fi
if [ -e control.toml ] || [ -e node.toml ]; then
  neap=$(need neap)
  if [ -x /usr/bin/neap ] && ! cmp -s "$neap" /usr/bin/neap; then
    echo "The units will run $neap, and not /usr/bin/neap. To use the package's program, remove the other." >&2
  fi
fi
(umask 022 && mkdir -p /etc/neap "$data")
[ ! -e revision ] || install -m 644 revision /etc/neap/
units=
if [ -e nats.conf ]; then
  account neap-nats
  put neap-nats nats.conf accounts.conf ca.pem server.pem server.key
  if [ -e routes.conf ]; then
    put neap-nats routes.conf
    # An earlier release wrote the routes into nats.conf.
    if ! grep -q 'include "routes.conf"' /etc/neap/nats.conf; then
      draft=$(mktemp)
      { sed '/^cluster {/,/^}/d' /etc/neap/nats.conf && echo 'include "routes.conf"'; } >"$draft"
      replace -m 640 -g neap-nats "$draft" /etc/neap/nats.conf
      rm "$draft"
      echo "routes.conf has taken the place of the cluster block in /etc/neap/nats.conf." >&2
    fi
  fi
  # An earlier release wrote passwords in clear, which have the form of a UUID.
  for backup in /etc/neap/accounts.conf.~*~ /etc/neap/nats.conf.~*~; do
    [ ! -e "$backup" ] || sed -E -i 's/[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}/removed/g' "$backup"
  done
  install -d -m 700 -o neap-nats "$(sed -n 's/^ *store_dir: "\(.*\)"$/\1/p' /etc/neap/nats.conf)"
  units="$units neap-nats"
fi
if [ -e control.toml ]; then
  [ -e /etc/neap/control.toml ] || install -m 644 control.toml /etc/neap/
  for service in scheduler planner master admin; do
    account "neap-$service"
    put "neap-$service" "$service.creds"
    units="$units neap-control@$service"
  done
fi
if [ -e node.creds ]; then
  put root node.toml node.creds
  replace -m 644 neap.slice /etc/systemd/system/
  (umask 022 && mkdir -p /etc/needrestart/conf.d /etc/systemd/logind.conf.d)
  replace -m 644 needrestart.conf /etc/needrestart/conf.d/neap.conf
  if ! cmp -s logind.conf /etc/systemd/logind.conf.d/neap.conf; then
    replace -m 644 logind.conf /etc/systemd/logind.conf.d/neap.conf
    # logind reads its settings again on SIGHUP. Before systemd 253 its unit has no `reload` that sends it.
    if systemctl --quiet is-active systemd-logind; then
      systemctl kill --signal=HUP --kill-who=main systemd-logind || true
    fi
  fi
  if [ -d /etc/systemd/system/neap-keeper.service.d ] || [ -d /etc/systemd/system.control/neap-keeper.service.d ]; then
    echo "Tasks run in neap-tasks.service. Move any limits that you have set on neap-keeper.service there." >&2
  fi
  units="$units neap-keeper neap-node"
fi
replace -m 644 ./*.service /etc/systemd/system/
systemctl daemon-reload
# shellcheck disable=SC2086 # It is a list.
systemctl enable $units
for unit in $units; do
  # A restart would stop the keeper's tasks, and so would a reload of a keeper of 0.1.0, which dies of SIGHUP. The
  # restarted agent has the keeper replaced when that is safe.
  if [ "$unit" != neap-keeper ] && systemctl --quiet is-active "$unit"; then
    systemctl reload-or-restart "$unit"
  else
    systemctl start "$unit"
  fi
done

# A host that has only NATS has no login with which to ask.
for login in planner.creds node.creds; do
  [ -e "$login" ] || continue
  deadline=$(($(date +%s) + patience))
  until "$neap" --creds "/etc/neap/$login" doctor >/dev/null 2>&1; do
    if [ "$(date +%s)" -ge "$deadline" ]; then
      echo "This host is installed, but the cluster is not ready. Install its other hosts; \`neap doctor\` says what is missing." >&2
      exit 0
    fi
    sleep 1
  done
  echo "This host is installed, and the cluster answers." >&2
  break
done
