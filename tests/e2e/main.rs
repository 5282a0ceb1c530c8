//! The `neap` binary, end to end. Each test has a cluster of its own, with its own nats-server.

mod bad_input;
mod capacity;
mod commands;
mod isolation;
mod local_cluster;
mod logs;
mod recovery;
mod run;
mod services;
mod wire;

use neap_harness::{Cluster, Running, Signal, eventually, is_alive, signal, wait_until};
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

/// Picks fields of an object, to compare them all at once.
fn pick(object: &Value, fields: &str) -> Value {
    fields
        .split(' ')
        .map(|field| object.get(field).unwrap_or_else(|| panic!("{object} lacks {field}")).clone())
        .collect()
}
