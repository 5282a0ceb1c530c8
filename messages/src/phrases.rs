//! The words for jobs and tasks that the command line and the dashboard share. They are for people, and may change.

use std::fmt;

use crate::{
    Counts, Exit, JobId, Memory, Reason, Signal, State,
    incidents::Restart,
    resize::Holdup,
    shorten,
    view::{AttemptView, JobView, TaskView},
};

/// "3 running, 7 succeeded".
impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let present = State::ALL.into_iter().filter(|state| self.of(*state) > 0);
        let parts: Vec<String> = present.map(|state| format!("{} {state}", self.of(state))).collect();
        if parts.is_empty() { f.write_str("no tasks") } else { f.write_str(&parts.join(", ")) }
    }
}

impl JobView {
    /// Its state, and whether it is suspended.
    pub fn state_in_words(&self) -> String {
        if self.suspended == 0 {
            self.state.to_string()
        } else if self.suspended == self.counts.pending + self.counts.running {
            "suspended".into()
        } else {
            format!("{}, {} suspended", self.state, self.suspended)
        }
    }
}

impl TaskView {
    /// How much of a task's `NEAP_LINE` is shown.
    pub const LINE_BYTES_SHOWN: usize = 60;

    /// Its state, and whether it stands still or is about to be preempted.
    pub fn state_in_words(&self) -> String {
        let pause = match &self.holdup {
            Some(Holdup::Room { pause, .. } | Holdup::Queue { pause, .. } | Holdup::Promise { pause, .. }) => *pause,
            Some(_) | None => None,
        };
        if let Some(time) = self.preempt_at {
            format!("{} until {:.0}", self.state, time.0)
        } else if self.suspended {
            format!("{}, suspended", self.state)
        } else if let Some(pull) = &self.pull {
            format!("{}, pulling its image: {}", self.state, progress(pull.done, pull.total))
        } else if pause.is_some() {
            format!("{}, paused", self.state)
        } else {
            self.state.to_string()
        }
    }

    /// A word or two on how its latest finished attempt ended, such as "exited 3" or "SIGSEGV".
    pub fn last_end(&self) -> Option<String> {
        Some(self.reason?.in_words(self.exit_code, self.signal))
    }

    /// A sentence on the same.
    pub fn ending(&self, job: JobId) -> String {
        let line = match &self.line {
            Some(line) => format!(" ({:?})", shorten(line, Self::LINE_BYTES_SHOWN)),
            None => String::new(),
        };
        let what = match self.reason {
            None => "was never started".into(),
            Some(Reason::Oom) => match self.range.max_mem {
                None => format!("ran out of memory (oom) at its limit of {}: give it more with --mem", self.size.mem),
                Some(_) if self.note.is_some() => "ran out of memory (oom)".into(),
                Some(top) => format!("ran out of memory (oom) at {top}, the top of its range: raise that with --mem"),
            },
            Some(Reason::Evicted) if self.note.is_none() => {
                "was evicted, because its machine ran short of memory".into()
            }
            Some(reason) => long_end(reason, self.exit_code, self.signal),
        };
        format!("task {job}/{}{line} {what}{}", self.index, after_colon(self.note.as_deref()))
    }
}

impl AttemptView {
    /// As [`TaskView::last_end`].
    pub fn end_in_words(&self) -> String {
        self.reason.in_words(self.exit_code, self.signal)
    }
}

impl Restart {
    /// A sentence on how the attempt ended.
    pub fn ending(&self, job: JobId) -> String {
        let Self { index, attempt, node, note, .. } = self;
        let what = long_end(self.reason, self.exit_code, self.signal);
        format!("attempt {attempt} of task {job}/{index} on {node} {what}{}", after_colon(note.as_deref()))
    }
}

impl Exit {
    /// The end of a sentence about its task, such as "exited with code 3".
    pub fn in_words(&self) -> String {
        long_end(self.reason, self.code, self.signal)
    }
}

impl Reason {
    /// A word or two on how an attempt ended.
    pub fn in_words(self, exit_code: Option<i32>, signal: Option<i32>) -> String {
        match (self, exit_code, signal) {
            (Self::Exited, Some(code), _) => format!("exited {code}"),
            (Self::Signalled, _, Some(signal)) => Signal::describe(signal),
            _ => self.to_string(),
        }
    }
}

fn long_end(reason: Reason, exit_code: Option<i32>, signal: Option<i32>) -> String {
    match reason {
        Reason::Exited => exit_code.map_or("exited".into(), |code| format!("exited with code {code}")),
        Reason::Signalled => format!("was killed by {}", signal.map_or("a signal".into(), Signal::describe)),
        Reason::Oom => "ran out of memory (oom)".into(),
        Reason::Evicted => "was evicted".into(),
        Reason::Preempted => "was preempted".into(),
        Reason::TimeLimit => "was stopped at its time limit".into(),
        Reason::LaunchFailed => "could not be started".into(),
        Reason::NodeLost => "was lost with its node".into(),
        Reason::Cancelled => "was cancelled".into(),
        Reason::Requeued => "was requeued".into(),
        Reason::GangStopped => "was stopped with its gang".into(),
        Reason::Unknown => "ended for a reason that this release of neap does not know".into(),
    }
}

fn after_colon(note: Option<&str>) -> String {
    note.map_or(String::new(), |note| format!(": {note}"))
}

/// How far a pull has got. Its total is 0 until the node has read the manifest.
pub(crate) fn progress(done: Memory, total: Memory) -> String {
    if total == Memory(0) { "nothing so far".into() } else { format!("{done} of {total}") }
}
