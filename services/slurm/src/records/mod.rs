//! neap's jobs and tasks as Slurm's job records: one for a job, or one for each task of an array.

mod query;
mod state;

use std::{path::Path, rc::Rc};

use neap_messages::{
    Indices, Memory, Millis, NodeName, Reason, TaskIndex, Timestamp, UserName,
    view::{JobView, TaskView},
};

pub use self::{
    query::Query,
    state::{JobState, States},
};
use crate::{
    request::Request,
    syntax::{
        array,
        file_pattern::{self, Values},
        hostlist, time,
    },
};

/// `squeue` and `scontrol` show a job for this long after its end, which is Slurm's `MinJobAge`.
pub const MIN_JOB_AGE: Millis = Millis::secs(300);

/// What the records of one job share.
pub struct Job {
    pub view: JobView,
    pub request: Request,
    pub cancelled_by: Option<UserName>,
}

/// The part of a job that a record stands for.
pub enum Part {
    Whole,
    Task(TaskIndex),
    /// Tasks of an array that have never started.
    Rest(Indices),
}

pub struct Record {
    pub job: Rc<Job>,
    pub part: Part,
    pub state: JobState,
    /// The task that stands for it. `None` for an array's rest, and if the query needed no details.
    pub task: Option<TaskView>,
    pub nodes: Vec<NodeName>,
}

impl Record {
    /// `29`, `29_1` or `29_[2-5%1]`.
    pub fn id(&self) -> String {
        let id = self.job.view.id;
        match (&self.part, self.array_indices()) {
            (Part::Task(_), Some(index)) => format!("{id}_{index}"),
            (_, Some(indices)) => format!("{id}_[{indices}]"),
            (_, None) => id.to_string(),
        }
    }

    pub fn array_index(&self) -> Option<TaskIndex> {
        if let Part::Task(index) = self.part { Some(index) } else { None }
    }

    /// `None` if the job is no array.
    pub fn array_indices(&self) -> Option<String> {
        match (&self.part, self.job.view.max_parallel) {
            (Part::Whole, _) => None,
            (Part::Task(index), _) => Some(index.to_string()),
            (Part::Rest(indices), None) => Some(array::show(indices)),
            (Part::Rest(indices), Some(limit)) => Some(format!("{}%{limit}", array::show(indices))),
        }
    }

    /// neap's tasks that it stands for. `None` means all the job's.
    pub fn tasks(&self) -> Option<Indices> {
        match &self.part {
            Part::Whole => None,
            Part::Task(index) => Some(Indices::single(*index)),
            Part::Rest(indices) => Some(indices.clone()),
        }
    }

    pub fn plain_id(&self) -> u64 {
        self.request().plain_id(self.job.view.id, self.array_index())
    }

    pub fn request(&self) -> &Request {
        &self.job.request
    }

    /// Every job counts against its queue, as it would against an account.
    pub fn account(&self) -> String {
        self.request().account.clone().unwrap_or_else(|| self.job.view.queue.to_string())
    }

    pub fn node_list(&self) -> String {
        hostlist::compress(&self.nodes.iter().map(NodeName::as_str).collect::<Vec<_>>())
    }

    /// `None` while it is pending, also if an earlier attempt has run.
    pub fn started(&self) -> Option<Timestamp> {
        if self.state == JobState::Pending { None } else { self.task.as_ref()?.started }
    }

    pub fn ended(&self) -> Option<Timestamp> {
        if self.state.is_final() {
            self.task.as_ref().and_then(|task| task.ended).or(self.job.view.ended)
        } else {
            None
        }
    }

    pub fn elapsed_seconds(&self) -> u64 {
        self.started().map_or(0, |started| self.ended().unwrap_or_else(time::now).since(started).as_secs())
    }

    pub fn limit_seconds(&self) -> Option<u64> {
        self.job.view.time_limit.map(|limit| limit.duration().as_secs())
    }

    /// When it has ended, or when its time limit will end it.
    pub fn expected_end(&self) -> Option<Timestamp> {
        self.ended().or_else(|| self.started()?.checked_add(self.job.view.time_limit?.duration()))
    }

    pub fn memory_per_node(&self) -> Memory {
        let request = self.request();
        request.memory.map(|memory| memory.per_node(&request.layout)).unwrap_or_default()
    }

    /// The exit code, and the signal that ended it. Each is 0 if there is none.
    pub fn exit(&self) -> (i32, i32) {
        /// What Slurm reports as the signal of a job that ran out of memory.
        const OUT_OF_MEMORY: i32 = 125;
        if !self.state.is_final() {
            return (0, 0);
        }
        if self.state == JobState::OutOfMemory {
            return (0, OUT_OF_MEMORY);
        }
        match &self.task {
            Some(task) if task.exit_code.is_some() || task.signal.is_some() => {
                (task.exit_code.unwrap_or(0), task.signal.unwrap_or(0))
            }
            // Some tools go by the exit code alone.
            _ if self.state == JobState::Failed => (1, 0),
            _ => (0, 0),
        }
    }

    /// The same as `CODE:SIGNAL`.
    pub fn exit_text(&self) -> String {
        let (code, signal) = self.exit();
        format!("{code}:{signal}")
    }

    /// One of Slurm's own words for why it waits, or has failed.
    pub fn reason(&self) -> &'static str {
        let is_held = self.task.as_ref().is_some_and(|task| task.suspended);
        match (self.state, self.task.as_ref().and_then(|task| task.reason)) {
            (JobState::Pending, _) if is_held => "JobHeldUser",
            (JobState::Pending, _) => state::pending_reason(self.job.view.waiting.as_ref()),
            (JobState::Failed, Some(Reason::LaunchFailed | Reason::Signalled)) => "JobLaunchFailure",
            (JobState::Failed, _) => "NonZeroExitCode",
            (JobState::Timeout, _) => "TimeLimit",
            (JobState::OutOfMemory, _) => "OutOfMemory",
            (JobState::NodeFail, _) => "NodeDown",
            _ => "None",
        }
    }

    /// What it was to wait for. `None` once it does not wait for that.
    pub fn unmet_dependency(&self) -> Option<String> {
        let dependency = self.request().dependency.as_ref()?;
        if self.reason() != "Dependency" {
            return None;
        }
        Some(dependency.split(',').map(|entry| format!("{entry}(unfulfilled)")).collect::<Vec<_>>().join(","))
    }

    /// The path of its script's standard output, or with `is_error` of its standard error.
    pub fn output_path(&self, is_error: bool) -> String {
        let request = self.request();
        if !request.is_stored() || !request.is_batch {
            return String::new();
        }
        let values = Values {
            job: self.job.view.id,
            array_index: self.array_index(),
            plain_id: self.plain_id(),
            name: &request.name,
            user: &request.user,
            node: self.nodes.first().map_or("%N", NodeName::as_str),
            ..Values::default()
        };
        let own_pattern = if is_error { request.error.as_deref() } else { None };
        let name = file_pattern::expand(own_pattern.unwrap_or(request.output_pattern()), &values);
        Path::new(&request.folder).join(name).display().to_string()
    }
}
