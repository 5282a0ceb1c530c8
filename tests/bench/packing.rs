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
        let (taken, multi) =
            (placed.iter().map(|pod| gpus(pod)).sum::<u64>(), placed.iter().filter(|pod| gpus(pod) > 1).count());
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

/// Oldest first, where the file says when they were created.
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

/// Each goes to the first of the nodes with the least `cost` that it fits on.
fn by_rule<'a>(
    nodes: &[Resources],
    pods: &'a [Resources],
    cost: fn(&Resources, &Resources) -> f64,
) -> Vec<&'a Resources> {
    let mut free = nodes.to_vec();
    let place = |pod: &&Resources| {
        let fitting = free.iter_mut().zip(nodes).filter(|(free, _)| pod.fits_in(free));
        fitting.min_by(|a, b| cost(a.0, a.1).total_cmp(&cost(b.0, b.1))).map(|(free, _)| *free -= pod).is_some()
    };
    pods.iter().filter(place).collect()
}

/// The real planner and scheduler, in virtual time.
fn by_neap<'a>(nodes: &[Resources], pods: &'a [Resources]) -> Vec<&'a Resources> {
    let mut sim = Sim::new(1);
    (sim.tick, sim.heartbeat) = (Duration::from_secs(1), Millis::secs(3600));
    sim.start_planner(0);
    nodes.iter().enumerate().for_each(|(number, size)| _ = sim.add_node(&format!("node-{number:04}"), size.clone()));
    let place = |pod: &&Resources| {
        let job = sim.submit(task(Resources::clone(pod), Duration::from_secs(1_000_000), &[0]));
        sim.run_for(Duration::from_millis(5));
        sim.ledger().jobs()[&job].counts().running == 1 || sim.cancel(job, None).is_err()
    };
    pods.iter().filter(place).collect()
}
