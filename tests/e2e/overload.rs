//! Limits, and disks that fill up.

mod admin;

use super::{deployment::Deployment, *};

/// The script has a cluster with `folder` on a small disk, and may `fill` that and `free` it.
fn on_small_disk(folder: &str, script: &str) {
    let cluster = Cluster::new(NEAP);
    let script = format!(
        r#"set -ex; disk=$NEAP_DIR/{folder}; mkdir -p "$disk"; mount -t tmpfs -o size=64M none "$disk"
        fill() {{ ! cat /dev/zero > "$disk/filler"; }}; free() {{ rm "$disk/filler"; }}
        trap 'neap down' EXIT; neap up --cpu 4 --mem 2G --yield off
        {script}"#
    );
    Running::start(cluster.program("unshare").args(["--mount", "sh", "-c", &script])).finish().ok();
}

#[test]
fn a_full_store_refuses_commands_loses_no_job_and_recovers() {
    if may_unshare() {
        on_small_disk(
            "store",
            r#"neap submit -- sh -c 'echo >> starts; until [ -e go ]; do sleep 0.05; done'
            until [ -e starts ]; do sleep 0.05; done
            fill
            neap submit --env "PAD=$(printf %09000d 0)" -- true 2>&1 | grep 'is the NATS store full'
            neap submit --json -- true | grep store_failing
            touch go; free
            neap wait 1
            neap run -- true
            [ "$(wc -l < starts)" = 1 ]"#,
        );
    }
}

#[test]
fn a_node_with_a_full_disk_reports_exits_is_set_aside_and_recovers() {
    if may_unshare() {
        on_small_disk(
            "nodes",
            r#"neap submit -- sh -c 'touch began; until [ -e go ]; do sleep 0.05; done; seq 9999; exit 7'
            until [ -e began ]; do sleep 0.05; done
            fill
            neap submit -- true
            until neap nodes | grep 'set aside'; do sleep 0.05; done
            neap node show node-1 | grep 'No space left'
            touch go
            neap wait 1 || neap status 1 | grep 'exited 7'
            free
            neap wait 2"#,
        );
    }
}

#[test]
fn past_a_limit_on_jobs_or_commands_a_caller_is_told_which() {
    let mut deployment = Deployment::new();
    deployment.serve("control", "[control]\nmax-jobs = 1\ncommand-rate = 1");
    deployment.neap("submit -- true");
    let submit = || deployment.cluster.neap(&format!("submit --url {} -- true", deployment.url));
    submit().exits(1, "its limit of 1 unfinished jobs");
    wait_until("it is too fast", || submit().stderr.contains("limited to 1 commands a second"));
}
