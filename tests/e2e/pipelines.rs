//! Jobs that wait for others. The simulator's tests have the rules in full.

use super::*;

#[test]
fn the_guide_to_running_a_pipeline_works_as_written() {
    let expected = [
        "the pipeline has stopped",
        "1/3\tsample3.txt is damaged",
        "it was cancelled because of job 1",
        "these jobs wait for it: 2, 3",
        "earlier attempts:",
        "2400 words in all",
        "saving my work",
    ];
    follow_guide(include_str!("../../docs/guides/run-a-pipeline.md"), &expected);
}

#[test]
fn a_retry_with_more_memory_finishes_the_chain_that_had_been_cancelled() {
    let cluster = up("");
    let greedy = "[ $NEAP_INDEX != 2 ] || dd if=/dev/zero bs=100M count=1 iflag=fullblock | sleep 1";
    cluster.submit("--array 1-3 --mem 32M", &format!("{UNTIL_GO}; {greedy}"));
    cluster.write("input", "shipped along");
    cluster.write("next.toml", "command = ['cat', 'input']\nafter-each = [1]\narray = '2-3'\nship = ['input']\n");
    cluster.neap("submit next.toml").ok();
    cluster.submit("--after 2", "touch result");
    cluster.write("go", "");
    cluster.neap("wait 1 2 3").exits(1, "");
    assert_eq!(cluster.task("1/2")["reason"], "oom");

    assert_eq!(cluster.json("retry 1 --mem 256M"), json!({ "id": 1, "tasks": 1, "dependents": [2, 3] }));
    cluster.neap("wait 3").ok();
    assert_eq!(cluster.neap("logs 2/2").ok(), "shipped along");
    assert!(cluster.path("result").exists());
    assert_eq!(["1/1", "1/2"].map(|task| isolation::mib(&cluster.task(task)["size"])), [32, 256]);
}
