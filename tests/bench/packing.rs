//! How well placement packs: pods onto nodes in the order of their arrival, with no departures.

use std::{collections::BTreeMap, env, path::Path, time::Duration};

use neap_messages::{Cpu, Memory, Millis, Resources, resize::SizeRange};
use neap_sim::{Sim, task};

pub fn packing() {
    let Some(folder) = env::var_os("NEAP_TRACES") else {
        return println!("packing: skipped, since NEAP_TRACES names no folder with alibaba-{{nodes,pods}}.csv");
    };
    let nodes = read(&Path::new(&folder).join("alibaba-nodes.csv"), "gpu");
    let pods = read(&Path::new(&folder).join("alibaba-pods.csv"), "num_gpu");
    let all: u64 = nodes.iter().map(gpus).sum();
    let first_fit = by_rule(&nodes, &pods, |_, _| 0.0);
    let spread = by_rule(&nodes, &pods, |free, whole| whole.minus(free).dominant_share(whole));
    for (name, placed) in [("neap", by_neap(&nodes, &pods)), ("first-fit", first_fit), ("spread", spread)] {
        let taken: u64 = placed.iter().map(|pod| gpus(pod)).sum();
        let multi = placed.iter().filter(|pod| gpus(pod) > 1).count();
        let percent = 100.0 * taken as f64 / all as f64;
        println!(
            "{name}: {} pods, {multi} of them with several GPUs; {taken} of {all} GPUs, {percent:.2}%",
            placed.len()
        );
    }
}

fn gpus(amount: &Resources) -> u64 {
    amount.counted.values().sum()
}

/// Reads the sizes in a trace: oldest first, where the file says when they were created.
fn read(path: &Path, gpu_column: &str) -> Vec<Resources> {
    let mut reader = csv::Reader::from_path(path).expect("the trace can be read");
    let mut rows: Vec<BTreeMap<String, String>> = reader.deserialize().map(|row| row.expect("it is CSV")).collect();
    let number = |row: &BTreeMap<String, String>, column: &str| {
        row.get(column).map_or(0, |text| text.parse().expect("it is a number"))
    };
    rows.sort_by_key(|row| number(row, "creation_time"));
    let amount = |row| {
        let counted = [("gpu".parse().expect("it is a name"), number(row, gpu_column))].into_iter().collect();
        Resources { cpu: Cpu(number(row, "cpu_milli")), mem: Memory::mib(number(row, "memory_mib")), counted }
            .join(&SizeRange::SMALLEST)
    };
    rows.iter().map(amount).collect()
}

/// Each pod goes to the first of the nodes with the least `cost` that it fits on.
fn by_rule<'a>(
    nodes: &[Resources],
    pods: &'a [Resources],
    cost: fn(&Resources, &Resources) -> f64,
) -> Vec<&'a Resources> {
    let mut free = nodes.to_vec();
    let mut placed = Vec::new();
    for pod in pods {
        let fitting = (0..nodes.len()).filter(|node| pod.fits_in(&free[*node]));
        let cost_of = |node: &usize| cost(&free[*node], &nodes[*node]);
        if let Some(node) = fitting.min_by(|a, b| cost_of(a).total_cmp(&cost_of(b))) {
            free[node] -= pod;
            placed.push(pod);
        }
    }
    placed
}

/// The real planner and scheduler, in virtual time.
fn by_neap<'a>(nodes: &[Resources], pods: &'a [Resources]) -> Vec<&'a Resources> {
    let mut sim = Sim::new(1);
    sim.tick = Duration::from_secs(1);
    sim.heartbeat = Millis::secs(3600);
    sim.start_planner(0);
    for (number, size) in nodes.iter().enumerate() {
        sim.add_node(&format!("node-{number:04}"), size.clone());
    }
    let mut placed = Vec::new();
    for pod in pods {
        let job = sim.submit(task(pod.clone(), Duration::from_secs(1_000_000), &[0]));
        sim.run_for(Duration::from_millis(5));
        if sim.ledger().jobs()[&job].counts().running == 1 {
            placed.push(pod);
        } else {
            sim.cancel(job, None).expect("a waiting job can be cancelled");
        }
    }
    placed
}
