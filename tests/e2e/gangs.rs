//! Gangs and ports, with shell scripts as members. `tests/parallel` has real MPI and PyTorch jobs.

use std::{io::Read, net::TcpStream};

use super::*;

#[test]
fn the_guide_works() {
    let expected = [
        "rank 0 of 2 on node-",
        "rank 1 of 2 on node-",
        "hello from rank 1",
        "exit code 3",
        "even empty, the nodes have room for 2",
        "web=127.0.0.1:2",
    ];
    follow_guide(include_str!("../../docs/guides/run-a-gang.md"), &expected);
}

#[test]
fn members_meet_at_the_first_members_address_and_port() {
    let cluster = up("--nodes 2");
    let program = r#"
import os, socket, time
rank, size = int(os.environ["NEAP_RANK"]), int(os.environ["NEAP_GANG_SIZE"])
first = (os.environ["NEAP_GANG_ADDRESS"], int(os.environ["NEAP_GANG_PORT"]))
if rank == 0:
    server = socket.create_server(first)
    print(sorted(server.accept()[0].makefile().read() for _ in range(size - 1)), os.environ["NEAP_GANG_HOSTS"])
else:
    while (connection := socket.socket()).connect_ex(first):
        time.sleep(0.02)
    connection.sendall(f"{rank}:{os.environ['NEAP_INDEX']}".encode())
"#;
    cluster.write("meet.py", program);
    let printed = cluster.neap("run --gang --array 5,7,9 --cpu 2 -- python3 meet.py").ok();
    assert_eq!(printed, "['1:7', '2:9'] 127.0.0.1,127.0.0.1,127.0.0.1\n");
}

#[test]
fn a_failed_member_stops_the_others_and_the_whole_gang_is_retried() {
    let cluster = up("--nodes 2");
    let script = "echo $$ >> pids-$NEAP_RANK; until [ $(cat pids-* | wc -l) = $((2 * NEAP_ATTEMPT)) ]; do sleep 0.02; done; \
                  [ $NEAP_RANK = $((NEAP_ATTEMPT - 1)) ] && exit $((2 + NEAP_ATTEMPT)); exec sleep 1000";
    let ran = cluster.run("--gang --spread --array 0-1 --retries 1", script).exits(4, "task 1/1 exited with code 4");
    assert!(ran.stderr.contains("exited with code 3; the gang runs again"), "{}", ran.stderr);
    assert_fields(&cluster.task("1/0"), json!({ "state": "failed", "reason": "gang_stopped", "attempt": 2 }));
    assert_eq!(cluster.json("why 1")["tasks"][0]["index"], 1);
    for pid in (cluster.read("pids-0") + &cluster.read("pids-1")).lines() {
        assert!(!is_alive(pid.parse().unwrap()));
    }
}

#[test]
fn a_hold_that_preempts_one_member_restarts_the_gang_and_spends_no_retry() {
    let cluster = up("--nodes 2");
    let job = cluster.submit("--gang --spread --array 0-1 --mem 1500M", UNTIL_GO);
    for index in 0..2 {
        cluster.started(&format!("{job}/{index}"));
    }
    let mut hold = cluster.command("hold --mem 1G --grace 0s -- true");
    Running::start(hold.env("NEAP_NODE_SOCKET", cluster.state("nodes/node-2/agent.sock"))).finish().ok();
    for index in 0..2 {
        cluster.task_when(&format!("{job}/{index}"), |task| task["attempt"] == 2 && task["state"] == "running");
    }
    cluster.write("go", "");
    cluster.neap(&format!("wait {job}")).ok();
    assert_eq!(cluster.json("usage")["rows"][0]["attempts"], 4);
}

#[test]
fn a_member_grows_in_place_while_the_gang_runs() {
    let cluster = up("--nodes 2");
    let grow = format!("[ $NEAP_RANK = 1 ] && {} & {UNTIL_GO}", isolation::hold(300));
    let job = cluster.submit("--gang --spread --array 0-1 --mem 64M..1G", &grow);
    let grown = cluster.task_when(&format!("{job}/1"), |task| isolation::mib(&task["size"]) >= 300);
    assert_eq!(grown["attempt"], 1);
    assert!(isolation::mib(&cluster.task(&format!("{job}/0"))["size"]) < 300);
    cluster.write("go", "");
    cluster.neap(&format!("wait {job}")).ok();
}

#[test]
fn a_launcher_runs_once_and_what_it_starts_counts_in_the_member_that_it_names() {
    let cluster = up("");
    let script = r#"echo launched; "$NEAP_REMOTE_SHELL" neap-member-1 'echo $NEAP_RANK; exit' 5 || echo "exit $?"
                    "$NEAP_REMOTE_SHELL" elsewhere true"#;
    let ran =
        cluster.run("--gang --launcher --array 0-2", script).exits(125, "\"elsewhere\" is no member of this gang");
    assert_eq!(ran.stdout, "launched\n1\nexit 5\n");

    // The members that only keep room survive signals that are meant for the launcher, and succeed with it.
    let launcher = "trap '' TERM XCPU; trap 'exit 0' USR1; : > ready; /bin/sleep 1000 & wait";
    cluster.write("launcher.sh", launcher);
    let job = cluster.neap("submit --gang --launcher --array 0-1 --env PATH=/nowhere -- /bin/sh launcher.sh").ok();
    let job = job.trim();
    let idle = cluster.started(&format!("{job}/1"));
    let catches_term = |status: procfs::process::Status| status.sigcgt & (1 << (libc::SIGTERM - 1)) != 0;
    let has_set_traps = || catches_term(procfs::process::Process::new(idle as i32).unwrap().status().unwrap());
    wait_until("both are ready", || cluster.path("ready").exists() && has_set_traps());
    for signal in ["TERM", "XCPU", "USR1"] {
        cluster.neap(&format!("signal {job} {signal}")).ok();
    }
    cluster.neap(&format!("wait {job}")).ok();
    assert_fields(&cluster.task(&format!("{job}/1")), json!({ "state": "succeeded", "exit_code": 0 }));
}

#[test]
fn a_launcher_that_does_not_exist_fails_the_gang() {
    let cluster = up("--nodes 3");
    cluster.neap("run --gang --spread --array 0-1 -- /nowhere/mpirun x").exits(127, "cannot run \"/nowhere/mpirun\"");
}

#[test]
fn status_shows_where_a_task_listens_also_after_its_agent_has_restarted() {
    let cluster = up("");
    let serve = "import os, socket; server = socket.create_server(('127.0.0.1', int(os.environ['NEAP_PORT_MY_WEB'])))\n\
                 while True: server.accept()[0].sendall(os.environ['NEAP_INDEX'].encode())";
    cluster.write("serve.py", serve);
    cluster.neap("submit --array 1-2 --port my-web -- python3 serve.py").ok();
    cluster.started("1/1");
    cluster.started("1/2");
    cluster.kill("node-1");
    for index in 1..=2 {
        let endpoint = cluster.task(&format!("1/{index}"))["endpoint"].take();
        let address = format!("{}:{}", endpoint["address"].as_str().unwrap(), endpoint["ports"]["my-web"]);
        assert!(cluster.neap("status 1").ok().contains(&format!("my-web={address}")));
        let mut answer = String::new();
        eventually("it listens", || TcpStream::connect(&address).ok()).read_to_string(&mut answer).unwrap();
        assert_eq!(answer, index.to_string());
    }
    assert_eq!(cluster.json("node show node-1")["address"], "127.0.0.1");
}

#[test]
fn options_that_a_gang_cannot_have_are_refused() {
    let cluster = up("");
    for (options, saying) in [
        ("--spread", "add --gang"),
        ("--gang --array 1-4 --max-parallel 2", "leave out --max-parallel"),
        ("--gang --spread --array 1-2 --node node-1", "leave out --node"),
        ("--gang --master", "cannot be a gang"),
        ("--gang --array 1-501", "at most 500 members"),
        ("--port 8888", "neap chooses the number"),
        ("--port a-b --port A_B", "NEAP_PORT_A_B"),
        ("--port gang", "choose another name"),
    ] {
        let ran = cluster.neap(&format!("submit {options} -- true"));
        assert!(ran.code != Some(0) && ran.stderr.contains(saying), "{ran:?}");
    }
    cluster.write(
        "job.toml",
        "gang = true\narray = '0-1'\nport = ['web']\ncommand = ['sh', '-c', 'echo $NEAP_GANG_SIZE']",
    );
    assert_eq!(cluster.neap("run job.toml").ok(), "2\n2\n");
}
