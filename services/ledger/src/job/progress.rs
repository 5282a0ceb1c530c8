//! What has happened to a job since it was submitted. For a job that has only waited, this is empty and takes no memory.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::{Deref, DerefMut},
    sync::LazyLock,
};

use neap_journal::history::HistoryPages;
use neap_messages::{
    AskId, ContainerId, Indices, Memory, Millis, Resources, State, TaskIndex, master::Tenure, resize::SizeChange,
};

use super::Incidents;
use crate::{GangState, History};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Progress {
    /// Which instance of the job's own master has it.
    pub own_tenure: Option<Tenure>,
    /// Set once it is settled how the job ends, whatever becomes of its tasks.
    pub forced_end: Option<ForcedEnd>,
    /// Unfinished tasks that have been placed at least once.
    pub tasks: BTreeMap<TaskIndex, Task>,
    /// Tasks whose attempt did not succeed, and that wait for the master to say whether they run again.
    pub undecided: Indices,
    /// Tasks that rest before their next attempt, and for how long.
    pub resting: BTreeMap<TaskIndex, Millis>,
    /// The job's opportunistic containers that would take a promotion, since their class is `any`.
    pub promotable: BTreeSet<ContainerId>,
    /// Tasks that have been started, or have failed to start, at least once.
    pub attempted: Indices,
    /// How the whole job has been resized. It is kept apart from the asks, since one of those may still be on its way.
    pub resized: Resizes,
    /// Unfinished tasks whose size is not that of their ask.
    pub exceptions: BTreeMap<TaskIndex, Exception>,
    /// The most that any finished attempt used.
    pub peak: Option<Resources>,
    /// The CPU time of all its attempts so far. It is not counted at level 1.
    pub cpu_time: Millis,
    /// Whether any task was stopped before its end. It might have come to use more than `peak`.
    pub cut_short: bool,
    /// Most jobs have none.
    pub incidents: Option<Box<Incidents>>,
    /// Only a gang that has been placed has one.
    pub gang: Option<Box<GangState>>,
    pub(crate) running: Indices,
    pub(crate) succeeded: Indices,
    pub(crate) failed: Indices,
    pub(crate) cancelled: Indices,
    /// The histories of failed tasks. That of a task which `neap retry` has brought back stays here until it is placed.
    pub(crate) failures: HistoryPages,
}

/// A [`Progress`] that is allocated when it is first borrowed mutably.
#[derive(Clone, Debug, Default)]
pub struct LazyProgress(Option<Box<Progress>>);

static NO_PROGRESS: LazyLock<Progress> = LazyLock::new(Progress::default);

impl Deref for LazyProgress {
    type Target = Progress;

    fn deref(&self) -> &Progress {
        self.0.as_deref().unwrap_or_else(|| &NO_PROGRESS)
    }
}

impl DerefMut for LazyProgress {
    fn deref_mut(&mut self) -> &mut Progress {
        self.0.get_or_insert_default()
    }
}

impl PartialEq for LazyProgress {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl From<Progress> for LazyProgress {
    fn from(progress: Progress) -> Self {
        if progress == *NO_PROGRESS { Self(None) } else { Self(Some(Box::new(progress))) }
    }
}

/// The end of a job that its tasks do not decide: its master, a cancel or a failed dependency has.
#[derive(Clone, Debug, PartialEq)]
pub struct ForcedEnd {
    pub state: State,
    pub note: Option<String>,
}

/// How one task's size differs from that of its ask.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Exception {
    pub resized: Resizes,
    /// What an earlier attempt turned out to need. An elastic task starts with that.
    pub needs: Memory,
}

/// The sum of all resize requests so far. The sum before the last one is kept, so that the last can be taken back.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Resizes {
    pub sum: SizeChange,
    pub(crate) before: SizeChange,
}

impl Resizes {
    pub(crate) fn add(&mut self, change: &SizeChange) {
        self.before = self.sum;
        self.sum = self.sum.then(change);
    }

    pub(crate) fn take_back(&mut self, change: &SizeChange) {
        if self.before.then(change) == self.sum {
            self.sum = self.before;
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    pub ask: AskId,
    pub stage: Stage,
    pub history: History,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Waiting,
    Placed(ContainerId),
    /// Its attempt did not succeed, and its master has yet to say whether it runs again.
    Undecided,
    Resting,
}
