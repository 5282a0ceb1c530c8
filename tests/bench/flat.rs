//! Costs that must not grow with the size of what they are about.

use std::{thread::sleep, time::Duration};

use neap_harness::{Cluster, wait_until};

use super::{
    processes::{CONTROL, KEEPER, cpu_time},
    report, up,
};

pub fn commands() {
    let cluster = up("--nodes 0");
    for tasks in [2_000, 2_000_000] {
        let submit = format!("submit --array 1-{tasks} -- true");
        report(&format!("control's CPU to submit {tasks} tasks, us"), 21, || cost_of(&cluster, &submit));
    }
    for tasks in [20_000, 200_000] {
        let job = cluster.neap(&format!("submit --array 1-{tasks} -- true")).ok();
        let status = format!("python3 -c \"{PEAK_OF_CHILD}\" neap status {} --all", job.trim());
        report(&format!("peak memory of status --all for {tasks} tasks, MiB"), 3, || {
            cluster.shell(&status).ok().trim().parse().expect("it prints a number")
        });
    }
    let cluster = up("--nodes 0");
    for (tens, queues) in [(0..1, 11), (1..99, 991)] {
        for number in tens {
            cluster.neap(&format!("queue set q{number}.1.2.3.4.5.6.7.8.9")).ok();
        }
        let name = format!("control's CPU for queue set with {queues} queues, us");
        report(&name, 21, || cost_of(&cluster, "queue set default --weight 1"));
    }
}

const PEAK_OF_CHILD: &str = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, \
                             check=True); print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)";

fn cost_of(cluster: &Cluster, command: &str) -> f64 {
    let before = cpu_time(cluster, CONTROL);
    cluster.neap(command).ok();
    sleep(Duration::from_millis(50));
    (cpu_time(cluster, CONTROL) - before).as_secs_f64() * 1e6
}

/// The tasks have the default size, so the node must claim more room than the machine has.
pub fn sleepers() {
    const WINDOW: Duration = Duration::from_secs(10);
    for tasks in [100, 1000] {
        let cluster = up("");
        cluster.neap("node set node-1 --cpu 2000 --mem 1T --follow off").ok();
        cluster.neap(&format!("submit --array 1-{tasks} -- sleep 10000")).ok();
        wait_until("all run", || cluster.json("top")["tasks"]["running"] == tasks);
        sleep(Duration::from_secs(5));
        report(&format!("keeper's CPU with {tasks} sleeping tasks, % of a core"), 3, || {
            let before = cpu_time(&cluster, KEEPER);
            sleep(WINDOW);
            100.0 * (cpu_time(&cluster, KEEPER) - before).div_duration_f64(WINDOW)
        });
        report("  from a sleeper's growth to its larger size, ms", 9, || time_to_grow(&cluster));
    }
}

/// A task sleeps, fills its size once more, and waits until its size file shows more. It is small, so that filling is quick.
fn time_to_grow(cluster: &Cluster) -> f64 {
    cluster.write("wake.py", include_str!("wake.py"));
    cluster
        .neap(&format!("run --mem 32M.. --kind wake-{} -- python3 wake.py", fastrand::u32(..)))
        .ok()
        .trim()
        .parse()
        .expect("it prints ms")
}
