//! What users, masters and operators do to jobs, nodes and queues during a storm.

use super::*;

impl Storm {
    /// Suspends, continues, requeues, changes, signals or retries one of the newest jobs.
    pub(super) fn control(&mut self) {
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

    /// Acts as a job's own master would, or retries a job's failed tasks.
    pub(super) fn steer(&mut self) {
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

    pub(super) fn change(&mut self) {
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
    pub(super) fn change_rules(&mut self) {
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
}
