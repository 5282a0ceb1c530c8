//! `neap deploy refresh`, on a deployment that 0.1.0 wrote.

use std::fs;

use neap_harness::released::fixture;

use crate::*;

const HOST: &str = "hosts/127.77.1.1";

pub fn released_deployment() -> Cluster {
    let cluster = Cluster::new(NEAP);
    let archive = fixture("0.1.0/deployment.tar.gz");
    cluster.shell(&format!("tar --extract --no-same-owner --file '{}'", archive.display())).ok();
    cluster
}

#[test]
fn a_refresh_writes_units_and_permissions_and_keeps_secrets_and_settings() {
    let cluster = released_deployment();
    let in_host = |file: &str| format!("site/{HOST}/{file}");
    for file in ["node.toml", "control.toml", "nats.conf", "node.creds", "neap-node.service", "accounts.conf"] {
        cluster.write(&in_host(file), cluster.read(&in_host(file)) + "# mine\n");
    }
    fs::remove_file(cluster.path(&in_host("neap.slice"))).unwrap();
    let edited_unit = cluster.read(&in_host("neap-node.service"));
    let kept = || {
        let files = "site/deployment.json site/people/* site/hosts/*/*.creds site/hosts/*/*.toml site/hosts/*/*.pem";
        cluster.shell(&format!("cksum {files} site/hosts/*/server.key site/hosts/*/nats.conf")).ok()
    };
    let kept_before = kept();

    let refreshed = cluster.json("deploy refresh --dir site");
    for file in ["accounts.conf", "neap-node.service", "neap.slice", "install.sh"] {
        assert!(refreshed["changed"].as_array().unwrap().contains(&json!(format!("{HOST}/{file}"))), "{refreshed}");
    }
    assert_eq!(cluster.read(&in_host("neap-node.service")), include_str!("../../../deploy/host/neap-node.service"));
    assert_eq!(cluster.read(&in_host("neap-keeper.service")), include_str!("../../../deploy/host/neap-keeper.service"));
    assert_eq!(cluster.read(&in_host("install.sh")), include_str!("../../../deploy/host/install.sh"));
    assert_eq!(cluster.read(&in_host("accounts.conf")), cluster.read("site/accounts.conf"));
    assert_eq!(kept(), kept_before);
    assert_eq!(cluster.read("site/accounts.conf").matches("\"password\":\"$2a$").count(), 9, "each login has a hash");
    assert_eq!(refreshed["replaced_in"], "site/replaced/1");
    assert_eq!(cluster.shell("find site -perm /077").ok(), "");
    cluster.shell(&format!("test -x {}", in_host("install.sh"))).ok();

    cluster.neap("deploy refresh --dir site").exits(0, "up to date");
    cluster.write(&in_host("neap-node.service"), "edited again");
    cluster.neap("deploy refresh --dir site").exits(0, "site/replaced/2");
    assert_eq!(cluster.read(&format!("site/replaced/1/{HOST}/neap-node.service")), edited_unit);
    cluster.neap("deploy refresh --dir nowhere").exits(1, "deploy init");
}

#[test]
fn a_refresh_names_only_the_hosts_with_new_units_and_one_that_failed_leaves_no_step_out() {
    let cluster = Cluster::new(NEAP);
    cluster.neap("deploy init --dir site --servers a --nodes b,c").ok();
    cluster.write("site/hosts/b/neap-node.service", "old");
    cluster.neap("deploy refresh --dir site").exits(0, "The units of b have changed");

    for file in ["accounts.conf", "hosts/a/accounts.conf", "hosts/b/neap-node.service"] {
        cluster.write(&format!("site/{file}"), "old");
    }
    let unreadable = cluster.path("site/hosts/c/neap.slice");
    fs::remove_file(&unreadable).unwrap();
    fs::create_dir(&unreadable).unwrap();
    cluster.neap("deploy refresh --dir site").exits(125, "site/replaced/2");
    fs::remove_dir(&unreadable).unwrap();
    cluster.neap("deploy refresh --dir site").exits(0, "systemctl reload neap-nats");
}

/// The script is pointed at a folder of the test's, and at a `systemctl` that only records its arguments. Its `neap`
/// asks no cluster, since the hosts do not exist.
#[test]
fn the_installer_backs_up_what_it_replaces_and_never_signals_the_keeper() {
    if !rustix::process::geteuid().is_root() {
        return isolation::skip("it needs root, to install files as root's");
    }
    let cluster = Cluster::new(NEAP);
    cluster.neap("deploy init --servers a.example --nodes b.example").ok();
    let script = cluster
        .read("neap-deploy/hosts/b.example/install.sh")
        .replace("/etc/", "etc/")
        .replace("/var/lib/", "var/")
        .replace("PATH=/usr/local/sbin:", "PATH=$PATH:")
        .replace("until \"$neap\" ", "until true ")
        .replace(
            "set -eu\n",
            "set -eu\nsystemctl() { [ $1 = --quiet ] && { [ -e running ]; return; }; echo \"$*\"; }\n",
        );
    cluster.write("neap-deploy/hosts/b.example/install.sh", script);

    let calls = cluster.shell("cd neap-deploy/hosts/b.example && mkdir -p etc/systemd/system && sh install.sh").ok();
    assert_eq!(calls, "daemon-reload\nenable neap-keeper neap-node\nstart neap-keeper\nstart neap-node\n");
    let again = cluster.shell("cd neap-deploy/hosts/b.example && touch running && sh install.sh").ok();
    assert_eq!(again.matches("systemd-logind").count(), 0, "logind's settings have not changed");
    let installed = |file: &str| cluster.read(&format!("neap-deploy/hosts/b.example/etc/{file}"));
    assert!(installed("systemd/logind.conf.d/neap.conf").contains("\nRemoveIPC=no\n"));
    assert!(installed("needrestart/conf.d/neap.conf").contains("override_rc"));
    assert!(again.ends_with("start neap-keeper\nreload-or-restart neap-node\n"), "{again}");

    let tuned = "neap-deploy/hosts/b.example/etc/systemd/system/neap-node.service";
    cluster.write(tuned, "tuned on the host");
    cluster.shell("cd neap-deploy/hosts/b.example && sh install.sh && sh install.sh").ok();
    assert_eq!(cluster.read(tuned), include_str!("../../../deploy/host/neap-node.service"));
    assert_eq!(cluster.shell("find . -name '*~'").ok(), format!("./{tuned}.~1~\n"));
    assert_eq!(cluster.read(&format!("{tuned}.~1~")), "tuned on the host");
}

/// The script is pointed at a folder of the test's, and ends where it would first change the host.
#[test]
fn the_installer_refuses_a_nats_server_that_can_lose_jobs() {
    let cluster = Cluster::new(NEAP);
    cluster.neap("deploy init --servers a.example --nodes b.example").ok();
    let script = cluster.read("neap-deploy/hosts/a.example/install.sh");
    let (checks, _) = script.split_once("(umask 022 && mkdir -p /etc/neap").unwrap();
    let checks = checks.replace("/etc/", "etc/").replace("PATH=/usr/local/sbin:", "PATH=$PWD:$PATH:");
    cluster.write("neap-deploy/hosts/a.example/install.sh", checks);
    let install_with = |release: &str| {
        let server =
            format!("printf '#!/bin/sh\\necho nats-server: v{release}\\n' > nats-server && chmod +x nats-server");
        cluster.shell(&format!("cd neap-deploy/hosts/a.example && {server} && sh install.sh"))
    };
    install_with("2.9.10").exits(1, "release 2.9.10, which cannot sync");
    install_with("2.10.21").exits(1, "can lose a stream");
    for release in ["2.10.23", "2.15.1"] {
        install_with(release).ok();
    }
}

#[test]
fn at_a_shutdown_each_unit_stops_before_what_it_needs() {
    let after = |unit: &'static str| -> Vec<&str> {
        unit.lines().filter_map(|line| line.strip_prefix("After=")).flat_map(str::split_whitespace).collect()
    };
    let keeper = after(include_str!("../../../deploy/host/neap-keeper.service"));
    for needed in ["neap-node.service", "remote-fs.target", "autofs.service", "nss-user-lookup.target"] {
        assert!(keeper.contains(&needed), "{needed}");
    }
    assert!(after(include_str!("../../../deploy/host/neap-node.service")).contains(&"neap-control@scheduler.service"));
    assert!(after(include_str!("../../../deploy/host/neap-control@.service")).contains(&"neap-nats.service"));
}
