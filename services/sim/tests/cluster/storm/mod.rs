//! Every kind of fault, under every kind of work. The watchdog checks the invariants at each step.

mod calm;
mod commands;
mod damage;
mod outcome;
mod submits;

use std::sync::Arc;

use fastrand::Rng;
use neap_ledger::{Job, Node, Replica};
use neap_messages::{
    Attempt, ClassChoice, Indices, MasterKind, Millis, QueueName, Refusal, Timestamp, Token,
    capacity::{Change, Grace},
    command::Action,
    control::Control,
    journal::Entry,
    master::{Attach, Order, Orders, Tenure},
    queue::{Bounds, QueueChange},
    queue_rules::{Rule, RulesChange},
    resize::{Axis, Resizing, SizeChange, SizeRange, Span},
    subject::{Role, Sender},
    upgrade::{Capability, JobOptions, Level, NodeChoice},
};
use neap_node::local::{Claim, Request};
use neap_sim::{Faults, hungry_task, steady_task};
use uuid::Uuid;

use super::*;

pub struct Storm {
    pub sim: Sim,
    random: Rng,
    nodes: [NodeName; 3],
    /// Every job that was acknowledged.
    jobs: Vec<Submitted>,
}

struct Submitted {
    id: JobId,
    was_cancelled: bool,
    /// It may need a retry by command, because it fails often.
    is_flaky: bool,
    /// It has a promised top of up to 3G, and may not run again after an interruption.
    is_promised: bool,
    has_launcher: bool,
}

const USERS: [&str; 2] = ["ada", "ben"];
/// Only this node ever lacks the shared folder.
const FORGETFUL: &str = "c";

impl Storm {
    pub fn new(seed: u64) -> Self {
        // Half of the storms begin in a cluster of 0.1.0. Some of those finish the upgrade on the way.
        let mut sim = if seed.is_multiple_of(2) { Sim::new(seed) } else { Sim::at_level_1(seed) };
        let mut random = Rng::with_seed(!seed);
        sim.caller.operator = true;
        sim.start_scheduler(1);
        sim.command(Action::SetQueue { queue: "team".parse().unwrap(), change: Some(QueueChange::default()) }).unwrap();
        for number in 0..2 {
            sim.start_planner(number);
        }
        let nodes = ["a", "b", "c"].map(|name| sim.add_node(name, room(4)));
        let loss = 0.2 * random.f64();
        let duplication = 0.2 * random.f64();
        let delay = Duration::from_millis(random.u64(..1000));
        let disk_delay = Duration::from_millis([0, 0, 20, 2000][random.usize(..4)]);
        *sim.faults() = Faults { loss, duplication, delay, disk_delay, ..Faults::default() };
        Self { sim, random, nodes, jobs: Vec::new() }
    }

    /// Takes `steps` random steps: submits, changes, faults and repairs.
    pub fn rage(&mut self, steps: usize) {
        for _ in 0..steps {
            self.sim.caller.name = USERS[self.random.usize(..2)].parse().unwrap();
            match self.random.u32(..12) {
                0 if self.random.bool() => self.submit_twins(),
                0 | 1 => self.submit(),
                8 => self.steer(),
                9 | 10 => self.control(),
                2 | 3 => self.change(),
                11 => self.change_rules(),
                4..=6 => self.fail(),
                _ => self.heal(),
            }
            if self.random.u32(..40) == 0 {
                self.sim.raise_level(Level::HIGHEST).unwrap();
            }
            self.wait(1500);
        }
    }

    /// Lets a random time pass: at most `most_millis`, and usually much less.
    fn wait(&mut self, most_millis: u64) {
        self.sim.run_for(Duration::from_millis(most_millis).mul_f64(self.random.f64().powi(3)));
    }

    fn node(&mut self) -> NodeName {
        self.nodes[self.random.usize(..3)].clone()
    }

    fn class(&mut self) -> ClassChoice {
        [ClassChoice::Guaranteed, ClassChoice::Guaranteed, ClassChoice::Opportunistic, ClassChoice::Any]
            [self.random.usize(..4)]
    }

    fn grace(&mut self) -> Option<Grace> {
        self.random.bool().then(|| Grace::For(Millis(self.random.u64(..2000))))
    }

    fn mastered_jobs(&self) -> Vec<JobId> {
        let jobs = self.sim.ledger().jobs().values();
        jobs.filter(|job| job.spec.master == MasterKind::Outside && job.ended.is_none()).map(|job| job.id).collect()
    }

    /// The orders are refused if the job has been cancelled.
    fn order(&mut self, job: JobId, orders: Vec<Order>) {
        let tenure =
            self.sim.ledger().jobs()[&job].progress.own_tenure.unwrap_or(Tenure::claim(None, Token::default()));
        _ = self.sim.command(Action::Order(Orders { job, tenure, orders }));
    }
}
