//! Admission of opportunistic work adapts to the node's history of peaks and evictions.

use neap_messages::{ClassChoice, Millis, harvest::Harvest, resize::SizeRange};
use neap_sim::{
    replay::{Outcome, Resident, Scenario},
    steady_task,
};

use super::*;

const MINUTE: Duration = Duration::from_secs(60);
const TASK_TIME: Duration = Duration::from_mins(30);
const NODE_GIB: u64 = 100;

/// Replays a resident's use, in GiB for each five minutes, beside a backlog of tasks of 4G.
fn replay(uses: impl Iterator<Item = u64>) -> Outcome {
    let scenario =
        Scenario { step: 5 * MINUTE, oversubscription: Default::default(), task: size(4), task_time: TASK_TIME };
    scenario.replay(&[Resident { size: room(NODE_GIB), uses: uses.map(size).collect() }])
}

/// A node that is promised to one resident, which has used 20G for five hours.
struct Host {
    sim: Sim,
    resident: JobId,
}

impl Host {
    fn new() -> Self {
        let mut sim = cluster(&[]);
        sim.heartbeat = Millis::from(MINUTE);
        sim.add_node("node-1", room(NODE_GIB));
        let resident = sim.submit(steady_task(size(NODE_GIB), &size(20), FOREVER));
        sim.run_until(|sim| running(sim, resident) == 1);
        sim.tick = MINUTE / 2;
        sim.run_for(300 * MINUTE);
        Self { sim, resident }
    }

    fn uses(&mut self, gib: u64, minutes: u32) {
        self.sim.set_use(&node(1), [(self.resident, size(gib))]);
        self.sim.run_for(minutes * MINUTE);
    }

    /// For over two hours, the resident's use goes to and fro between 20G and 50G.
    fn swings(&mut self) {
        for _ in 0..7 {
            self.uses(50, 10);
            self.uses(20, 10);
        }
    }

    fn submit_opportunistic(&mut self, tasks: u32) -> JobId {
        let range = SizeRange { class: ClassChoice::Opportunistic, ..size(4).into() };
        let mut job = steady_task(range, &size(4), TASK_TIME);
        job.work.tasks = (0..tasks).map(TaskIndex).collect();
        self.sim.submit(job)
    }

    /// Has a burst evict ten tasks that have nearly finished.
    fn loses_work(&mut self) {
        let job = self.submit_opportunistic(10);
        self.uses(20, 25);
        self.uses(90, 1);
        self.sim.cancel(job, None).unwrap();
        assert_eq!(self.harvest().lost.attempts, 10);
    }

    fn harvest(&self) -> Harvest {
        self.sim.ledger().nodes()[&node(1)].harvest
    }

    fn room(&self) -> Memory {
        self.sim.views().node_view(&self.sim.ledger().nodes()[&node(1)]).headroom.unwrap().room.mem
    }
}

#[test]
fn beside_use_that_swings_at_random_most_of_the_oracles_harvest_is_reached_and_little_is_lost() {
    let mut random = fastrand::Rng::with_seed(1);
    let two_days = (0..576).map(|_| random.u64(10..30) + random.u64(..20));
    let Outcome { harvest, oracle, .. } = replay(two_days);
    assert!(harvest.harvested.attempts * 100 >= oracle * 80, "{harvest:?} of {oracle}");
    assert!(harvest.lost.cpu_time.0 * 100 < harvest.harvested.cpu_time.0 * 3, "{harvest:?}");
}

#[test]
fn a_node_stops_filling_the_lulls_between_bursts_that_keep_evicting_its_work() {
    let burst_every_hour = (0..576).map(|step| if step % 12 == 11 { 70 } else { 20 });
    let Outcome { harvest, .. } = replay(burst_every_hour);
    assert!(harvest.lost.cpu_time.0 * 3 < harvest.harvested.cpu_time.0, "{harvest:?}");
}

#[test]
fn most_of_the_room_is_back_soon_after_a_single_burst() {
    let mut host = Host::new();
    assert_eq!(host.room(), Memory::gib(60));
    host.uses(70, 1);
    assert_eq!(host.room(), Memory::gib(10));
    host.uses(20, 5);
    assert!(host.room() > Memory::gib(50), "{}", host.room());
}

#[test]
fn a_short_burst_that_keeps_coming_back_evicts_nothing() {
    let mut host = Host::new();
    for round in 0..20 {
        if round == 7 {
            host.submit_opportunistic(1000);
        }
        host.uses(70, 1);
        host.uses(20, 19);
    }
    assert_eq!(host.harvest().lost.attempts, 0);
    assert!(host.harvest().harvested.attempts >= 24, "{:?}", host.harvest());
}

#[test]
fn a_node_that_has_lost_work_offers_less_beside_the_same_use_until_that_has_faded() {
    let mut lucky = Host::new();
    lucky.swings();
    let mut unlucky = Host::new();
    unlucky.loses_work();
    unlucky.swings();
    assert!(unlucky.room() < lucky.room(), "{} against {}", unlucky.room(), lucky.room());

    unlucky.uses(20, 7 * 24 * 60);
    unlucky.swings();
    assert!(unlucky.room().0.abs_diff(lucky.room().0) < Memory::gib(1).0);
}

#[test]
fn a_node_that_has_lost_work_offers_all_its_room_once_use_has_been_steady_for_two_hours() {
    let mut host = Host::new();
    host.loses_work();
    host.uses(20, 60);
    assert_eq!(host.room(), Memory(0));
    host.uses(20, 65);
    assert_eq!(host.room(), Memory::gib(60));
}

#[test]
fn beside_use_that_swings_the_room_is_filled_in_stages() {
    let mut host = Host::new();
    host.swings();
    let job = host.submit_opportunistic(1000);
    host.uses(20, 1);
    let at_first = running(&host.sim, job);
    host.uses(50, 9);
    host.uses(20, 6);
    assert!(at_first > 0);
    assert!(running(&host.sim, job) > at_first);
    assert_eq!(host.harvest().lost.attempts, 0);
}

#[test]
fn a_task_that_ends_takes_its_peaks_with_it() {
    let mut host = Host::new();
    host.loses_work();
    host.swings();
    host.sim.cancel(host.resident, None).unwrap();
    host.sim.run_for(MINUTE);
    assert_eq!(host.room(), Memory::gib(80));
}
