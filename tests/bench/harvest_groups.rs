//! What opportunistic work gains and loses on a trace of VMs: on all of them, and on five disjoint groups.

use std::{collections::BTreeMap, env, path::Path, process::Command, time::Instant};

use csv::{Reader, StringRecord, Writer};
use neap_harness::Cluster;
use serde_json::Value;

use super::NEAP;

const TRACE: &str = "bitbrains-july.csv.gz";
const GROUPS: usize = 5;
const SCALED: &[&str] = &["--scale-mem", "0.55"];

pub fn harvest() {
    let Some(folder) = env::var_os("NEAP_TRACES") else {
        return println!("harvest: skipped, since NEAP_TRACES names no folder with {TRACE}");
    };
    let trace = Path::new(&folder).join(TRACE).canonicalize().expect("the trace exists");
    let (header, vms) = read(&trace);
    // The cluster is never started. It only provides a working folder.
    let cluster = Cluster::new(NEAP);

    println!("{:<40} CPU hours harvested of the oracle's lost to evictions seconds", "");
    simulate(&cluster, "all VMs, as traced", &trace, &[]);
    simulate(&cluster, "all VMs, --scale-mem 0.55", &trace, SCALED);
    for group in 0..GROUPS {
        let path = cluster.path("group.csv");
        let mut writer = Writer::from_path(&path).expect("the working folder is writable");
        writer.write_record(&header).expect("the header can be written");
        for row in vms.iter().skip(group).step_by(GROUPS).flatten() {
            writer.write_record(row).expect("a row can be written");
        }
        writer.flush().expect("the group can be written");
        simulate(&cluster, &format!("group {}, --scale-mem 0.55", group + 1), &path, SCALED);
    }
}

/// Returns the header, and the rows of each VM. The VMs are in the order in which `neap simulate` takes them: by name,
/// and names that are numbers by value.
fn read(trace: &Path) -> (StringRecord, Vec<Vec<StringRecord>>) {
    let unpacked = Command::new("gzip").arg("-dc").arg(trace).output().expect("gzip can be run");
    assert!(unpacked.status.success(), "{}", String::from_utf8_lossy(&unpacked.stderr));
    let mut reader = Reader::from_reader(unpacked.stdout.as_slice());
    let header = reader.headers().expect("it is CSV").clone();
    let vm_column = header.iter().position(|title| title == "vm").expect("it has a column named vm");
    let mut vms = BTreeMap::<(Option<u64>, String), Vec<StringRecord>>::new();
    for row in reader.records() {
        let row = row.expect("it is CSV");
        let name = row[vm_column].to_owned();
        vms.entry((name.parse().ok(), name)).or_default().push(row);
    }
    (header, vms.into_values().collect())
}

/// Prints one row of the table.
fn simulate(cluster: &Cluster, name: &str, trace: &Path, options: &[&str]) {
    // On a slow machine the whole trace takes longer than `Cluster::neap` waits.
    let mut command = cluster.program(NEAP);
    let began = Instant::now();
    let output = command.args(["--json", "simulate"]).arg(trace).args(options).output().expect("neap can be run");
    let seconds = began.elapsed().as_secs_f64();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let report: Value = serde_json::from_slice(&output.stdout).expect("--json prints one object");
    let total = |field: &str| report["total"][field].as_f64().expect("it is a number");
    let harvested = total("harvested_cpu_hours");
    let of_oracle = 100.0 * harvested / total("oracle_cpu_hours");
    let lost = 100.0 * total("lost_cpu_hours") / harvested;
    println!("{name:<40} {harvested:>19.0} {of_oracle:>14.1}% {lost:>16.1}% {seconds:>7.1}");
}
