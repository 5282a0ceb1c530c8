//! A task reaches its own cluster, as its owner, with a login that ends with it.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpStream,
};

use neap_messages::task_login::TaskLogin;

use super::*;

/// Starts a task that runs until the file `go` exists, and returns its login.
fn login_of_a_task(cluster: &Cluster) -> TaskLogin {
    cluster.submit("", &format!("echo $NEAP_TASK_LOGIN > draft; mv draft login; {UNTIL_GO}"));
    eventually("the task has told its login", || cluster.read("login").trim().parse().ok())
}

fn as_task(cluster: &Cluster, login: &TaskLogin, words: &str) -> neap_harness::Ran {
    let mut command = cluster.command(words);
    command.env_remove("NEAP_DIR").env("HOME", cluster.path("")).env("NEAP_TASK_LOGIN", login.to_string());
    Running::start(&mut command).finish()
}

#[test]
fn neap_inside_a_task_reaches_that_tasks_cluster_as_its_owner() {
    let cluster = up("");
    let creds = std::fs::read_to_string(cluster.state("run/local.creds")).unwrap();
    let others: Vec<&str> = creds.lines().filter(|line| !line.starts_with("name")).collect();
    cluster.write("ada.creds", format!("name = 'ada'\n{}", others.join("\n")));
    cluster.write("list", "a\n");
    let inner = "neap run --each-line list --ship list -- sh -c 'echo $NEAP_LINE $NEAP_JOB; cat list'";
    assert_eq!(cluster.run("--creds ada.creds --env HOME=/nowhere", inner).ok(), "a 2\na\n");
    assert_eq!(cluster.json("status 2")["owner"], "ada");
}

#[test]
fn a_tasks_login_is_no_operators_and_lasts_through_a_restart_of_the_agent_until_the_task_ends() {
    let cluster = up("");
    let login = login_of_a_task(&cluster);
    cluster.write("task.creds", login.credentials());
    cluster.neap("--creds task.creds node drain node-1").exits(1, "may not send drain");
    let mut forged = login.clone();
    forged.container.0 += 1;
    as_task(&cluster, &forged, "ps").exits(1, "denied");

    cluster.kill("node-1");
    wait_until("the login works again", || as_task(&cluster, &login, "ps").code == Some(0));
    cluster.write("go", "");
    cluster.neap("wait 1").ok();
    as_task(&cluster, &login, "ps").exits(1, "denied");
}

#[test]
fn a_masters_job_carries_no_password() {
    let cluster = up("");
    let creds = cluster.run("--master", "neap ps > /dev/null && cat \"$NEAP_CREDS\"").ok();
    assert!(creds.starts_with("user = \"task-1\""), "{creds}");
    let password = wire::access(&cluster).password.unwrap();
    cluster.shell(&format!("grep -rq -e {password} \"$NEAP_DIR/store\"")).exits(1, "");
}

#[test]
fn any_nats_client_in_a_task_can_send_json_and_hear_events() {
    let cluster = up("");
    let login = login_of_a_task(&cluster);
    let mut socket = TcpStream::connect(&login.address).unwrap();
    socket.set_read_timeout(Some(neap_harness::PATIENCE)).unwrap();
    let connect = json!({ "user": login.user(), "pass": login.password });
    let body = r#"{"command":["true"]}"#;
    let submit = format!("PUB neap.default.user.anyone.admin.submit inbox {}\r\n{body}", body.len());
    write!(socket, "CONNECT {connect}\r\nSUB inbox 1\r\nSUB neap.default.events.job_ended.> 2\r\n{submit}\r\n")
        .unwrap();

    let lines = BufReader::new(socket).lines().map(Result::unwrap);
    let bodies: Vec<Value> = lines.filter_map(|line| serde_json::from_str(&line).ok()).take(2).collect();
    assert!(bodies.iter().any(|body| body["ok"]["id"] == 2), "{bodies:?}");
    assert!(bodies.iter().any(|body| body["kind"] == "job_ended" && body["job"] == 2), "{bodies:?}");
    assert_eq!(cluster.json("status 2")["owner"], login.owner.as_str());
}

#[test]
fn connections_that_never_log_in_keep_no_task_out() {
    let cluster = up("");
    let login = login_of_a_task(&cluster);
    // The limit is 256, and each is greeted only once it has a place.
    let mut idle = Vec::new();
    for _ in 0..300 {
        let mut socket = BufReader::new(TcpStream::connect(&login.address).unwrap());
        let mut greeting = String::new();
        socket.read_line(&mut greeting).unwrap();
        assert!(greeting.starts_with("INFO "), "connection {} was closed", idle.len());
        idle.push(socket);
    }
    as_task(&cluster, &login, "ps").ok();
}
