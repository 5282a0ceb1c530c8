//! The `neap` binary, end to end. Each test has a cluster of its own, with its own nats-server.

mod backup;
mod bad_input;
mod bench;
mod capacity;
mod client;
mod commands;
mod controls;
mod deploy;
mod deployment;
mod event_store;
mod faults;
mod finding;
mod gangs;
mod gpus;
mod harvest;
mod health_check;
mod images;
mod inheritance;
mod isolation;
mod job_files;
mod keeper;
mod local_cluster;
mod logs;
mod masters;
mod nested;
mod node_faults;
mod overload;
mod pipelines;
mod prometheus;
mod protection;
mod recovery;
mod released;
mod resize;
mod results;
mod run;
mod services;
mod sizes;
mod slurm;
mod streams;
mod team;
mod terminal;
mod upgrade_commands;
mod usage;
mod watch;
mod wire;

use neap_harness::{Cluster, Running, Signal, Terminal, assert_no_gap, eventually, is_alive, signal, wait_until};
use serde_json::{Value, json};

const NEAP: &str = env!("CARGO_BIN_EXE_neap");

/// A task that runs until the test creates the file `go`.
const UNTIL_GO: &str = "until [ -e go ]; do sleep 0.05; done";

/// Tasks that yielded would starve while other tests keep the CPUs busy.
fn up(options: &str) -> Cluster {
    let cluster = Cluster::new(NEAP);
    cluster.neap(&format!("up --cpu 4 --mem 2G --yield off {options}")).ok();
    cluster
}

/// Whether the test may make namespaces of its own. If not, it is skipped.
fn may_unshare() -> bool {
    let may = std::process::Command::new("unshare")
        .args(["--mount", "--pid", "--fork", "true"])
        .status()
        .is_ok_and(|status| status.success());
    if !may {
        isolation::skip("it needs root, to make namespaces");
    }
    may
}

/// Runs the shell blocks of a page, which must print each of `expected`.
fn follow_guide(guide: &str, expected: &[&str]) {
    follow_guide_after("", guide, expected);
}

fn follow_guide_after(prelude: &str, guide: &str, expected: &[&str]) {
    let commands: String = guide.split("```sh\n").skip(1).map(|block| block.split("```").next().unwrap()).collect();
    let printed = Cluster::new(NEAP).shell(&format!("set -e\nexec 2>&1\n{prelude}\n{commands}"));
    assert_eq!(printed.code, Some(0), "{}", printed.stdout);
    for words in expected {
        assert!(printed.stdout.contains(words), "{words:?} is not in:\n{}", printed.stdout);
    }
}

/// Asserts that `object` has each field of `expected`, with the same value. It may have other fields too.
#[track_caller]
fn assert_fields(object: &Value, expected: Value) {
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(object.get(field), Some(value), "{field} of {object}");
    }
}

/// Picks fields of an object, to compare them all at once.
fn pick(object: &Value, fields: &str) -> Value {
    fields
        .split(' ')
        .map(|field| object.get(field).unwrap_or_else(|| panic!("{object} lacks {field}")).clone())
        .collect()
}
