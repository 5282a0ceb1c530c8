//! What a task inherits from the shell that submits it, and from its node.

use std::{fs, os::unix::fs::PermissionsExt};

use super::*;

#[test]
fn a_tasks_files_have_its_submitters_umask() {
    let cluster = up("");
    let mode = |path: &str| fs::metadata(cluster.path(path)).unwrap().permissions().mode() & 0o777;
    for (mask, of_file, of_folder) in [("077", 0o600, 0o700), ("002", 0o664, 0o775)] {
        cluster.shell(&format!("umask {mask}; neap run --stdout {mask}-{{index}}/out -- touch made-{mask}")).ok();
        assert_eq!(mode(&format!("made-{mask}")), of_file);
        assert_eq!(mode(&format!("{mask}-0/out")), of_file);
        assert_eq!(mode(&format!("{mask}-0")), of_folder);
    }
    cluster.neap("run --env NEAP_UMASK=rwx -- true").exits(125, "write it in octal");
}

#[test]
fn a_task_has_its_submitters_tmpdir_if_the_node_has_that_folder() {
    let cluster = up("");
    let tmpdir = |before: &str, options: &str| {
        cluster.shell(&format!("{before} neap run {options} -- sh -c 'echo ${{TMPDIR-unset}}'")).ok()
    };
    cluster.shell("mkdir here").ok();
    assert_eq!(tmpdir("TMPDIR=here", ""), format!("{}\n", cluster.path("here").display()));
    assert_eq!(tmpdir("TMPDIR=/no/such/folder", ""), "unset\n");
    assert_eq!(tmpdir("TMPDIR=here", "--env TMPDIR=/named"), "/named\n");
    assert!(tmpdir("TMPDIR=here", "--scratch").contains("/scratch/"));
}

#[test]
fn a_program_finds_its_folder_and_its_login_name_without_a_shell() {
    let cluster = up("");
    assert_eq!(cluster.neap("run --cwd /usr -- printenv PWD LOGNAME").ok(), cluster.shell("echo /usr; id -un").ok());
}

#[test]
fn a_task_has_its_submitters_locale_and_time_zone() {
    let cluster = up("");
    assert_eq!(
        cluster.shell("TZ=JST-9 LC_COLLATE=C neap run -- sh -c 'date -d @0 +%H; echo $LC_COLLATE'").ok(),
        "09\nC\n"
    );
}

#[test]
fn a_node_lends_only_the_gpus_that_it_can_see() {
    let cluster = Cluster::new(NEAP);
    cluster.shell("CUDA_VISIBLE_DEVICES=2,3 neap up --cpu 4 --mem 2G --yield off").ok();
    let show = "echo $CUDA_VISIBLE_DEVICES $CUDA_DEVICE_ORDER";
    assert_eq!(cluster.run("", show).ok(), "2,3\n");
    cluster.neap("node set node-1 --resource gpu=3").ok();
    cluster.started(&cluster.submit("--resource gpu=1", UNTIL_GO));
    assert_eq!(cluster.run("--resource gpu=1", show).ok(), "3 PCI_BUS_ID\n");

    cluster.submit("--resource gpu=2", show);
    let set_aside = || cluster.json("node show node-1")["set_aside"].take();
    wait_until("the node says what is wrong", || set_aside() == "it offers more GPUs than the 2 that it may lend");
}

#[test]
fn a_nodes_file_can_list_its_gpus() {
    let cluster = up("--nodes 0");
    for (gpus, problem) in [
        ("gpus = [2, '02']", "lists a device twice"),
        ("gpus = ['2,3']", "give one index or UUID"),
        ("gpus = [2]\nresource = { gpu = 2 }", "gpus lists only 1"),
    ] {
        cluster.write("bad.toml", node_faults::node_file(&cluster, gpus));
        cluster.neap("serve node --config bad.toml").exits(1, problem);
    }
    cluster.write("node.toml", node_faults::node_file(&cluster, "gpus = [3, 'MIG-1a2b']"));
    let _agent = Running::start(&mut cluster.command("serve node --name gpu --config node.toml"));
    assert_eq!(cluster.run("--resource gpu=2", "echo $CUDA_VISIBLE_DEVICES").ok(), "3,MIG-1a2b\n");
}
