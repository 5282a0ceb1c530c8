//! A queue's rules: who may use it, and for how much. They hold for the queues below it too.

use std::{collections::BTreeSet, fmt};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Code, Millis, QueueName, Refusal, Token, UserName, limits,
    queue::{Bounds, NO_MAXIMUM, QueueChange},
    resize::{SizeChange, SizeRange},
};

/// The rules that one queue names itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct QueueRules {
    /// Who may submit jobs. `None` means anyone.
    pub users: Option<BTreeSet<UserName>>,
    /// The longest time limit. A job that names none gets this one.
    #[serde(rename = "max_time_limit_ms")]
    pub max_time_limit: Option<Millis>,
    /// The CPU and the memory of a task whose job names none.
    pub default_size: SizeChange,
    /// The largest size of one task.
    pub max_task: Bounds,
    /// The highest priority that a job may have. Up to this, priorities count between users. Without one, a priority above
    /// 0 counts only among its owner's jobs.
    pub max_priority: Option<i32>,
    /// The limit on each user's guaranteed tasks and reservations together.
    pub max_user: Bounds,
    /// How many unfinished jobs each user may have.
    pub max_user_jobs: Option<u32>,
    /// How many tasks of either class each user may run at once.
    pub max_user_tasks: Option<u32>,
    /// After this time, past use counts half as much against a queue or a user. With 0, only present use counts.
    #[serde(rename = "half_life_ms")]
    pub half_life: Option<Millis>,
}

/// New rules for a queue. A rule that is left out stays as it is. In the two [`Bounds`], an open top takes a figure away.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct RulesChange {
    pub users: Option<BTreeSet<UserName>>,
    #[serde(rename = "max_time_limit_ms")]
    pub max_time_limit: Option<Millis>,
    pub default_size: SizeChange,
    pub max_task: Bounds,
    pub max_priority: Option<i32>,
    pub max_user: Bounds,
    pub max_user_jobs: Option<u32>,
    pub max_user_tasks: Option<u32>,
    #[serde(rename = "half_life_ms")]
    pub half_life: Option<Millis>,
    /// The rules to take away.
    pub remove: BTreeSet<Rule>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Rule {
    Users,
    MaxTimeLimit,
    DefaultCpu,
    DefaultMem,
    MaxPriority,
    MaxUserJobs,
    MaxUserTasks,
    HalfLife,
}

/// As [`SetQueue`](crate::admin::SetQueue), with rules.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SetQueueWithRules {
    #[serde(default)]
    pub request: Option<Token>,
    pub queue: QueueName,
    pub rules: RulesChange,
    #[serde(flatten)]
    pub change: QueueChange,
}

impl SetQueueWithRules {
    pub fn new(request: Option<Token>, queue: QueueName, change: QueueChange, rules: RulesChange) -> Self {
        Self { request, queue, rules, change }
    }
}

impl QueueRules {
    /// The half-life where no queue names one. Recorded use is faded with it, so a new default needs a new record.
    pub const DEFAULT_HALF_LIFE: Millis = Millis::secs(24 * 60 * 60);

    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn changed(&self, change: &RulesChange) -> Result<Self, Refusal> {
        let mut rules = self.clone();
        for rule in &change.remove {
            match rule {
                Rule::Users => rules.users = None,
                Rule::MaxTimeLimit => rules.max_time_limit = None,
                Rule::DefaultCpu => rules.default_size = SizeChange::new(None, rules.default_size.mem()),
                Rule::DefaultMem => rules.default_size = SizeChange::new(rules.default_size.cpu(), None),
                Rule::MaxPriority => rules.max_priority = None,
                Rule::MaxUserJobs => rules.max_user_jobs = None,
                Rule::MaxUserTasks => rules.max_user_tasks = None,
                Rule::HalfLife => rules.half_life = None,
            }
        }
        if change.default_size != SizeChange::default() {
            change.default_size.validate()?;
        }
        rules.users = change.users.clone().or(rules.users);
        rules.max_time_limit = change.max_time_limit.or(rules.max_time_limit);
        rules.default_size = rules.default_size.then(&change.default_size);
        rules.max_task.edit(&change.max_task, NO_MAXIMUM);
        rules.max_priority = change.max_priority.or(rules.max_priority);
        rules.max_user.edit(&change.max_user, NO_MAXIMUM);
        rules.max_user_jobs = change.max_user_jobs.or(rules.max_user_jobs);
        rules.max_user_tasks = change.max_user_tasks.or(rules.max_user_tasks);
        rules.half_life = change.half_life.or(rules.half_life);
        rules.validate()?;
        Ok(rules)
    }

    fn validate(&self) -> Result<(), Refusal> {
        let invalid = |problem: String| Err(Code::Invalid.because(problem));
        self.max_task.or_zero().validate()?;
        self.max_user.or_zero().validate()?;
        if self.users.as_ref().is_some_and(|users| users.len() > limits::USERS_OF_A_QUEUE) {
            return Err(Code::TooLarge.because(format!("a queue can name at most {} users", limits::USERS_OF_A_QUEUE)));
        }
        if self.max_time_limit == Some(Millis(0)) {
            return invalid("a longest time limit of 0 would stop every task as it starts".into());
        }
        if self.default_size.class.is_some() {
            return invalid("a queue's default size has no class".into());
        }
        if self.max_task.cap(&SizeRange::SMALLEST) != SizeRange::SMALLEST {
            return invalid(format!("the largest task must have at least {}", SizeRange::SMALLEST));
        }
        if let Some(excess) = self.too_large(&self.default_size) {
            return invalid(format!("the default size of {excess} is more than the largest task [{}]", self.max_task));
        }
        Ok(())
    }

    /// The part of `size` that is more than the largest task, in words. An open top is not: it ends at the largest.
    pub fn too_large(&self, size: &SizeChange) -> Option<String> {
        if let Some(cpu) = size.cpu()
            && self.max_task.cpu.is_some_and(|largest| cpu.highest_named() > largest)
        {
            return Some(format!("--cpu {cpu}"));
        }
        if let Some(mem) = size.mem()
            && self.max_task.mem.is_some_and(|largest| mem.highest_named() > largest)
        {
            return Some(format!("--mem {mem}"));
        }
        None
    }
}

/// "only for ada, grace; time limit at most 2h".
impl fmt::Display for QueueRules {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut parts = Vec::new();
        match &self.users {
            Some(users) if users.is_empty() => parts.push("for nobody".into()),
            Some(users) => {
                let names: Vec<&str> = users.iter().map(UserName::as_str).collect();
                parts.push(format!("only for {}", names.join(", ")));
            }
            None => {}
        }
        if let Some(limit) = self.max_time_limit {
            parts.push(format!("time limit at most {limit}"));
        }
        if let Some(cpu) = self.default_size.cpu() {
            parts.push(format!("--cpu {cpu} by default"));
        }
        if let Some(mem) = self.default_size.mem() {
            parts.push(format!("--mem {mem} by default"));
        }
        if !self.max_task.is_empty() {
            parts.push(format!("each task at most [{}]", self.max_task));
        }
        if let Some(priority) = self.max_priority {
            parts.push(format!("priority at most {priority}"));
        }
        if !self.max_user.is_empty() {
            parts.push(format!("each user at most [{}]", self.max_user));
        }
        if let Some(jobs) = self.max_user_jobs {
            parts.push(format!("unfinished jobs of each user at most {jobs}"));
        }
        if let Some(tasks) = self.max_user_tasks {
            parts.push(format!("running tasks of each user at most {tasks}"));
        }
        if let Some(half_life) = self.half_life {
            parts.push(format!("half-life {half_life}"));
        }
        if parts.is_empty() { f.write_str("no rules") } else { f.write_str(&parts.join("; ")) }
    }
}
