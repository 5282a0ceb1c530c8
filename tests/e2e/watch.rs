//! Looking at a cluster: metrics, health, `top`, `doctor`, events, and the stock `nats` command.

use std::{
    io::{Read, Write},
    net::TcpStream,
};

use super::{wire::Wire, *};

struct Response {
    status: u16,
    /// With the headers.
    text: String,
}

fn http(cluster: &Cluster, method_and_path: &str, host: &str) -> Response {
    let address = cluster.read("dashboard").replace("http://", "").replace('/', "");
    let mut socket = TcpStream::connect(address).unwrap();
    write!(socket, "{method_and_path} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n").unwrap();
    let mut response = String::new();
    socket.read_to_string(&mut response).unwrap();
    Response { status: response.split(' ').nth(1).unwrap().parse().unwrap(), text: response }
}

fn with_dashboard() -> Cluster {
    let cluster = up("");
    cluster.write("dashboard", cluster.json("up")["dashboard"].as_str().unwrap());
    cluster
}

#[test]
fn metrics_follow_the_cluster_and_have_all_that_the_alerts_use() {
    let cluster = with_dashboard();
    cluster.run("", "exit 1").exits(1, "");
    cluster.started(&cluster.submit("--cpu 1.5 --mem 64M", UNTIL_GO));
    let metrics = http(&cluster, "GET /metrics", "localhost:1").text;
    for line in [
        r#"neap_node_cpus{node="node-1",level="allocated"} 1.5"#,
        r#"neap_queue_memory_bytes{queue="default",level="allocated"} 67108864"#,
        r#"neap_tasks{state="running"} 1"#,
        r#"neap_attempts_ended_total{reason="exited"} 1"#,
        r#"neap_attempts_ended_total{reason="oom"} 0"#,
        r#"neap_events_total{kind="node_lost"} 0"#,
    ] {
        assert!(metrics.lines().any(|found| found == line), "{line} is not in {metrics}");
    }
    let words = include_str!("../../deploy/alerts.yml").split(|c: char| !c.is_ascii_lowercase() && c != '_');
    for name in words.filter(|word| word.starts_with("neap_")) {
        assert!(metrics.contains(&format!("# TYPE {name} ")), "{name}");
    }
}

#[test]
fn health_fails_while_the_journal_stands_still() {
    let cluster = with_dashboard();
    let wait_for =
        |status| wait_until("health has changed", || http(&cluster, "GET /healthz", "127.0.0.1").status == status);
    wait_for(200);
    signal(cluster.pid("run/nats.pid"), Signal::STOP);
    wait_for(503);
    signal(cluster.pid("run/nats.pid"), Signal::CONT);
    wait_for(200);
}

#[test]
fn the_dashboard_only_reads_and_only_under_its_own_name() {
    let cluster = with_dashboard();
    assert!(cluster.read("dashboard").starts_with("http://127.0.0.1:"));
    for (request, host, status) in [
        ("GET /", "[::1]:80", 200),
        ("GET /", "rebound.example", 403),
        ("POST /", "localhost", 405),
        ("GET /../Cargo.toml", "localhost", 404),
        ("GET /ui/job?id=x", "localhost", 400),
    ] {
        assert_eq!(http(&cluster, request, host).status, status, "{request} for {host}");
    }
    assert_eq!(up("--dashboard off").json("up")["dashboard"], Value::Null);
}

#[test]
fn top_shows_nodes_and_jobs_and_gives_the_terminal_back() {
    let cluster = up("");
    cluster.started(&cluster.submit("--name a\u{202e}b --cpu 2", UNTIL_GO));
    let once = cluster.neap("top").ok();
    assert!(
        once.contains("allocated  2 of 4 CPUs") && once.contains("==..........") && once.contains("a\\u{202e}b"),
        "{once}"
    );
    wait_until("`nodes` says what kind of room it shows", || cluster.neap("nodes").ok().contains("OPPORTUNISTIC ROOM"));
    let mut script = cluster.program("script");
    let screen = Running::start(script.args(["-qfc", "echo $$ > pid; exec neap top", "screen"]));
    wait_until("it has drawn", || cluster.read("screen").contains("node-1"));
    signal(cluster.read("pid").trim().parse().unwrap(), Signal::INT);
    assert!(screen.finish().ok().ends_with("\x1b[?1049l"));
}

#[test]
fn doctor_says_what_is_wrong_and_how_to_mend_it() {
    let mut deployment = deployment::Deployment::new();
    let check = |deployment: &deployment::Deployment, name: &str| {
        let report = deployment.cluster.neap(&format!("doctor --json --url {}", deployment.url)).exits(1, "").stdout;
        check_in(&report, name)
    };
    let assert_fails_with_a_fix =
        |check: Value| assert!(check["verdict"] == "failed" && check["fix"].is_string(), "{check}");
    assert_fails_with_a_fix(check(&deployment, "control"));
    deployment.serve("control", "");
    wait_until("it leads", || {
        let control = check(&deployment, "control");
        control["verdict"] == "ok" && !control["fix"].is_string()
    });
    assert_eq!(check(&deployment, "permissions")["verdict"], "warning");
    assert_eq!(check(&deployment, "nodes")["verdict"], "failed");
    signal(deployment.nats.pid(), Signal::KILL);
    assert_fails_with_a_fix(check(&deployment, "connection"));
    up("").neap("doctor").ok();
}

/// The check of this name in the output of `neap doctor --json`.
fn check_in(report: &str, name: &str) -> Value {
    let checks = serde_json::from_str::<Value>(report).unwrap()["checks"].take();
    checks.as_array().unwrap().iter().find(|check| check["name"] == name).cloned().unwrap_or_default()
}

#[test]
fn doctor_fails_a_server_that_takes_only_small_messages() {
    let mut deployment = deployment::Deployment::new();
    deployment.serve("control", "");
    let verdict = |deployment: &deployment::Deployment| {
        let report = deployment.cluster.neap(&format!("doctor --json --url {}", deployment.url)).stdout;
        check_in(&report, "messages")["verdict"].take()
    };
    assert_eq!(verdict(&deployment), "ok");
    deployment.reload_nats("max_payload: 65536");
    assert_eq!(verdict(&deployment), "failed");
}

#[test]
fn doctor_names_a_node_that_is_set_aside_and_why() {
    let cluster = up("");
    cluster.shell(r#"cd "$NEAP_DIR"/nodes/node-1 && rm -r containers && touch containers"#).ok();
    cluster.submit("--array 1-10 --cpu 0.1", "true");
    let check = eventually("doctor warns", || {
        Some(check_in(&cluster.neap("doctor --json").stdout, "set-aside")).filter(|check| check["verdict"] == "warning")
    });
    let found = check["found"].as_str().unwrap();
    assert!(found.starts_with("node-1 is set aside") && found.contains("containers"), "{found}");
}

#[test]
fn on_a_deployed_node_doctor_asks_for_credentials_and_names_settings_that_harm_tasks() {
    if !may_unshare() {
        return;
    }
    let cluster = Cluster::new(NEAP);
    cluster.write("exemption", include_str!("../../deploy/host/needrestart.conf"));
    let doctor_after = |change: &str, remove_ipc: bool| {
        let script = format!(
            "mount -t tmpfs none /etc && mkdir -p /etc/neap /etc/needrestart/conf.d bin
            touch /etc/neap/node.toml /etc/needrestart/needrestart.conf
            printf '#!/bin/sh\\necho b {remove_ipc}\\n' > bin/busctl && chmod +x bin/busctl
            {change}
            PATH=$PWD/bin:$PATH neap doctor --json"
        );
        Running::start(cluster.program("unshare").args(["--mount", "sh", "-c", &script])).finish().exits(1, "").stdout
    };

    let report = doctor_after("", true);
    assert!(report.contains("/etc/neap/node.creds") && !report.contains("neap up"), "{report}");
    for name in ["logouts", "updates"] {
        assert_eq!(check_in(&report, name)["verdict"], "warning", "{name}");
    }
    let report = doctor_after("cp exemption /etc/needrestart/conf.d/neap.conf", false);
    for name in ["logouts", "updates"] {
        assert_eq!(check_in(&report, name)["verdict"], "ok", "{name}");
    }
}

#[test]
fn a_follower_misses_nothing_across_a_restart_and_a_stalled_one_holds_nobody_up() {
    let cluster = up("");
    let mut deaf = Wire::open(&cluster);
    deaf.watch("neap.default.events.>");
    let follower = Running::start(cluster.program("sh").args(["-c", "exec neap events -f --json > followed"]));
    wait_until("it follows", || cluster.read("followed").contains("node_joined"));
    signal(follower.pid(), Signal::STOP);
    let job = cluster.submit("--array 1-200 --cpu 0.5", "true");
    cluster.kill("control");
    cluster.neap(&format!("wait {job}")).ok();
    signal(follower.pid(), Signal::CONT);
    wait_until("it has caught up", || cluster.read("followed").contains("job_ended"));
    let followed: Vec<Value> =
        cluster.read("followed").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_no_gap(&followed);
    assert_eq!(cluster.events("--kind task_ended --kind job_ended").len(), 201);
    cluster.neap("events --kind task_ennded").exits(1, "task_ended");
}

#[test]
fn the_guide_to_other_clients_works_with_the_nats_command() {
    let found = std::process::Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/get-nats.sh"))
        .arg("cli")
        .output()
        .unwrap();
    if !found.status.success() {
        return isolation::skip("the nats command is missing, and Go cannot build it");
    }
    let prelude = format!("PATH=$(dirname '{}'):$PATH", String::from_utf8_lossy(&found.stdout).trim());
    let expected = [
        r#"{"ok":{"id":1,"#,
        r#""bytes":"hello\n""#,
        r#""weight":3"#,
        r#""kind":"job_ended","job":2"#,
        r#""missed":0"#,
    ];
    follow_guide_after(&prelude, include_str!("../../docs/guides/any-client.md"), &expected);
}

#[test]
fn completions_are_a_script_that_bash_takes() {
    let line =
        "source <(neap completions bash); COMP_WORDS=(neap doc) COMP_CWORD=1; _neap neap doc neap; echo $COMPREPLY";
    let cluster = Cluster::new(NEAP);
    assert_eq!(Running::start(cluster.program("bash").args(["-c", line])).finish().ok(), "doctor\n");
}
