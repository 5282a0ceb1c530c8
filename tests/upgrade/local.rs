//! The cluster of `neap up`, which is upgraded by stopping it and starting it again.

use neap_harness::Cluster;

use crate::Version::{New, Old};

#[test]
fn neap_up_opens_the_folder_of_the_release_whole_and_takes_the_highest_level() {
    const UP: &str = "up --cpu 2 --mem 1G --yield off";
    let mut cluster = Cluster::new(Old.program());
    cluster.neap(UP).ok();
    cluster.run("--name early", "echo before").ok();
    cluster.write("lines", "a\nb\n");
    let waiting = cluster.submit("--each-line lines --node-label open=yes", "printenv NEAP_LINE");
    let events = cluster.events("");

    cluster.program = New.program();
    cluster.neap("down").ok();
    cluster.neap(UP).ok();
    assert_eq!(cluster.json("upgrade status")["level"], 2);
    assert!(cluster.events("").starts_with(&events));
    assert_eq!(cluster.neap("logs early").ok(), "before\n");
    assert_eq!(cluster.run("--require keeper-handover", "echo after").ok(), "after\n");

    cluster.program = Old.program();
    cluster.neap("node set node-1 --label open=yes").ok();
    cluster.neap(&format!("wait {waiting}")).ok();
    assert_eq!(cluster.neap(&format!("logs {waiting}/2")).ok(), "b\n");
}
