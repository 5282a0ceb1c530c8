//! Every kind of fault, under every kind of work. The watchdog checks the invariants at each step.

mod outcome;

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

    /// Makes the same choices twice, so that the planners have jobs that are alike.
    fn submit_twins(&mut self) {
        let choices = self.random.clone();
        self.submit();
        self.random = choices;
        self.submit();
    }

    fn submit(&mut self) {
        let gib = self.random.u64(1..3);
        let longest = if self.random.u32(..8) == 0 { 30_000 } else { 3000 };
        let time = Duration::from_millis(self.random.u64(500..longest));
        let is_flaky = self.random.u32(..8) == 0;
        let is_promised = !is_flaky && self.random.u32(..4) == 0;
        let mut job = match self.random.u32(..4) {
            _ if is_flaky => task(size(gib), time, &[1, 1, 1, 0]),
            _ if is_promised => promises::promised(1024 * (gib + 1), self.random.u64(200..1024 * (gib + 1)), time),
            0 => hungry_task(SizeRange::default(), &[(time, Memory::mib(500 * gib))]),
            1 => task(size(gib), time, &[1, 0]),
            _ => steady_task(size(gib), &Resources::new(Cpu(0), Memory::mib(800 * gib)), time),
        };
        if !is_promised {
            job.work.size.class = self.class();
        }
        job.priority = self.random.i32(0..2);
        job.recovery.retries = 1;
        job.work.tasks = (0..self.random.u32(1..5)).map(TaskIndex).collect();
        job.work.max_parallel = self.random.u32(..3).try_into().ok();
        if self.random.u32(..20) == 0 {
            Arc::make_mut(&mut job.work.launch).env.insert("LARGE".into(), "x".repeat(250_000));
        }
        if self.random.u32(..5) == 0 && !self.jobs.is_empty() {
            job.after.push(self.jobs[self.random.usize(..self.jobs.len())].id);
        }
        let mut job = if self.random.bool() { faults::leased(job) } else { job };
        let mut is_gang = false;
        let submitted = if self.sim.ledger().level() == Level::HIGHEST && self.random.u32(..4) == 0 {
            is_gang = true;
            self.submit_gang(job)
        } else if self.sim.ledger().level() == Level::HIGHEST && self.random.u32(..6) == 0 {
            self.submit_as_step_of_pipeline(job, is_promised)
        } else if self.sim.ledger().level() == Level::HIGHEST && self.random.u32(..3) == 0 {
            let options = self.conditions(&job);
            self.sim.submit_with(job, options)
        } else {
            // At level 1 a failed launch is the task's own failure.
            if self.sim.ledger().level() == Level::HIGHEST && self.random.bool() {
                job = launches::in_shared_folder(job);
            }
            job.queue = ["default", "team"][self.random.usize(..2)].parse().unwrap();
            self.sim.command(Action::Submit { job }).map(|receipt| receipt.job.unwrap())
        };
        match submitted {
            // The members of a gang count their attempts apart, so each can bring its first failure to another run.
            Ok(id) => {
                let has_launcher = self.sim.ledger().jobs()[&id].options.gang.is_some_and(|gang| gang.launcher);
                let is_flaky = is_flaky || is_gang;
                self.jobs.push(Submitted { id, was_cancelled: false, is_flaky, is_promised, has_launcher });
            }
            Err(refusal) => {
                assert!(refusal.message.contains("so nothing can start after it"), "{refusal}");
                // A late copy of a refused command is judged anew, so none may be under way when that job is retried.
                self.sim.run_for(secs(1));
            }
        }
    }

    /// A job with the options that Slurm's commands set, and with a capability that it requires.
    fn submit_as_step_of_pipeline(&mut self, mut job: JobSpec, is_promised: bool) -> Result<JobId, Refusal> {
        let mut options = JobOptions::default();
        options.requires.insert(Capability::KEEPER_HANDOVER);
        options.annotations.insert("step".parse().unwrap(), "align".into());
        options.outlives_oom = true;
        if is_promised {
            job.recovery.requeue = true;
            options.promise_top = true;
        }
        // Whether a task with an open top has rightly ended as `oom` is judged by the largest of all nodes.
        if job.work.size.max_mem != Some(Memory::OPEN) {
            let named = [self.node()].into();
            let choice =
                if self.random.bool() { NodeChoice::new(named, [].into()) } else { NodeChoice::new([].into(), named) };
            options.nodes = Some(Box::new(choice));
        }
        self.sim.submit_with(job, options)
    }

    /// A gang that fits on the three nodes once the storm is over, however its members have been resized.
    fn submit_gang(&mut self, mut job: JobSpec) -> Result<JobId, Refusal> {
        job.work.tasks = (0..self.random.u32(2..4)).map(TaskIndex).collect();
        job.work.max_parallel = None;
        job.queue = ["default", "team"][self.random.usize(..2)].parse().unwrap();
        if self.random.u32(..4) == 0 {
            job = launches::in_shared_folder(job);
        }
        let mut options = gangs::as_gang(self.random.bool(), self.random.u32(..3) == 0);
        if self.random.bool() {
            options.ports.insert("web".parse().unwrap());
        }
        self.sim.submit_with(job, options)
    }

    /// Random things to wait for, and perhaps a warning.
    fn conditions(&mut self, job: &JobSpec) -> JobOptions {
        let mut options =
            if self.random.bool() { controls::warned(self.random.u64(1..5)) } else { JobOptions::default() };
        options.suspended = self.random.u32(..6) == 0;
        if self.random.u32(..6) == 0 {
            options.not_before = Some(Timestamp(self.sim.wall_time().0 + secs(self.random.u64(..10))));
        }
        for _ in 0..2 {
            let Some(other) = self.random.choice(&self.jobs).map(|other| &self.sim.ledger().jobs()[&other.id]) else {
                break;
            };
            let can_be_followed = other.spec.master == MasterKind::Builtin && job.work.tasks.is_subset(other.indices());
            match self.random.u32(..6) {
                0 => options.after_any.push(other.id),
                1 if !job.after.contains(&other.id) => options.after_failure.push(other.id),
                2..=4 if can_be_followed => options.after_each.push(other.id),
                _ => {}
            }
        }
        options
    }

    /// Suspends, continues, requeues, changes, signals or retries one of the newest jobs.
    fn control(&mut self) {
        let Some(position) = self.random.choice(self.jobs.len().saturating_sub(4)..self.jobs.len()) else { return };
        let job = self.jobs[position].id;
        let tasks = self.random.bool().then(|| Indices::single(TaskIndex(self.random.u32(..2))));
        let number = self.random.u32(..4);
        let control = match self.random.u32(..11) {
            0 | 1 => Control::Suspend { tasks },
            2 => Control::Continue { tasks },
            3 | 4 => Control::Requeue { tasks },
            5 => controls::change(|change| change.priority = Some(number as i32)),
            6 => controls::change(|change| change.max_parallel = Some(number)),
            7 => controls::change(|change| change.queue = ["default", "team"][number as usize % 2].parse().ok()),
            8 => {
                self.jobs[position].is_flaky = true;
                controls::change(|change| change.time_limit = Some(Millis::secs(number.into())))
            }
            9 => return self.sim.signal(job, "USR2".parse().unwrap(), Token(Uuid::from_u128(self.random.u128(..)))),
            _ => {
                let mem = Span { least: Memory::gib(3), max: None };
                _ = self.sim.retry_with(job, SizeChange::new(None, Some(mem)));
                return;
            }
        };
        // A random command may well be refused.
        _ = self.sim.control(job, control);
    }

    /// Checks that every node has frozen the suspended tasks, and then lets all jobs run without a time limit.
    fn lift_controls(&mut self) {
        let nodes = self.nodes.clone();
        self.sim.run_until(|sim| {
            nodes.iter().all(|node| {
                let frozen = sim.frozen_on(node);
                let is_suspended = |attempt: &&Attempt| sim.ledger().jobs()[&attempt.job].is_suspended(attempt.index);
                sim.running_on(node).iter().filter(is_suspended).all(|attempt| frozen.contains(attempt))
            })
        });
        // A job cannot be changed while it runs on a node whose announcement has been lost.
        self.sim.run_until(|sim| {
            let can_control = |node: &Node| node.capabilities.contains(&Capability::JOB_CONTROL);
            sim.ledger().level() < Level::TWO || sim.ledger().nodes().values().all(can_control)
        });
        for Submitted { id, .. } in &self.jobs {
            _ = self.sim.control(*id, Control::Continue { tasks: None });
            _ = self.sim.control(*id, controls::change(|change| change.time_limit = Some(Millis(0))));
        }
    }

    /// A job that a restored backup lacks comes back without its options. The manual says to cancel these two sorts.
    fn cancel_jobs_that_need_their_lost_options(&mut self) {
        for job in self.jobs.iter().filter(|job| job.has_launcher || job.is_promised) {
            let is_stand_in = |known: &Job| known.spec.work.launch.without_env().command == ["(lost with the store)"];
            if self.sim.ledger().jobs().get(&job.id).is_some_and(is_stand_in) {
                self.sim.cancel(job.id, None).unwrap();
            }
        }
    }

    /// A single task is within all of the storm's limits, but a gang may not be.
    fn make_way_for_gangs(&mut self) {
        if !self.sim.ledger().jobs().values().any(|job| job.is_gang()) {
            return;
        }
        for queue in ["default", "team"].map(|name| name.parse::<QueueName>().unwrap()) {
            let mut rules = RulesChange::default();
            rules.max_user_tasks = Some(3);
            rules.max_user = queues::gib(12);
            self.sim.set_rules(queue.clone(), rules).unwrap();
            let change = Some(QueueChange { max: queues::gib(12), ..QueueChange::default() });
            self.sim.command(Action::SetQueue { queue, change }).unwrap();
        }
    }

    /// Acts as a job's own master would, or retries a job's failed tasks.
    fn steer(&mut self) {
        let mastered = self.mastered_jobs();
        match (self.random.u32(..6), self.random.choice(mastered)) {
            (0 | 1, _) if !self.jobs.is_empty() => {
                let job = self.jobs[self.random.usize(..self.jobs.len())].id;
                _ = self.sim.command(Action::Retry { job });
            }
            (2, Some(job)) => {
                _ = self
                    .sim
                    .command(Action::Attach(Attach { job, instance: Token(Uuid::from_u128(self.random.u128(..))) }))
            }
            (3, Some(job)) => {
                // As a master that scales down: far more orders than fit in one batch.
                let first = 100_000 * self.random.u32(1..10_000);
                let mut ask = array(1, 100, FOREVER).work;
                ask.tasks = (first..first + 3000).map(TaskIndex).collect();
                let mut orders = vec![Order::Ask { id: AskId(first), ask }];
                for pair in (first..first + 3000).step_by(2) {
                    orders.push(Order::Release { tasks: [pair, pair + 1].map(TaskIndex).into_iter().collect() });
                }
                self.order(job, orders);
            }
            (4, Some(job)) => {
                let index = self.random.u32(..8);
                let mut ask = array(1, 1, secs(2)).work;
                ask.tasks = Indices::single(TaskIndex(index));
                self.order(job, vec![Order::Ask { id: AskId(index), ask }]);
            }
            _ => {
                let id = self.sim.submit(JobSpec { master_timeout: Millis::secs(3600), ..JobSpec::outside() });
                self.sim.command(Action::Attach(Attach { job: id, instance: Token::default() })).unwrap();
                self.jobs.push(Submitted {
                    id,
                    was_cancelled: false,
                    is_flaky: false,
                    is_promised: false,
                    has_launcher: false,
                });
            }
        }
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

    fn change(&mut self) {
        let node = self.node();
        let gib = self.random.u64(..6);
        let grace = self.grace();
        let job = self.random.choice(0..self.jobs.len());
        let change = Change { grace, ..capacity::to(gib, None) };
        let action = match (self.random.u32(..10), job) {
            (0, Some(job)) => {
                self.jobs[job].was_cancelled = true;
                Action::Cancel { job: self.jobs[job].id, tasks: None }
            }
            (1..=3, Some(job)) => {
                // The new size is fixed, so it must be no less than the tasks will use.
                let gib = if self.jobs[job].is_promised { 3 } else { 2 + gib % 2 };
                let mem = Span { least: Memory::gib(gib), max: None };
                let size = SizeChange::new(None, Some(mem)).in_class(self.random.bool().then(|| self.class()));
                let resizing = Resizing { size, withdraw: self.random.u32(..5) == 0, version: None };
                Action::Resize { job: self.jobs[job].id, index: self.random.bool().then_some(TaskIndex(0)), resizing }
            }
            (4, _) => {
                self.sim.ask_node(&node, &Request::Set(change));
                return;
            }
            (5, _) => {
                let size = Resources::new(Cpu(0), Memory::gib(gib / 2));
                let lasts = Some(Millis::secs(3));
                self.sim.ask_node(&node, &Request::Hold(Claim { name: "db".parse().unwrap(), size, grace, lasts }));
                return;
            }
            (6, _) => {
                self.sim.set_foreign_use(&node, Resources::new(Cpu(0), Memory::mib(700 * gib)));
                return;
            }
            (7, _) if gib < 2 => Action::Drain { node, grace: grace.unwrap_or_default(), why: None },
            (8, _) => {
                let [min, max] = [gib, gib + 3].map(|gib| Bounds { mem: Some(Memory::gib(gib)), ..Bounds::default() });
                let change = QueueChange { min, max, grace: Some(Millis(500)), ..QueueChange::default() };
                Action::SetQueue { queue: "team".parse().unwrap(), change: Some(change) }
            }
            _ => Action::SetNode { node, change },
        };
        // A random command may well be refused.
        _ = self.sim.command(action);
    }

    /// Sets rules that make tasks wait or change their order, and refuse none of the storm's jobs.
    fn change_rules(&mut self) {
        let mut rules = RulesChange::default();
        match self.random.u32(..5) {
            0 => rules.max_user_tasks = Some(self.random.u32(1..5)),
            1 => rules.max_user = queues::gib(self.random.u64(3..7)),
            2 => rules.max_priority = Some(3),
            3 => rules.half_life = Some(Millis::secs(self.random.u64(..20))),
            _ => rules.remove = [Rule::MaxUserTasks, Rule::MaxPriority, Rule::HalfLife].into(),
        }
        let queue = ["default", "team"][self.random.usize(..2)].parse().unwrap();
        // They are refused at level 1.
        _ = self.sim.set_rules(queue, rules);
    }

    /// Causes one fault. A fault that would keep the next command from ever being answered is mended before this returns.
    fn fail(&mut self) {
        let node = self.node();
        let number = self.random.usize(..2);
        let skew = self.random.i64(-86_400..86_400);
        let scheduler = format!("scheduler-{number}");
        let sim = &mut self.sim;
        match self.random.u32(..19) {
            0 => sim.start_scheduler(number),
            1 => sim.start_planner(number),
            2 => sim.kill_agent(&node),
            3 => sim.start_agent(&node),
            4 => sim.kill_keeper(&node),
            5 => sim.reboot(&node),
            6 => sim.cut_off(Role::Node, node.as_str()),
            7 => _ = sim.faults().unheard.insert(Sender { role: Role::Node, name: node.into() }),
            8 => sim.cut_off(Role::Planner, &format!("planner-{number}")),
            9 => {
                let whose_clock = if skew % 2 == 0 { node.into() } else { scheduler.parse().unwrap() };
                sim.faults().skews.insert(whose_clock, skew);
            }
            10 => {
                sim.cut_off(Role::Scheduler, &scheduler);
                self.wait(8000);
                self.sim.faults().cut_off.retain(|address| address.role != Role::Scheduler);
            }
            11 => {
                sim.pause_scheduler(number, self.random.usize(..50));
                self.wait(8000);
                self.sim.resume_scheduler(number);
            }
            12 => {
                sim.faults().outage = true;
                self.wait(25_000);
                self.sim.faults().outage = false;
            }
            13 => sim.set_broken(&node, true),
            14 => sim.set_lacks_mount(&FORGETFUL.parse().unwrap(), true),
            15 => sim.freeze_keeper(&node),
            16 => _ = sim.forget_node(&node),
            17 => sim.check_health(&node, Err("its health check failed".into())),
            _ => self.wait(25_000),
        }
    }

    fn heal(&mut self) {
        self.sim.faults().cut_off.clear();
        self.sim.faults().unheard.clear();
        self.sim.thaw_keepers();
        let node = self.node();
        self.sim.set_broken(&node, false);
        self.sim.check_health(&node, Ok(()));
        self.sim.set_lacks_mount(&node, false);
    }

    /// Ends all faults, lets every job finish, and checks that nothing has leaked.
    ///
    /// Only what is broken is mended. A restart of everything would hide what does not mend itself.
    pub fn calm(&mut self) {
        *self.sim.faults() = Faults::default();
        self.sim.thaw_keepers();
        for node in &self.nodes {
            self.sim.set_broken(node, false);
            self.sim.check_health(node, Ok(()));
            self.sim.set_lacks_mount(node, false);
            if self.sim.capacity_on(node).is_none() {
                self.sim.start_agent(node);
            }
            self.sim.set_foreign_use(node, Resources::default());
            // The storm asks for a hold only once. If the room was not free at once, the hold's time has never begun.
            self.sim.ask_node(node, &Request::Release { name: "db".parse().unwrap() });
        }
        self.sim.run_for(secs(3));
        for node in self.nodes.clone() {
            self.sim.command(Action::Resume { node: node.clone(), why: None }).unwrap();
            self.sim.command(Action::SetNode { node, change: capacity::to(4, None) }).unwrap();
        }
        self.lift_controls();
        self.make_way_for_gangs();
        self.cancel_jobs_that_need_their_lost_options();
        for job in self.mastered_jobs() {
            self.sim.run_until(|sim| sim.ledger().jobs()[&job].unfinished().is_empty());
            self.sim.command(Action::Attach(Attach { job, instance: Token::default() })).ok();
            self.order(job, vec![Order::Finish { succeeded: true }]);
        }
        self.sim.run_until(Sim::is_at_rest);
        self.sim.run_until(Sim::all_agree);
        assert!(self.sim.ledger().containers().is_empty());
        assert!(self.sim.ledger().accounts().is_empty());
        assert!(
            self.sim.ledger().nodes().values().all(|node| node.free() == *node.capacity() && node.reserved.is_none())
        );
        assert!(self.sim.events().iter().zip(1..).all(|(event, seq)| event.seq.0 == seq));
        let mut restored = Replica::with_archive();
        restored.absorb(&Entry::Reset(Some(self.sim.views().replica().snapshot().encode()))).unwrap();
        assert_eq!(&restored, self.sim.views().replica());
    }
}
