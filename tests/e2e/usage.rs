//! Who has used what.

use std::fs;

use neap_harness::KernelCounter;

use super::*;

/// Uses the CPU for some tens of milliseconds.
const WORK: &str = "i=0; while [ $i -lt 30000 ]; do i=$((i + 1)); done";

fn rows(cluster: &Cluster, options: &str) -> Vec<Value> {
    cluster.json(&format!("usage {options}"))["rows"].as_array().unwrap().clone()
}

fn figure(row: &Value, field: &str) -> f64 {
    row[field].as_f64().unwrap()
}

#[test]
fn the_guide_to_accounting_works_as_written() {
    follow_guide(include_str!("../../docs/guides/usage.md"), &["CPU USED", "key,cpu_seconds,", "\nalign,"]);
}

#[test]
fn usage_has_the_kernels_cpu_time_of_short_failed_and_orphaned_work() {
    let Some(cluster) = isolation::with_cgroups() else { return };
    cluster.run("--array 1-300", "true").ok();
    assert_eq!(cluster.run("--retries 1", &format!("{WORK}; exit 3")).code, Some(3));
    // Nobody waits for this child, so the task's first process is not charged its time.
    cluster.run("", &format!("({WORK}; touch go; sleep 1000) & {UNTIL_GO}")).ok();

    let mut kernel = KernelCounter::default();
    kernel.read(&cluster, "node-1");
    let row = &rows(&cluster, "")[0];
    let counted = figure(row, "cpu_seconds");
    assert_fields(row, json!({ "attempts": 303, "jobs": 3, "jobs_succeeded": 2, "jobs_failed": 1 }));
    assert!((counted / kernel.seconds() - 1.0).abs() < 0.02, "{counted} for {}", kernel.seconds());

    let cpu_ms = |job: u32| cluster.json(&format!("status {job}"))["cpu_ms"].as_u64().unwrap();
    assert_eq!(cpu_ms(1) + cpu_ms(2) + cpu_ms(3), (counted * 1000.0).round() as u64);
    let task = cluster.task("2");
    assert_eq!(figure(&task, "cpu_ms") + figure(&task["earlier_attempts"][0], "cpu_ms"), cpu_ms(2) as f64);
}

#[test]
fn what_a_task_has_used_unseen_by_a_keeper_that_is_then_killed_is_counted() {
    let Some(cluster) = isolation::with_cgroups() else { return };
    let job = cluster
        .submit("", &format!("[ $NEAP_ATTEMPT = 2 ] || {{ {UNTIL_GO}; {WORK}; touch worked; exec sleep 1000; }}"));
    cluster.started(&job);
    let keeper = cluster.pid("nodes/node-1/keeper.pid");
    // The keeper writes the record of the start on another thread.
    let record = cluster.state("nodes/node-1/containers/1");
    wait_until("the start is on disk", || String::from_utf8_lossy(&fs::read(&record).unwrap()).contains("counter"));
    signal(keeper, Signal::STOP);
    cluster.write("go", "");
    wait_until("it has worked", || cluster.path("worked").exists());
    let mut kernel = KernelCounter::default();
    kernel.read(&cluster, "node-1");
    signal(keeper, Signal::KILL);
    cluster.neap(&format!("wait {job}")).ok();
    let row = &rows(&cluster, "")[0];
    assert!(figure(row, "lost_cpu_seconds") >= kernel.seconds() - 0.001, "{row} for {}", kernel.seconds());
}

#[test]
fn usage_is_the_same_after_every_service_has_crashed_and_after_a_restart() {
    let cluster = up("");
    cluster.neap("node set node-1 --resource gpu=2").ok();
    cluster.run("--kind train --cpu 2 --mem 64M --resource gpu=2", &format!("{WORK}; sleep 0.3")).ok();
    let all = || ["user", "queue", "kind", "node"].map(|by| rows(&cluster, &format!("--by {by}")));
    let before = all();
    let row = &before[2][0];
    assert_eq!(row["key"], "train");
    let run = figure(row, "run_seconds");
    assert!(run >= 0.3, "{row}");
    assert_eq!(figure(row, "gpu_seconds"), 2.0 * run);
    assert_eq!(figure(row, "cpu_booked_seconds"), 2.0 * run);
    assert!((figure(row, "mem_booked_byte_seconds") - run * f64::from(64 << 20)).abs() < 1.0, "{row}");

    for process in ["control", "node-1", "nats"] {
        cluster.kill(process);
    }
    wait_until("it answers again", || cluster.neap("usage").code == Some(0));
    assert_eq!(all(), before);
    cluster.neap("down").ok();
    cluster.neap("up").ok();
    assert_eq!(all(), before);
}

#[test]
fn a_period_has_only_what_was_used_in_it() {
    let cluster = up("");
    cluster.run("--kind early", WORK).ok();
    let between = neap_bus::wall().0.checked_add(std::time::Duration::from_millis(2)).unwrap();
    wait_until("that time has passed", || neap_bus::wall().0 > between);
    cluster.run("--kind late", WORK).ok();
    let [early, late] = <[Value; 2]>::try_from(rows(&cluster, "--by kind")).unwrap();
    assert_eq!(rows(&cluster, &format!("--by kind --until {between}")), [early]);
    assert_eq!(rows(&cluster, &format!("--by kind --since {between}")), [late]);
    cluster.neap("usage --since 1h --until 2h").exits(1, "before");
    cluster.neap("usage --by colour").exits(2, "user, queue, kind or node");
}

#[test]
fn the_csv_has_the_figures_of_the_json_and_its_names_stay_text() {
    let cluster = up("");
    assert_eq!(cluster.neap("usage --csv").ok().lines().count(), 1, "there is a header, even without rows");
    for kind in ["=1+1", "007", "plain"] {
        cluster.run(&format!("--kind {kind}"), "true").ok();
    }
    let printed = cluster.neap("usage --by kind --csv").ok();
    let mut reader = csv::Reader::from_reader(printed.as_bytes());
    let header = reader.headers().unwrap().clone();
    let records: Vec<_> = reader.records().map(Result::unwrap).collect();
    assert_eq!(records.iter().map(|record| &record[0]).collect::<Vec<_>>(), ["'007", "'=1+1", "plain"]);
    for (record, row) in records.iter().zip(rows(&cluster, "--by kind")) {
        assert_eq!(header.len(), row.as_object().unwrap().len());
        for (field, cell) in header.iter().zip(record).skip(1) {
            assert_eq!(cell.parse::<f64>().unwrap(), figure(&row, field), "{field}");
        }
    }
}
