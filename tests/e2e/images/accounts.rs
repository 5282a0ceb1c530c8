//! Images on a node that has no root, and on one that runs each task as its submitter.

use std::os::unix::process::CommandExt;

use super::*;
use crate::deployment::Deployment;

const NOBODY: u32 = 65534;
const NO_CAPABILITIES: &str = "CapPrm:\t0000000000000000\n";

fn can_become_others() -> bool {
    let is_root = rustix::process::geteuid().is_root();
    if !is_root {
        skip("only root can become another user");
    }
    is_root && can_run_images()
}

#[test]
fn an_ordinary_user_runs_an_image_and_enters_the_task() {
    if !can_become_others() {
        return;
    }
    let mut unshare = std::process::Command::new("unshare");
    unshare.uid(NOBODY).gid(NOBODY);
    if !has_user_namespaces(unshare) {
        return skip("ordinary users may not make user namespaces");
    }
    let registry = Registry::start();
    let image = registry.push("tool:1", &TestImage::busybox("1"));
    let cluster = Cluster::new(NEAP);
    let nats = neap_harness::nats_server().display();
    cluster.shell(&format!("cp '{NEAP}' '{nats}' . && chown -R {NOBODY}:{NOBODY} ..")).ok();
    let as_nobody = |line: &str| {
        let mut shell = cluster.program("/bin/sh");
        shell.args(["-c", line]).env_remove("NEAP_NATS_SERVER").env("PATH", "/usr/bin:/bin").uid(NOBODY).gid(NOBODY);
        Running::start(&mut shell).finish().ok()
    };
    as_nobody("./neap up --cpu 4 --mem 2G --yield off");
    let script = format!("rm -r /bin/ls /tmp/x; mkdir /new; echo 2 >> /version; touch ready; {UNTIL_GO}");
    as_nobody(&format!("./neap submit --private-shm --image {image} -- sh -c '{script}'"));
    wait_until("the task runs", || cluster.path("ready").exists());
    cluster.started("1");
    let said = as_nobody("./neap exec 1 -- sh -c 'id -un; cat /version; grep CapPrm /proc/self/status'");
    assert_eq!(said, format!("nobody\n1\n2\n{NO_CAPABILITIES}"));

    as_nobody("touch go && ./neap wait 1");
    wait_until("what the task wrote to its root is gone", || folders_in(&cluster, "scratch").is_empty());
    assert_eq!(cached_versions(&cluster), ["1"]);
}

#[test]
fn a_root_node_gives_each_submitter_a_copy_and_only_what_that_account_can_reach() {
    if !can_become_others() {
        return;
    }
    let registry = Registry::start();
    let image = TestImage::busybox("1").layer(Layer::default().file("etc/passwd", "other:x:1:1::/:/bin/sh\n"));
    let name = registry.push("tool:1", &image);
    let mut deployment = Deployment::new();
    deployment.serve("control", "");
    let Deployment { cluster, url, .. } = &deployment;
    cluster.shell(r#"mkdir -p "$NEAP_DIR/nodes" && chmod a+x .. "$NEAP_DIR" "$NEAP_DIR/nodes" && chmod a+rwx ."#).ok();
    cluster.shell("mkdir -p ../private/open && chmod 700 ../private").ok();
    image.save(&cluster.path("../private/open/tool.tar"));
    let node = "cpu = 4\nmem = '2G'\nfollow = false\nyield = false\nrun-as = 'submitter'";
    cluster.write("node.toml", format!("name = 'node-1'\nurl = '{url}'\n[node]\n{node}"));
    let _node = Running::start(&mut cluster.command("serve node --config node.toml"));
    wait_until("the node has joined", || cluster.neap(&format!("--url {url} nodes")).stdout.contains("ready"));
    let neap_as = |user: &str, words: &str, script: &str| {
        cluster.write("user.creds", format!("url = '{url}'\nname = '{user}'"));
        Running::start(&mut cluster.script(&format!("--creds user.creds {words}"), script)).finish()
    };
    let run = format!("run --image {name}");

    let script =
        r#"id -un; stat -c %U / /version; grep CapPrm /proc/self/status; touch /new; test -r "$NEAP_SIZE_FILE""#;
    for user in ["daemon", "nobody"] {
        assert_eq!(neap_as(user, &run, script).ok(), format!("{user}\n{user}\n{user}\n{NO_CAPABILITIES}"));
    }
    assert_eq!(cached_versions(cluster), ["1", "1"]);
    let cache = cluster.state("nodes/node-1/images");
    neap_as("daemon", &run, &format!("ls '{}'", cache.display())).exits(1, "Permission denied");

    neap_as("daemon", &format!("{run} --mount ../private/open:/open"), "true").exits(125, "Permission denied");
    neap_as("daemon", &format!("{run} --stdout ../private/open/out"), "true").exits(125, "Permission denied");
    neap_as("daemon", &format!("{run} --mount /proc/self/cwd:/open"), "true").exits(125, "cannot reach /proc/self/cwd");
    neap_as("bin", "run --image oci-archive:../private/open/tool.tar", "true").exits(125, "Permission denied");
    neap_as("root", &run, "true").exits(125, "no task may run as root");

    let job = neap_as("daemon", &format!("submit --image {name}"), UNTIL_GO).ok();
    wait_until("it runs", || neap_as("daemon", &format!("exec {job}"), "true").code == Some(0));
    let said =
        neap_as("daemon", &format!("exec {job}"), "id -un; cat /version; grep NoNewPrivs /proc/self/status").ok();
    assert_eq!(said, "daemon\n1\nNoNewPrivs:\t1\n");
    cluster.write("go", "");
    cluster.neap(&format!("--creds user.creds wait {job}")).ok();
    // This node has no supervisor, and `neap down` would wait 10 s for one to write its file.
    cluster.shell(r#"mkdir -p "$NEAP_DIR/run" && touch "$NEAP_DIR/run/up.pid""#).ok();
}
