//! Jobs that are written down, and jobs that bring their files along.

mod fetching;
mod slow_replica;
mod store;

use std::fs;

use super::*;

const FILE: &str = r#"
name = "夜 build"
command = ["sh", "-c", 'echo "$NEAP_LINE|$GREETING|$LEVEL|$0"', "a b"]
each-line = "inputs.txt"
max-parallel = 1
cpu = 0.5
mem = "64M"
cpu-cap = true
requeue = false

[env]
GREETING = "grüß $dich"
LEVEL = 3
"#;

#[test]
fn a_job_file_gives_the_same_job_however_it_was_saved() {
    let cluster = up("");
    fs::create_dir(cluster.path("jobs")).unwrap();
    cluster.write("jobs/inputs.txt", "\u{feff}один\r\n\r\n two \r\n");
    let utf16 = [0xFEFF].into_iter().chain(FILE.encode_utf16()).flat_map(u16::to_le_bytes).collect();
    for saved in [FILE.into(), format!("\u{feff}{}", FILE.replace('\n', "  \r\n\r\n  ")).into_bytes(), utf16] {
        cluster.write("jobs/build.toml", saved);
        assert_eq!(cluster.neap("run jobs/build.toml").ok(), "один|grüß $dich|3|a b\n two |grüß $dich|3|a b\n");
    }
    let job = cluster.json("status 3");
    assert_eq!(job["name"], "夜 build");
    assert_fields(&job["size"], json!({ "cpu_millis": 500, "mem_bytes": 64 << 20 }));

    assert_eq!(cluster.neap("run --array 7 jobs/build.toml --env LEVEL=4 --mem 32M").ok(), "|grüß $dich|4|a b\n");
    assert_fields(&cluster.task("4/7")["size"], json!({ "cpu_millis": 500, "mem_bytes": 32 << 20 }));
}

#[test]
fn a_program_is_found_beside_its_job_file() {
    let cluster = up("");
    cluster.shell("mkdir sub; printf '#!/bin/sh\necho found' > sub/go; chmod +x sub/go").ok();
    cluster.write("sub/job.toml", "command = ['./go']\nstdout = 'out'");
    cluster.neap("run sub/job.toml --cwd /").ok();
    assert_eq!(cluster.read("sub/out"), "found\n");
}

#[test]
fn a_mistake_in_a_job_file_is_pointed_at() {
    let cluster = Cluster::new(NEAP);
    let mistakes = [
        ("\nmemory = '1G'", "line 3 of job.toml: there is no key \"memory\": did you mean \"mem\"?"),
        ("time_limit = '1h'", "did you mean \"time-limit\"?"),
        ("mem = 512", "line 2 of job.toml: mem: \"512\" is not an amount of memory: add a unit"),
        ("name = “x”", "line 2 of job.toml"),
        ("name = “x”", "plain quotes"),
        ("service = 'yes'", "true or false"),
        ("env = { VERSION = 3.10 }", "in quotes"),
        ("array = '1-2'\neach-line = 'x'", "line 3"),
        ("[env]\nA = 'b'\nretries = 2", "move it above"),
    ];
    for (lines, saying) in mistakes {
        cluster.write("job.toml", format!("command = ['true']\n{lines}"));
        cluster.neap("submit job.toml").exits(1, saying);
    }
    cluster.write("job.toml", "command = 'echo hi'");
    cluster.neap("submit job.toml").exits(1, "as a list");
    cluster.neap("submit hostname").exits(2, "put -- before");
}

#[test]
fn each_task_gets_its_own_copy_of_shipped_files_and_none_is_left() {
    let cluster = up("");
    cluster.shell("mkdir -p 'my data/deep'; seq 100000 > 'my data/deep/n'; printf '#!/bin/sh\ncat my*/deep/n | wc -l; rm -r my*' > go").ok();
    let ran = cluster.shell("chmod +x go; neap run --ship 'my data' --ship go --array 1-3 --max-parallel 1 -- ./go");
    assert_eq!(ran.ok(), "100000\n".repeat(3));
    assert_eq!(cluster.shell("cd my*; neap run --ship . -- ls").ok(), "deep\n");

    let count = |folder| fs::read_dir(cluster.state(&format!("nodes/node-1/{folder}"))).unwrap().count();
    wait_until("the private folders are gone", || count("inputs") == 0);
    assert_eq!(count("shipped"), 2);

    cluster.shell("truncate -s 100G huge; neap submit --ship huge -- true").exits(1, "limited to 256M");
    cluster.neap("submit --ship missing -- true").exits(1, "cannot ship missing");
}

#[test]
fn a_list_is_taken_however_its_blank_lines_fall() {
    const LINES: usize = 100_000;
    let cluster = up("--nodes 0");
    let mut random = fastrand::Rng::with_seed(1);
    let lines: Vec<String> = (1..=LINES).map(|line| format!("f{line}\n{}", "\n".repeat(random.usize(0..3)))).collect();
    cluster.write("long", lines.concat());
    cluster.neap("submit --each-line long -- true").exits(0, "numbered from 1, without the blank lines");
    assert_eq!(cluster.json("status 1/1")["counts"]["pending"], LINES);
    assert_eq!(cluster.task(&format!("1/{LINES}"))["line"], format!("f{LINES}"));

    let shorter = &lines[..LINES / 4];
    cluster.write("shorter", shorter.concat() + "last");
    cluster.neap("submit --each-line shorter -- true").ok();
    let last_line = shorter.concat().lines().count() + 1;
    assert_eq!(cluster.task(&format!("2/{last_line}"))["line"], "last", "an index is a line's number where that fits");
}
