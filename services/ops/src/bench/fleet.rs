//! All the simulated nodes, on one connection and one clock.

use std::{
    cell::RefCell,
    cmp::Reverse,
    collections::BinaryHeap,
    time::{Duration, Instant},
};

use futures_util::{StreamExt, stream::LocalBoxStream};
use neap_bus::Bus;
use neap_messages::{Code, ContainerId, Refusal, Resources, inbox::ToNode};
use tokio::{
    select,
    time::{MissedTickBehavior, interval, timeout},
};

use super::{
    demand::Tally,
    options::{Options, PREFIX},
    simulated_node::SimulatedNode,
};

/// How long the nodes may take to join, and to leave.
const PATIENCE: Duration = Duration::from_secs(60);
const TICK: Duration = Duration::from_millis(10);
/// Every node has a turn at least this often.
const LONGEST_ROUND: Duration = Duration::from_secs(1);
/// The most messages that are handled between two ticks.
const BURST: usize = 256;

pub struct Fleet<'a> {
    bus: &'a Bus,
    inbox: LocalBoxStream<'static, Vec<(String, ToNode)>>,
    nodes: Vec<SimulatedNode>,
    /// When each task ends, and on which node.
    ends: BinaryHeap<Reverse<(Instant, usize, ContainerId)>>,
    /// The nodes take turns, so that their heartbeats are spread evenly.
    turn: usize,
    next_turn: Instant,
    between_turns: Duration,
    tally: &'a RefCell<Tally>,
}

impl<'a> Fleet<'a> {
    pub async fn new(bus: &'a Bus, options: &Options, size: Resources, tally: &'a RefCell<Tally>) -> Self {
        let name = |number| format!("{PREFIX}{number}").parse().expect("digits are valid in a name");
        Self {
            bus,
            inbox: bus.listen_for_all().await.ready_chunks(BURST).boxed_local(),
            nodes: (0..options.nodes.get())
                .map(|number| SimulatedNode::new(name(number), number, &size, options.heartbeat))
                .collect(),
            ends: BinaryHeap::new(),
            turn: 0,
            next_turn: Instant::now(),
            between_turns: options.heartbeat.duration().min(LONGEST_ROUND) / options.nodes.get(),
            tally,
        }
    }

    pub async fn join(&mut self) -> Result<(), Refusal> {
        let joined = timeout(PATIENCE, self.run_until(SimulatedNode::has_joined)).await;
        joined.map_err(|_| Code::Unavailable.because("the scheduler has not let all the simulated nodes join"))
    }

    pub async fn close(&mut self) {
        for node in &mut self.nodes {
            node.close();
        }
        _ = timeout(PATIENCE, self.run_until(SimulatedNode::has_left)).await;
    }

    pub async fn run_until(&mut self, is_done: fn(&SimulatedNode) -> bool) {
        let mut ticks = interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            select! {
                Some(messages) = self.inbox.next() => {
                    for (name, message) in messages {
                        self.deliver(&name, message);
                    }
                }
                _ = ticks.tick() => {
                    self.tick(Instant::now());
                    if self.nodes.iter().all(is_done) {
                        return;
                    }
                }
            }
        }
    }

    fn deliver(&mut self, name: &str, message: ToNode) {
        let number = name.strip_prefix(PREFIX).and_then(|number| number.parse::<usize>().ok());
        let Some(number) = number else { return };
        if number >= self.nodes.len() {
            return;
        }
        for started in self.nodes[number].handle(self.bus, message) {
            self.tally.borrow_mut().grant(started.attempt);
            self.ends.push(Reverse((Instant::now() + started.length, number, started.id)));
        }
        self.nodes[number].report(self.bus);
    }

    fn tick(&mut self, now: Instant) {
        let mut changed = Vec::new();
        while let Some(&Reverse((end, number, id))) = self.ends.peek()
            && end <= now
        {
            self.ends.pop();
            self.nodes[number].finish(id, None);
            changed.push(number);
        }
        for number in changed {
            self.nodes[number].report(self.bus);
        }
        for _ in 0..self.nodes.len() {
            if self.next_turn > now {
                break;
            }
            self.nodes[self.turn].take_turn(self.bus, self.next_turn);
            self.turn = (self.turn + 1) % self.nodes.len();
            self.next_turn += self.between_turns;
        }
    }
}
