//! How often elastic containers are sampled while they sleep, and how soon one that wakes and grows is noticed.

use std::collections::VecDeque;

use neap_keeper_core::{Sample, protocol::Reading};
use neap_messages::codec;

use super::*;

const CONTAINERS: u64 = 1000;
const ASLEEP: Memory = Memory::mib(1);
const ONE_OF_THEM: ContainerId = ContainerId(500);
const NEIGHBOUR: ContainerId = ContainerId(7);

/// A node whose containers use no CPU, unless the test has made one grow.
struct Node {
    keeper: Keeper,
    now: Now,
    /// The memory of [`ONE_OF_THEM`], which is busy for as long as that is more than [`ASLEEP`].
    grown: Memory,
    /// The same for [`NEIGHBOUR`].
    neighbour: Memory,
    samples: u64,
    is_paused: bool,
}

impl Node {
    fn of_sleepers() -> Self {
        let keeper = Keeper::new(Token::default(), Isolation::Cgroup2, BTreeMap::new());
        let mut node =
            Self { keeper, now: Now::default(), grown: ASLEEP, neighbour: ASLEEP, samples: 0, is_paused: false };
        let physical = Resources::new(Cpu::cores(CONTAINERS), Memory::gib(500));
        // The containers' sizes fill the node, so one that passes its size is paused at once.
        let capacity = Resources::new(physical.cpu, Memory(SizeRange::default().least.mem.0 * CONTAINERS));
        let limits = NodeLimits { mem_offered: capacity.mem, physical, capacity, ..NodeLimits::default() };
        node.handle(Input::FromAgent(ToKeeper::SetLimits(limits)));
        for id in (0..CONTAINERS).map(ContainerId) {
            node.handle(Input::FromAgent(ToKeeper::Start(order(id, SizeRange::default()))));
        }
        node.run_for(Duration::from_secs(2));
        node
    }

    fn run_for(&mut self, time: Duration) {
        let end = self.now.mono + time;
        while let Some(due) = self.keeper.next_tick().filter(|due| *due <= end) {
            self.now.mono = self.now.mono.max(due);
            self.handle(Input::Tick);
        }
        self.now.mono = end;
    }

    fn handle(&mut self, input: Input) {
        let mut inputs = VecDeque::from([input]);
        while let Some(input) = inputs.pop_front() {
            for effect in self.keeper.handle(input, self.now) {
                inputs.extend(self.answer(effect));
            }
        }
    }

    fn answer(&mut self, effect: Effect) -> Option<Input> {
        match effect {
            Effect::Spawn(spawn) => {
                Some(Input::Started { id: spawn.order.id, start: Start { pid: 1, time: self.now.wall } })
            }
            Effect::Sample(id) => {
                self.samples += 1;
                let memory = match id {
                    ONE_OF_THEM => self.grown,
                    NEIGHBOUR => self.neighbour,
                    _ => ASLEEP,
                };
                let used = Resources::new(Cpu(0), memory);
                let sample = Sample {
                    is_idle: used.mem == ASLEEP,
                    peak: used.clone(),
                    used,
                    cpu_time: Duration::ZERO,
                    out_of_memory: None,
                    interval: Duration::from_secs(1),
                };
                Some(Input::Sampled { id, sample })
            }
            Effect::ReadMachine(purpose) => {
                let memory = Memory(ASLEEP.0 * (CONTAINERS - 2) + self.grown.0 + self.neighbour.0);
                let used = Resources::new(Cpu(0), memory);
                let reading = Reading { machine: used.clone(), containers: used, ..Reading::default() };
                Some(Input::MachineRead { purpose, reading: Some(reading) })
            }
            Effect::AnnounceSize { id, .. } => Some(Input::SizeAnnounced(id)),
            Effect::SetPaused { id: ONE_OF_THEM, paused } => {
                self.is_paused = paused;
                None
            }
            _ => None,
        }
    }
}

#[test]
fn sleeping_containers_are_sampled_only_as_often_as_their_samples_ask() {
    let mut node = Node::of_sleepers();
    node.samples = 0;
    node.run_for(Duration::from_secs(5));
    assert_eq!(node.samples, 5 * CONTAINERS);
}

#[test]
fn one_of_a_thousand_sleepers_that_outgrows_its_node_is_paused_within_a_twentieth_of_a_second() {
    for moment in (0..1000).step_by(260) {
        let mut node = Node::of_sleepers();
        node.run_for(Duration::from_millis(moment));
        node.grown = Memory::gib(1);
        node.run_for(Duration::from_millis(50));
        assert!(node.is_paused, "it grew {moment} ms after a sample");
    }
}

#[test]
fn a_keeper_that_has_taken_over_watches_the_sleepers_at_once() {
    let mut node = Node::of_sleepers();
    node.run_for(Duration::from_millis(300));
    node.keeper = codec::decode(&codec::encode(&node.keeper)).unwrap();
    node.grown = Memory::gib(1);
    node.run_for(Duration::from_millis(50));
    assert!(node.is_paused);
}

#[test]
fn a_growing_neighbour_delays_the_pause_only_by_the_time_that_sampling_all_sleepers_takes() {
    for moment in (0..1000).step_by(260) {
        let mut node = Node::of_sleepers();
        node.run_for(Duration::from_millis(moment));
        for _ in 0..10 {
            node.neighbour.0 += Memory::mib(2).0;
            node.run_for(Duration::from_millis(50));
        }
        node.grown = Memory::gib(1);
        node.run_for(Duration::from_millis(350));
        assert!(node.is_paused, "it grew {moment} ms after a sample");
    }
}
