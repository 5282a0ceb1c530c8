//! What the rules of a queue, and of those above it, allow a job.
//!
//! Every limit of each of those queues holds. A default comes from the nearest queue that names one.

use std::sync::Arc;

use neap_messages::{
    Ask, Code, Millis, QueueName, Refusal, UserName, inherited,
    queue::Bounds,
    queue_rules::QueueRules,
    resize::{Axis, SizeChange, SizeRange, Span},
};

/// A task may ignore SIGTERM, so the rest of its stop timeout counts against its queue's longest time limit.
const FREE_STOP_TIMEOUT: Millis = Millis::secs(60);

/// The queues that have rules, from the job's own queue upwards.
#[derive(Default)]
pub struct Rules<'a>(pub Vec<(&'a QueueName, &'a QueueRules)>);

impl Rules<'_> {
    pub fn check_user(&self, user: &UserName) -> Result<(), Refusal> {
        for (queue, rules) in &self.0 {
            if rules.users.as_ref().is_some_and(|users| !users.contains(user)) {
                return Err(Code::Denied
                    .because(format!("{user} may not use the queue {queue}: `neap queues` shows who may use which")));
            }
        }
        Ok(())
    }

    /// The default priority of 0 is never refused, even by a queue whose highest is below that.
    pub fn check_priority(&self, priority: i32) -> Result<(), Refusal> {
        for (queue, rules) in &self.0 {
            if let Some(highest) = rules.max_priority
                && priority > highest.max(0)
            {
                return Err(Code::OverLimit.because(format!(
                    "the queue {queue} allows a priority of at most {highest}, and the job has {priority}"
                )));
            }
        }
        Ok(())
    }

    /// As how much a job's priority counts against other users' jobs.
    pub fn shared_priority(&self, priority: i32) -> i32 {
        let highest = self.0.iter().filter_map(|(_, rules)| rules.max_priority).min();
        priority.min(highest.unwrap_or(0))
    }

    pub fn check_time_limit(&self, limit: Option<Millis>, stop_timeout: Millis) -> Result<(), Refusal> {
        for (queue, rules) in &self.0 {
            let Some(longest) = rules.max_time_limit else { continue };
            let has = match limit {
                None => "none: give it one with `neap update --time-limit`".into(),
                Some(limit) if limit > longest => limit.to_string(),
                Some(limit) if stop_timeout.0.saturating_sub(FREE_STOP_TIMEOUT.0) > longest.0 - limit.0 => format!(
                    "{limit}, and a stop timeout of {stop_timeout}. All of that but {FREE_STOP_TIMEOUT} counts too, so \
                     shorten one of the two"
                ),
                Some(_) => continue,
            };
            return Err(Code::OverLimit.because(format!(
                "the queue {queue} allows a time limit of at most {longest}, and the job has {has}"
            )));
        }
        Ok(())
    }

    /// Checks the CPU and the memory that `size` names.
    pub fn check_size_change(&self, size: &SizeChange) -> Result<(), Refusal> {
        for (queue, rules) in &self.0 {
            if let Some(excess) = rules.too_large(size) {
                return Err(too_large(queue, rules, &excess));
            }
        }
        Ok(())
    }

    pub fn check_size(&self, size: &SizeRange) -> Result<(), Refusal> {
        self.check_size_change(&size.as_change())?;
        for (queue, rules) in &self.0 {
            for (name, most) in &rules.max_task.counted {
                if size.least.count(name) > *most {
                    return Err(too_large(queue, rules, &format!("--resource {name}={}", size.least.count(name))));
                }
            }
        }
        Ok(())
    }

    /// Gives a new ask the size and the time limit that it does not name, and checks it.
    pub fn admit(&self, ask: &mut Ask) -> Result<(), Refusal> {
        let default = SizeRange::default();
        let mut cpu = None;
        if !names_cpu(ask) {
            let named = self.0.iter().find_map(|(_, rules)| rules.default_size.cpu());
            cpu = Some(lowered(named.unwrap_or(default.cpu()), self.largest(|max| max.cpu)));
        }
        let mut mem = None;
        if !names_mem(ask) {
            let named = self.0.iter().find_map(|(_, rules)| rules.default_size.mem());
            mem = Some(lowered(named.unwrap_or(default.mem()), self.largest(|max| max.mem)));
        }
        ask.size = ask.size.with(&SizeChange::new(cpu, mem));
        if ask.launch.time_limit.is_none()
            && let Some(longest) = self.0.iter().filter_map(|(_, rules)| rules.max_time_limit).min()
        {
            Arc::make_mut(&mut ask.launch).time_limit = Some(longest);
        }
        self.check_size(&ask.size)?;
        self.check_time_limit(ask.launch.time_limit, ask.launch.stop_timeout)
    }

    /// The lowest figure that any of the queues gives for one task, or else an open top.
    fn largest<T: Axis>(&self, figure: impl Fn(&Bounds) -> Option<T>) -> T {
        self.0.iter().filter_map(|(_, rules)| figure(&rules.max_task)).min().unwrap_or(T::OPEN)
    }
}

fn names_cpu(ask: &Ask) -> bool {
    ask.size.cpu() != SizeRange::default().cpu() || ask.launch.env.contains_key(inherited::CPU_IS_STATED)
}

fn names_mem(ask: &Ask) -> bool {
    ask.size.mem() != SizeRange::default().mem() || ask.launch.env.contains_key(inherited::MEM_IS_STATED)
}

/// Gives the repeat of an ask the defaults that it got the first time, whatever the rules are now.
pub fn fill_in_as_before(repeat: &mut Ask, admitted: &Ask) {
    let cpu = if names_cpu(repeat) { None } else { Some(admitted.size.cpu()) };
    let mem = if names_mem(repeat) { None } else { Some(admitted.size.mem()) };
    repeat.size = repeat.size.with(&SizeChange::new(cpu, mem));
    if repeat.launch.time_limit.is_none() {
        Arc::make_mut(&mut repeat.launch).time_limit = admitted.launch.time_limit;
    }
}

fn too_large(queue: &QueueName, rules: &QueueRules, excess: &str) -> Refusal {
    Code::OverLimit
        .because(format!("{excess} is too much: the queue {queue} allows each task at most [{}]", rules.max_task))
}

/// A default that nobody has chosen for this job must not get it refused.
fn lowered<T: Axis>(span: Span<T>, largest: T) -> Span<T> {
    let max = span.max.map(|max| if max == T::OPEN { max } else { max.min(largest) });
    Span { least: span.least.min(largest), max }
}
