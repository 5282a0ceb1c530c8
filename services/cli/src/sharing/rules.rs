//! The flags for a queue's rules.

use std::collections::BTreeSet;

use clap::Args;
use neap_messages::{
    BadValue, Cpu, Memory, Millis, ResourceName, UserName,
    queue::Bounds,
    queue_rules::{Rule, RulesChange},
    resize::{SizeChange, Span},
};

use crate::flags::pair::{self, OrNone, Pair};

#[derive(Args)]
#[command(next_help_heading = "Rules, which hold for the queues below it too; none takes one away")]
pub struct RulesArgs {
    /// Only these users may submit to it, like ada,grace. It replaces the earlier list, and none closes the queue
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = user)]
    users: Option<Vec<OrNone<UserName>>>,
    /// Anyone may submit to it again
    #[arg(long, conflicts_with = "users")]
    any_user: bool,
    /// The longest time limit, which a job also gets if it names none
    #[arg(long, value_name = "T")]
    max_time_limit: Option<OrNone<Millis>>,
    /// The CPU of a task whose job names none, like 2 or 1..4
    #[arg(long, value_name = "C")]
    default_cpu: Option<OrNone<Span<Cpu>>>,
    /// The memory of a task whose job names none, like 2G or 1G..
    #[arg(long, value_name = "M")]
    default_mem: Option<OrNone<Span<Memory>>>,
    /// The most CPUs of one task
    #[arg(long, value_name = "C")]
    max_task_cpu: Option<OrNone<Cpu>>,
    /// The most memory of one task
    #[arg(long, value_name = "M")]
    max_task_mem: Option<OrNone<Memory>>,
    /// The most of a counted resource for one task, like gpu=1
    #[arg(long, value_name = "NAME=N")]
    max_task_resource: Vec<Pair<ResourceName, OrNone<u32>>>,
    /// The highest priority of a job. Up to this, priorities count against other users [default: they count only among a user's own jobs]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    max_priority: Option<OrNone<i32>>,
    /// The most CPUs that one user's guaranteed tasks may have together
    #[arg(long, value_name = "C")]
    max_user_cpu: Option<OrNone<Cpu>>,
    /// The most memory that they may have
    #[arg(long, value_name = "M")]
    max_user_mem: Option<OrNone<Memory>>,
    /// The most of a counted resource that they may have, like gpu=2
    #[arg(long, value_name = "NAME=N")]
    max_user_resource: Vec<Pair<ResourceName, OrNone<u32>>>,
    /// The most tasks that one user may run at once, of either class
    #[arg(long, value_name = "N")]
    max_user_tasks: Option<OrNone<u32>>,
    /// The most unfinished jobs that one user may have
    #[arg(long, value_name = "N")]
    max_user_jobs: Option<OrNone<u32>>,
    /// After this time, past use counts half as much in deciding whose turn it is; with 0 it does not count [default: 1d]
    #[arg(long, value_name = "T")]
    half_life: Option<OrNone<Millis>>,
}

/// People put a space after a comma.
fn user(text: &str) -> Result<OrNone<UserName>, BadValue> {
    text.trim().parse()
}

impl RulesArgs {
    pub fn change(&self) -> RulesChange {
        let mut change = RulesChange::default();
        let mut remove = BTreeSet::new();
        change.users = self.users.as_ref().map(|users| users.iter().filter_map(|user| user.0.clone()).collect());
        if self.any_user {
            remove.insert(Rule::Users);
        }
        change.max_time_limit = set_or_remove(self.max_time_limit, Rule::MaxTimeLimit, &mut remove);
        change.default_size = SizeChange::new(
            set_or_remove(self.default_cpu, Rule::DefaultCpu, &mut remove),
            set_or_remove(self.default_mem, Rule::DefaultMem, &mut remove),
        );
        change.max_task = maximum(self.max_task_cpu, self.max_task_mem, &self.max_task_resource);
        change.max_priority = set_or_remove(self.max_priority, Rule::MaxPriority, &mut remove);
        change.max_user = maximum(self.max_user_cpu, self.max_user_mem, &self.max_user_resource);
        change.max_user_tasks = set_or_remove(self.max_user_tasks, Rule::MaxUserTasks, &mut remove);
        change.max_user_jobs = set_or_remove(self.max_user_jobs, Rule::MaxUserJobs, &mut remove);
        change.half_life = set_or_remove(self.half_life, Rule::HalfLife, &mut remove);
        change.remove = remove;
        change
    }
}

/// The flag's value. If that is `none`, its rule is added to those to remove.
fn set_or_remove<T>(flag: Option<OrNone<T>>, rule: Rule, remove: &mut BTreeSet<Rule>) -> Option<T> {
    let value = flag?.0;
    if value.is_none() {
        remove.insert(rule);
    }
    value
}

/// A change to a maximum, in which `none` becomes an open top.
pub fn maximum(
    cpu: Option<OrNone<Cpu>>,
    mem: Option<OrNone<Memory>>,
    counted: &[Pair<ResourceName, OrNone<u32>>],
) -> Bounds {
    Bounds {
        cpu: cpu.map(|cpu| cpu.0.unwrap_or(Cpu::MAX)),
        mem: mem.map(|mem| mem.0.unwrap_or(Memory::MAX)),
        counted: pair::table(counted, |count| count.0.map_or(Bounds::OPEN_COUNT, u64::from)),
    }
}
