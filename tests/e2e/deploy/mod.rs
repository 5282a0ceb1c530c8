//! What `neap deploy init` writes, started as its units say: TLS, a login for each role, and each service in its own process.

mod certificates;
mod load;
mod machines;
mod operator_mode;
mod refresh;
mod rotate;
mod servers;
mod site;

use std::{fs, time::Duration};

use neap_harness::SlowLink;

use self::site::Site;
use super::*;

const JOURNAL: &str = "neap.default.store.journal";

#[test]
fn three_servers_run_jobs_and_each_role_is_kept_to_its_own() {
    let Some(mut site) = Site::start(3) else { return };
    let [daemon, bin, operator, monitor] =
        ["daemon", "bin", "ops+operator", "eye+monitor"].map(|name| format!("people/{name}.creds"));
    let sleeper = site.neap(&daemon, "submit --cwd / --env SECRET=hunter2 -- sleep 1000").ok().trim().to_owned();
    site.cluster.write("lines", "one\ntwo\n");
    site.neap(&daemon, "run --cwd / --each-line lines -- printenv NEAP_LINE").ok();
    let doctor = site.neap(&daemon, &format!("doctor --nats-config site/hosts/{}/nats.conf", site.hosts[0])).ok();
    for found in ["kept out of the store", "on 3 servers"] {
        assert!(doctor.contains(found), "{doctor}");
    }

    let syncs = site.cluster.read(&format!("site/hosts/{}/nats.conf", site.hosts[0])).contains("sync_interval");
    assert_eq!(doctor.contains("each write is synced"), syncs);

    let steering =
        ["suspend 1", "continue 1", "requeue 1", "update 1 --priority 1", "signal 1 KILL", "retry 1 --mem 1G"];
    for command in ["cancel 1", "resize 1 --mem 1G", "logs 1", "retry 1"].into_iter().chain(steering) {
        site.neap(&bin, command).exits(1, "denied: job 1 belongs to daemon");
        site.neap(&monitor, command).exits(1, "denied");
    }
    // A filter chooses among the caller's own jobs, unless it names a user.
    assert_eq!(site.neap(&operator, "cancel --state running").ok(), "no unfinished job matches\n");
    site.neap(&bin, "cancel --user daemon").exits(1, "denied: job 1 belongs to daemon");
    for creds in [&daemon, &operator] {
        assert_eq!(site.neap(creds, "exec 1 -- id --user --name").ok(), "daemon\n");
        assert_eq!(site.neap(creds, "exec -t 1 -- stat -L -c %U:%a /dev/stdin").ok(), "daemon:600\r\n");
    }
    site.neap(&bin, "exec 1 -- true").exits(125, "denied: job 1 belongs to daemon");
    site.neap(&monitor, "exec 1 -- true").exits(125, "denied");
    for command in [
        &format!("node set {} --mem 1G", site.hosts[0]),
        &format!("node drain {}", site.hosts[0]),
        "queue set a",
        "profile set a --cpu 1",
    ] {
        for creds in [&bin, &monitor] {
            site.neap(creds, command).exits(1, "denied");
        }
    }
    site.neap(&monitor, "submit -- true").exits(1, "denied");
    for creds in [&bin, &monitor] {
        let seen = ["status 1", "why 1", "ps", "events", "top"]
            .map(|command| site.neap(creds, &format!("--json {command}")).ok())
            .concat();
        assert!(!seen.contains("hunter2") && !seen.contains("sleep"), "{seen}");
    }
    for (from, to) in [
        ("role = \"user\"", "role = \"operator\""),
        ("name = \"bin\"", "name = \"daemon\""),
        ("password = \"", "password = \"x"),
    ] {
        site.cluster.write("site/forged.creds", site.cluster.read(&format!("site/{bin}")).replace(from, to));
        site.neap("forged.creds", "cancel 1").exits(1, "denied");
    }

    let host = |file: &str| format!("hosts/{}/{file}.creds", site.hosts[0]);
    let [node, scheduler, planner, master, admin] = ["node", "scheduler", "planner", "master", "admin"].map(host);
    let own_planner = "people/mine+planner.creds".to_owned();
    let everyone = [&daemon, &operator, &monitor, &own_planner, &node, &scheduler, &planner, &master, &admin];
    let name = site.hosts[0].replace('.', "~");
    let publishers: [(&str, &[&String]); 12] = [
        (JOURNAL, &[&scheduler]),
        ("neap.default.store.committed", &[&scheduler]),
        ("neap.default.events.job_ended.1._", &[&admin]),
        ("neap.default.user.daemon.admin.nothing", &[&daemon]),
        ("neap.default.operator.ops.admin.nothing", &[&operator]),
        ("neap.default.user.daemon.scheduler.nothing", &[]),
        ("neap.default.node.other.scheduler.nothing", &[]),
        ("neap.default.planner.mine.scheduler.nothing", &[&own_planner]),
        (&format!("neap.default.node.{name}.node.nothing.other"), &[]),
        (&format!("neap.default.scheduler.{name}.node.nothing.other"), &[&scheduler]),
        ("$JS.API.STREAM.INFO.neap-default-journal", &[&scheduler, &planner, &admin]),
        ("$JS.API.STREAM.DELETE.neap-default-events", &[]),
    ];
    let subscribers: [(&str, &[&String]); 6] = [
        ("neap.default.events.>", &[&daemon, &operator, &monitor]),
        ("neap.default.>", &[]),
        ("neap.default.inbox.user.daemon.>", &[&daemon]),
        ("neap.default.*.*.admin.submit", &[&admin]),
        ("neap.default.*.*.node.assign.other", &[]),
        ("neap.default.store.committed", &[&scheduler, &planner, &admin]),
    ];
    for creds in everyone {
        let probe = site.probe(creds);
        // The journal would take the scheduler's probe for a batch.
        for (subject, allowed) in publishers.iter().filter(|(subject, _)| *subject != JOURNAL || *creds != scheduler) {
            assert_eq!(
                probe.may_publish(subject, "nowhere"),
                allowed.contains(&creds),
                "{creds} publishing on {subject}"
            );
        }
        for (subject, allowed) in subscribers {
            assert_eq!(probe.may_subscribe(subject), allowed.contains(&creds), "{creds} subscribing to {subject}");
        }
    }
    let probe = site.probe(&daemon);
    for reply in [JOURNAL.into(), format!("neap.default.scheduler.{name}.node.rejoin.{name}")] {
        assert!(probe.may_publish("neap.default.user.daemon.admin.jobs", &reply));
    }
    wait_until("admin has dropped both", || site.logs().matches("ignored a request from user daemon").count() == 3);

    // A stray message in the journal would stop the services that are now started again.
    site.kill_host(0);
    site.neap(&operator, &format!("cancel {sleeper}")).ok();
    site.start_host(0);
    site.neap(&bin, "run --cwd / -- true").ok();
    let events = site.neap(&monitor, "events --json").ok();
    let numbers: Vec<u64> =
        events.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["seq"].as_u64().unwrap()).collect();
    assert_eq!(numbers, (1..=numbers.len() as u64).collect::<Vec<_>>());
}

#[test]
fn on_a_root_agent_a_task_is_its_submitter_and_nothing_more() {
    let Some(site) = Site::start(1) else { return };
    let run = |who: &str, options: &str, script: &str| {
        let mut command = site.cluster.script(&format!("--creds site/people/{who}.creds run {options}"), script);
        Running::start(&mut command).finish()
    };
    assert_eq!(run("daemon", "--cwd /", "id -un; id -Gn; echo $USER > /dev/stdout").ok(), "daemon\ndaemon\ndaemon\n");
    let host = site.cluster.path(&format!("site/hosts/{}", site.hosts[0]));
    let state = site.data.path().join(format!("node-{}", site.hosts[0]));
    for secret in [
        host.join("node.creds"),
        state.join("logs/1/0.1/stdout.0"),
        state.join("agent.pid"),
        "/proc/$PPID/environ".into(),
    ] {
        run("bin", "--cwd /", &format!("cat \"{}\"", secret.display())).exits(1, "Permission denied");
    }
    assert!(!run("bin", "--cwd /", "env").ok().contains("NEAP_CREDS"));
    run("bin", "--cwd / --stdout /etc/neap-test-output", "true").exits(125, "Permission denied");
    site.cluster.write("data", "shipped\n");
    let sized = run("bin", "--ship data --mem 64M", "cat data \"$NEAP_SIZE_FILE\" && touch new && stat -c %a ..").ok();
    assert!(sized.starts_with("shipped\n{") && sized.ends_with("700\n"), "{sized}");

    run("ops+operator", "--cwd /", "true").exits(125, "no such account");
    run("root", "--cwd /", "true").exits(125, "allow-root");
}

#[test]
fn a_user_is_added_and_removed_with_one_command_and_a_reload() {
    let Some(site) = Site::start(1) else { return };
    let settings = format!("site/hosts/{}/node.toml", site.hosts[0]);
    let edited = site.cluster.read(&settings) + "# mine\n";
    site.cluster.write(&settings, &edited);
    site.cluster.neap("deploy add user sys --dir site").exits(0, "reload");
    site.neap("people/sys.creds", "ps").exits(1, "denied");
    site.reload();
    wait_until("the login works", || site.neap("people/sys.creds", "ps").code == Some(0));
    assert_eq!(site.neap("people/sys.creds", "run --cwd / -- id -un").ok(), "sys\n");

    fs::copy(site.cluster.path("site/people/sys.creds"), site.cluster.path("site/kept.creds")).unwrap();
    site.cluster.neap("deploy remove user sys --dir site").ok();
    site.reload();
    wait_until("the login is denied", || site.neap("kept.creds", "ps").stderr.contains("denied"));
    assert_eq!(site.cluster.read(&settings), edited);
}

#[test]
fn a_second_cluster_shares_the_server_and_nothing_else() {
    let Some(mut site) = Site::start(1) else { return };
    let host = site.hosts[0].clone();
    let url = site.url();
    let init = format!(
        "deploy init --cluster other --existing {url} --ca site/people/ca.pem --control {host} --users daemon --dir site/other"
    );
    let accounts = format!("site/hosts/{host}/accounts.conf");
    site.cluster.write(&accounts, site.cluster.read(&accounts) + &site.cluster.neap(&init).exits(0, "reload").stdout);
    site.reload();
    wait_until("the account is there", || !site.neap("other/people/daemon.creds", "doctor").stdout.contains("denied"));
    site.start_control(&format!("other/hosts/{host}"));
    site.neap("people/daemon.creds", "run --cwd / -- true").ok();
    assert_eq!(site.neap("other/people/daemon.creds", "ps --all --json").ok().trim(), r#"{"jobs":[]}"#);
    site.neap("other/people/daemon.creds", "--cluster default ps").exits(1, "denied");
}

#[test]
fn a_mistaken_deployment_is_refused_and_overwrites_nothing() {
    let cluster = Cluster::new(NEAP);
    for (options, saying) in [
        ("--servers a,b", "one server, or three"),
        ("--servers a,b,a", "different"),
        ("--servers a:4222", "no port"),
        ("--servers ../a", "not a host"),
        ("--servers a --data-dir $x", "absolute"),
    ] {
        cluster.neap(&format!("deploy init {options}")).exits(2, saying);
    }
    assert!(!cluster.path("neap-deploy").exists());
    cluster.neap("deploy add user ada").exits(1, "deploy init");
    cluster.neap("deploy init --servers a.example --nodes b.example").ok();
    let before = cluster.read("neap-deploy/deployment.json");
    cluster.neap("deploy init --servers c").exits(1, "not empty");
    cluster.neap("deploy add node c b.example").exits(1, "already");
    cluster.neap("deploy remove planner a.example").exits(1, "no planner");
    assert_eq!(cluster.read("neap-deploy/deployment.json"), before);
    cluster.shell("for name in a b c d e f; do neap deploy add user $name & done; wait").ok();
    assert_eq!(cluster.read("neap-deploy/accounts.conf").matches("\"neap.default.inbox.user.").count(), 6);
    assert_eq!(cluster.shell("find neap-deploy -perm /077").ok(), "");
}

#[test]
fn a_command_connects_from_a_machine_that_is_too_busy_for_the_usual_timeouts() {
    let Some(site) = Site::start(1) else { return };
    // A client's first try lasts 2 s. By default NATS allows 2 s for TLS, and 3 s for the login.
    let link = SlowLink { at_first: Duration::from_secs(4), ..SlowLink::default() };
    let address = link.open_to(site.url().trim_start_matches("tls://").parse().unwrap());

    let nodes = site.neap("people/bin.creds", &format!("--url tls://{address} nodes")).ok();
    assert!(nodes.contains("ready"), "{nodes}");
}
