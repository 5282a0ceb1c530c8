//! `neap deploy rotate`, on clusters that run.

use std::collections::BTreeSet;

use neap_harness::free_port;

use super::{
    load::Load,
    machines::{Machines, addresses, deployment, parsed},
    refresh::released_deployment,
};
use crate::*;

fn plan(cluster: &Cluster) -> Value {
    serde_json::from_str(&cluster.read("site/deployment.json")).unwrap()
}

/// Every password, key and certificate in `deployment.json`. Of a text in PEM, it is the last full line.
fn secrets(cluster: &Cluster) -> BTreeSet<String> {
    fn gather(value: &Value, found: &mut BTreeSet<String>) {
        for item in value.as_array().into_iter().flatten() {
            gather(item, found);
        }
        for (key, field) in value.as_object().into_iter().flatten() {
            match (key.as_str(), field.as_str()) {
                ("password" | "route_password", Some(password)) => _ = found.insert(password.into()),
                ("key" | "certificate" | "ca", Some(pem)) => _ = found.insert(pem.lines().nth_back(2).unwrap().into()),
                _ => gather(field, found),
            }
        }
    }
    let mut found = BTreeSet::new();
    gather(&plan(cluster), &mut found);
    found
}

/// Asserts that none of `secrets` is in the files that the shell finds for `paths`.
#[track_caller]
fn assert_absent(cluster: &Cluster, secrets: &BTreeSet<String>, paths: &str) {
    cluster.write("secrets", Vec::from_iter(secrets.iter().cloned()).join("\n"));
    let grep = cluster.shell(&format!("grep --recursive --files-with-matches --fixed-strings --file secrets {paths}"));
    assert_eq!((grep.code, grep.stdout.as_str()), (Some(1), ""), "{}", grep.stderr);
}

/// What NATS and neap read on a host.
fn files_in_use(host: &str) -> String {
    ["*.creds", "*.conf", "*.pem", "*.key"].map(|files| format!("machines/{host}/etc/neap/{files}")).join(" ")
}

#[test]
fn a_cluster_under_load_has_every_secret_rotated_and_a_server_replaced_and_loses_nothing() {
    let [a, b, c, d] = addresses();
    let mut machines = Machines::start(deployment(&format!("--servers {a},{b},{c} --nodes {b},{c}")));
    let old_secrets = secrets(&machines.cluster);
    machines.cluster.shell("cp site/people/ann.creds old.creds").ok();
    let load = Load::start(&machines);

    assert_eq!(machines.rotate("rotate all"), ["accept", "switch", "retire", "forget"]);
    // This server has control services too.
    assert_eq!(machines.rotate(&format!("replace server {a} {d}")), ["accept", "switch", "retire"]);
    assert!(!machines.cluster.path(&format!("site/hosts/{a}")).exists());
    load.finish(&machines);

    let cluster = &machines.cluster;
    assert_absent(cluster, &old_secrets, &format!("site {}", [&b, &c, &d].map(|host| files_in_use(host)).join(" ")));
    assert_absent(cluster, &secrets(cluster), "machines/*/etc/neap/*.conf*");
    assert_ne!(cluster.neap("--creds old.creds ps").code, Some(0));

    // With another of the first servers gone, the new one makes the quorum, and has the only control services.
    machines.kill_host(&b);
    wait_until("a job runs", || machines.as_ann(&format!("run --node {c} -- true")).code == Some(0));
}

#[test]
fn a_password_changes_only_as_fast_as_its_stages_are_installed() {
    let [server, node] = addresses();
    let mut machines = Machines::start(deployment(&format!("--servers {server} --nodes {node}")));
    machines.cluster.shell(&format!("cp -a site/hosts/{node} old-node && cp -a site/hosts/{server} old-server")).ok();
    let people = |machines: &Machines| machines.cluster.shell("cksum site/people/*").ok();
    let people_before = people(&machines);
    let next = |machines: &Machines| machines.cluster.neap("deploy rotate --next --dir site");

    let accept = parsed(machines.deploy(&format!("rotate node {node}")));
    assert_fields(&accept, json!({ "stage": "accept", "hosts": [server] }));
    assert_eq!(parsed(machines.deploy("rotate")), accept);
    machines.cluster.neap("deploy rotate all --dir site").exits(1, "another rotation is under way");
    next(&machines).exits(1, &format!("{server} has not been installed"));
    machines.follow(&accept);

    let switch = machines.next_stage();
    assert_fields(&switch, json!({ "stage": "switch", "hosts": [node] }));
    next(&machines).exits(1, &format!("still connected with their old credentials: the node {node}"));
    machines.cluster.neap("deploy rotate --cancel --dir site").exits(1, "finish the rotation");
    assert_eq!(machines.finish(switch), ["switch", "retire"]);

    machines.cluster.neap("--creds old-node/node.creds ps").exits(1, "does not know the user and password");
    assert_eq!(people(&machines), people_before);
    for (host, old_folder) in [(&node, "old-node"), (&server, "old-server")] {
        let installed = || machines.cluster.shell(&format!("cksum machines/{host}/etc/neap/*.*")).ok();
        let before = installed();
        machines.run_installer(host, old_folder).exits(1, "This folder is out of date");
        assert_eq!(installed(), before);
    }
    machines.as_ann("run -- true").ok();
}

#[test]
fn a_folder_from_before_a_user_was_removed_does_not_bring_the_login_back() {
    let [host] = addresses();
    let machines = Machines::start(deployment(&format!("--servers {host} --nodes {host}")));
    machines.cluster.shell(&format!("cp -a site/hosts/{host} old")).ok();
    machines.deploy("remove user ann").ok();
    machines.cluster.shell(&format!("cp site/accounts.conf machines/{host}/etc/neap/")).ok();

    machines.run_installer(&host, "old").exits(1, "This folder is out of date");
    machines.run_installer(&host, &format!("site/hosts/{host}")).ok();
    assert!(!machines.installed(&host, "accounts.conf").contains("user.ann"));
}

#[test]
fn a_node_that_is_added_while_the_authority_changes_ends_with_the_new_one_alone() {
    let [server, early, late] = addresses();
    let mut machines = Machines::start(deployment(&format!("--servers {server} --nodes {server}")));
    let old_secrets = secrets(&machines.cluster);
    let accept = parsed(machines.deploy("rotate authority"));
    machines.deploy(&format!("add node {early}")).ok();
    machines.follow(&accept);
    machines.install(&early);

    let switch = machines.next_stage();
    assert_eq!(switch["hosts"], json!([server, early]));
    machines.deploy(&format!("add node {late}")).ok();
    machines.follow(&switch);
    machines.install(&late);
    machines.finish(machines.next_stage());

    assert_absent(&machines.cluster, &old_secrets, "machines/*/etc/neap/*.creds");
    for node in [early, late] {
        machines.as_ann(&format!("run --node {node} -- true")).ok();
    }
}

#[test]
fn a_deployment_of_the_first_release_has_every_secret_rotated_while_it_runs() {
    const HOST: &str = "127.77.1.1";
    let cluster = released_deployment();
    cluster.shell(&format!("grep -rl 14223 site | xargs sed -i s/14223/{}/", free_port(HOST))).ok();
    let old_secrets = secrets(&cluster);
    cluster.neap("deploy rotate all --dir site").exits(1, "run `neap deploy refresh` first");
    // The server starts with the accounts of the release, whose passwords are in clear.
    cluster
        .shell(&format!(
            "cp site/accounts.conf . && neap deploy refresh --dir site && cp accounts.conf site/hosts/{HOST}"
        ))
        .ok();
    assert_eq!(plan(&cluster)["format"], 1);
    let mut machines = Machines::start(cluster);
    let load = Load::start(&machines);

    // The release did not keep the authority's key.
    let accept = parsed(machines.deploy("rotate certificates"));
    assert!(accept["steps"][0].as_str().unwrap().contains("the authority and every password are replaced"));
    assert_eq!(machines.finish(accept), ["accept", "switch", "retire", "forget"]);
    load.finish(&machines);

    let cluster = &machines.cluster;
    let paths =
        format!("site/deployment.json site/people site/hosts {} machines/*/etc/neap/*.conf*", files_in_use(HOST));
    assert_absent(cluster, &old_secrets, &paths);
    assert_eq!(plan(cluster)["logins"].as_array().unwrap().len(), 9);
    for person in ["ops+operator", "eye+monitor"] {
        cluster.neap(&format!("--creds site/people/{person}.creds nodes")).ok();
    }
}

#[test]
fn three_servers_of_the_first_release_give_up_the_password_of_their_routes() {
    const ROUTE_PASSWORD: &str = "81093bd9-7d56-43ce-91f3-79f3f9e2c4c6";
    // The release's fixture has one server, so a plan for three is put into its format.
    let [a, b, c] = addresses();
    let cluster = deployment(&format!("--servers {a},{b},{c} --control {a} --nodes {c}"));
    let mut old = plan(&cluster);
    old.as_object_mut().unwrap().retain(|key, _| key != "authority" && key != "system");
    old["format"] = json!(1);
    old["route_password"] = json!(ROUTE_PASSWORD);
    cluster.write("site/deployment.json", old.to_string());
    cluster.shell("rm site/hosts/*/nats.conf site/hosts/*/routes.conf && neap deploy refresh --dir site").ok();
    let mut machines = Machines::start(cluster);
    assert!(machines.installed(&a, "nats.conf").contains(&format!("password: \"{ROUTE_PASSWORD}\"")));
    let load = Load::start(&machines);

    machines.rotate("rotate operator ops");
    load.finish(&machines);
    assert_absent(&machines.cluster, &[ROUTE_PASSWORD.into()].into(), "site machines/*/etc/neap/*.conf*");
}

#[test]
fn a_mistaken_rotation_is_refused_and_changes_nothing() {
    let cluster = deployment("--servers a,b,c --nodes n");
    let files = || cluster.shell("find site -type f | sort | xargs cksum").ok();
    let before = files();
    for (words, code, saying) in [
        ("rotate", 1, "no rotation is under way"),
        ("rotate --next", 1, "no rotation is under way"),
        ("rotate --cancel", 1, "no rotation is under way"),
        ("rotate user", 2, "say which user"),
        ("rotate user ann,bob", 1, "there is no user bob"),
        ("rotate all ann", 2, "names go with a role"),
        ("rotate certificates n", 1, "there is no server n"),
        ("rotate certificates --days 0", 2, "--days"),
        ("rotate authority --ca site/people/ca.pem", 2, "has its own"),
        ("add server b", 1, "no other server has"),
        ("remove server a", 2, "needs three servers"),
        ("replace server n d", 1, "there is no server n"),
        ("replace server a a", 1, "no other server has"),
    ] {
        cluster.neap(&format!("deploy {words} --dir site")).exits(code, saying);
    }
    assert_eq!(files(), before);

    cluster.write("site/hosts/b/server.pem", "from the company's authority");
    cluster.neap("deploy rotate all --dir site").exits(1, "site/hosts/b/server.pem has been changed by hand");
    cluster.write("site/deployment.json", r#"{"format": 3}"#);
    cluster.neap("deploy rotate all --dir site").exits(1, "from a newer release");
    deployment("--servers a").neap("deploy add server b --dir site").exits(2, "`neap backup`");
}

#[test]
fn a_cancelled_rotation_leaves_the_secrets_as_they_were() {
    let cluster = deployment("--servers a,b,c --nodes n");
    let files =
        || cluster.shell("cksum site/people/* site/hosts/*/*.creds site/hosts/*/*.pem site/hosts/*/routes.conf").ok();
    let before = files();
    cluster.neap("deploy rotate all --dir site").exits(0, "Stage 1 of 4");
    assert_ne!(files(), before);
    cluster.neap("deploy rotate --cancel --dir site").exits(0, "cancelled");
    assert_eq!(files(), before);
    assert!(!cluster.read("site/accounts.conf").contains("user.ann+"));
}

#[test]
fn a_rotation_does_not_go_on_while_a_server_presents_its_old_certificate() {
    let [host] = addresses();
    let mut machines = Machines::start(deployment(&format!("--servers {host} --nodes {host}")));
    let old_identity = format!("site/hosts/{host}/server.pem site/hosts/{host}/server.key");
    machines.cluster.shell(&format!("mkdir old && cp {old_identity} old/")).ok();
    let accept = parsed(machines.deploy("rotate certificates"));
    machines.follow(&accept);
    let retire = machines.next_stage();

    // As if only the accounts had been copied.
    machines.cluster.shell(&format!("cp old/* site/hosts/{host}/")).ok();
    machines.follow(&retire);
    wait_until("the check names the certificate", || {
        let ran = machines.cluster.neap("deploy rotate --next --dir site");
        assert_eq!(ran.code, Some(1));
        ran.stderr.contains("still presents its old certificate")
    });
    assert_eq!(machines.finish(retire), ["retire"]);
}

#[test]
fn a_server_whose_node_was_removed_can_still_be_installed() {
    let [host] = addresses();
    let machines = Machines::start(deployment(&format!("--servers {host} --nodes {host}")));
    machines.deploy(&format!("remove node {host}")).ok();
    machines.run_installer(&host, &format!("site/hosts/{host}")).exits(0, "no node is installed");
}
