//! The end of a storm.

use super::*;

impl Storm {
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
}
