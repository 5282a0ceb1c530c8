//! The jobs that users submit during a storm.

use super::*;

impl Storm {
    /// Makes the same choices twice, so that the planners have jobs that are alike.
    pub(super) fn submit_twins(&mut self) {
        let choices = self.random.clone();
        self.submit();
        self.random = choices;
        self.submit();
    }

    pub(super) fn submit(&mut self) {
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
}
