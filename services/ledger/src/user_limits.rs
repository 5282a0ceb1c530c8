//! The limits that a queue sets for each user.

use neap_messages::{
    Class, Code, JobId, QueueName, Refusal, Resources, UserName, planner::Waiter, queue::Bounds, view::Waiting,
};

use crate::{Job, Ledger, Need};

/// What counts against one user's limits in one queue.
#[derive(Debug, Default)]
pub struct Holding {
    /// Guaranteed room only.
    pub size: Resources,
    pub tasks: u64,
}

impl Ledger {
    /// The user's containers, and their reservations for all but `except`. A promised top counts in full.
    fn holding(&self, user: &UserName, queue: &QueueName, except: Option<Waiter>) -> Holding {
        let mut holding = Holding::default();
        for account in self.accounts().of_user(user, queue) {
            holding.size += &account.charged_or_promised();
            holding.tasks += account.containers;
        }
        for kept in self.reserved_nodes(None).flat_map(|node| &node.reserved) {
            let job = &self.jobs[&kept.job];
            if kept.counts_against(except) && job.owner == *user && queue.covers(&job.spec.queue) {
                holding.size += &self.reserved_beyond_promise(kept);
                holding.tasks += kept.tasks();
            }
        }
        holding
    }

    /// The limit that `need` would take its owner past, with the queue that sets it. `claimed` is what the caller means
    /// to give that user in that queue first.
    pub fn user_limit(
        &self,
        need: &Need,
        claimed: impl Fn(&UserName, &QueueName) -> Holding,
    ) -> Option<(QueueName, Waiting)> {
        if self.rules.is_empty() {
            return None;
        }
        let job = self.job_of(need.waiter)?;
        for (queue, rules) in self.rules_of(&job.spec.queue).0 {
            if rules.max_user.is_empty() && rules.max_user_tasks.is_none() {
                continue;
            }
            let has = self.holding(&job.owner, queue, Some(need.waiter));
            let claimed = claimed(&job.owner, queue);
            if let Some(limit) = rules.max_user_tasks
                && !need.is_increase()
                && has.tasks + claimed.tasks + u64::from(need.tasks) > u64::from(limit)
            {
                if job.is_gang() && need.tasks > limit {
                    return Some((queue.clone(), Waiting::GangPastUserLimit { queue: queue.clone(), limit }));
                }
                return Some((queue.clone(), Waiting::UserTaskLimit { queue: queue.clone(), limit }));
            }
            let allocated = has.size.plus(&claimed.size);
            let size = need.for_queue();
            if need.class == Class::Guaranteed && !rules.max_user.admit(&allocated, &size) {
                let max = rules.max_user.clone();
                return Some((queue.clone(), Waiting::UserLimit { queue: queue.clone(), max, allocated, size }));
            }
            if need.class == Class::Guaranteed
                && !need.is_increase()
                && let Some(ahead) = self.held_back_ahead_of(job, &rules.max_user, &has.size)
            {
                return Some((queue.clone(), Waiting::UserLimitAhead { queue: queue.clone(), job: ahead }));
            }
        }
        None
    }

    /// The owner's first job in line, if it has a higher priority than `job`, and waits until they have less than `has`.
    /// Smaller tasks would otherwise take each bit of the limit as it comes free.
    fn held_back_ahead_of(&self, job: &Job, max: &Bounds, has: &Resources) -> Option<JobId> {
        let account = self.accounts().get(&job.spec.queue, &job.owner)?;
        let first = account.waiting(self, Class::Guaranteed).next()?;
        if first.spec.priority <= job.spec.priority {
            return None;
        }
        let (id, open) = first.asks.iter().find(|(_, open)| open.is_placeable())?;
        let size = match self.gang_need(first, Class::Guaranteed) {
            Some(gang) => gang.whole().for_queue(),
            None => self.task_need(first, *id, &open.ask, open.waiting.iter().next()?, Class::Guaranteed)?.for_queue(),
        };
        if max.admit(&Resources::default(), &size) && !max.admit(has, &size) { Some(first.id) } else { None }
    }

    /// As [`Self::user_limit`], with nothing claimed.
    pub fn user_limit_now(&self, need: &Need) -> Option<(QueueName, Waiting)> {
        self.user_limit(need, |_, _| Holding::default())
    }

    /// Refuses a further unfinished job of `user` in `queue`. A job that only moves there from `from` is counted already
    /// by the queues above both.
    pub fn check_job_limit(&self, user: &UserName, queue: &QueueName, from: Option<&QueueName>) -> Result<(), Refusal> {
        for (queue, rules) in self.rules_of(queue).0 {
            let Some(limit) = rules.max_user_jobs else { continue };
            let is_counted = from.is_some_and(|from| queue.covers(from));
            if !is_counted
                && self.accounts().of_user(user, queue).map(|account| account.jobs).sum::<u64>() >= limit.into()
            {
                return Err(Code::OverLimit.because(format!(
                    "{user} is at the limit of {limit} unfinished that the queue {queue} sets for each user's jobs: wait \
                     until some have ended, or put many tasks in one job with --array or --each-line"
                )));
            }
        }
        Ok(())
    }

    /// Refuses to move a job whose containers would take its owner past a limit in `queue`.
    pub fn check_user_limits_for_move(&self, job: &Job, queue: &QueueName) -> Result<(), Refusal> {
        let size = self.charged_or_promised_to(job);
        let tasks = job.containers(None).count() as u64;
        for (queue, rules) in self.rules_of(queue).0 {
            if queue.covers(&job.spec.queue) || tasks == 0 {
                continue;
            }
            let has = self.holding(&job.owner, queue, None);
            let has_too_many = rules.max_user_tasks.is_some_and(|limit| has.tasks + tasks > limit.into());
            if has_too_many || !rules.max_user.admit(&has.size, &size) {
                return Err(Code::OverLimit.because(format!(
                    "the running tasks of job {} would take {} past what the queue {queue} allows each user: `neap queues` \
                     shows its rules",
                    job.id, job.owner
                )));
            }
        }
        Ok(())
    }
}
