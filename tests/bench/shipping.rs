//! The largest shipment on its way to four nodes, and a tiny one beside it.

use std::{fs, time::Instant};

use neap_harness::wait_until;

use crate::{STAMP, start_delay, tabulate, up};

const RUNS: usize = 5;
const NODES: usize = 4;
/// The limit is 256 MiB, of which the archive's own headers take a little.
const MIB: u32 = 255;

pub fn ship() {
    let mut whole_rates = Vec::new();
    let mut upload_rates = Vec::new();
    let mut download_rates = Vec::new();
    let mut tiny_delays = Vec::new();
    for _ in 0..RUNS {
        let cluster = up(&format!("--nodes {NODES}"));
        cluster.shell(&format!("head -c {MIB}M /dev/urandom > large; echo x > tiny")).ok();

        // Two such tasks do not fit on one node, so each node gets one, and has room left for the tiny job.
        let began = Instant::now();
        let task = format!("touch '{}'$NEAP_INDEX; exec sleep 600", cluster.path("running-").display());
        cluster.submit(&format!("--array 1-{NODES} --cpu 5 --ship large"), &task);
        let submitted = Instant::now();
        upload_rates.push(rate_since(began));
        let in_work_folder = format!("cd '{}' && {STAMP}", cluster.path("").display());
        tiny_delays.push(start_delay(&cluster, || cluster.submit("--ship tiny", &in_work_folder)));
        wait_until("every node runs its task", || {
            (1..=NODES).all(|index| cluster.path(&format!("running-{index}")).exists())
        });
        whole_rates.push(rate_since(began));
        download_rates.push(rate_since(submitted));

        for node in 1..=NODES {
            let archives =
                fs::read_dir(cluster.state(&format!("nodes/node-{node}/shipped"))).expect("it has the folder");
            let sizes: Vec<u64> =
                archives.flatten().flat_map(|archive| archive.metadata()).map(|file| file.len()).collect();
            assert!(sizes.iter().any(|size| *size > u64::from(MIB) << 20), "node-{node} has not fetched the archive");
        }
    }
    tabulate("255 MiB from submit to running on 4 nodes, MiB/s", whole_rates);
    tabulate("  the upload alone, MiB/s", upload_rates);
    tabulate("  the rest alone, MiB/s", download_rates);
    tabulate("  submit to start of 2 bytes beside it, ms", tiny_delays);
}

fn rate_since(began: Instant) -> f64 {
    f64::from(MIB) / began.elapsed().as_secs_f64()
}
