//! The histories of finished tasks. There can be millions, so they stay encoded in memory too.

use std::{collections::BTreeMap, sync::Arc};

use neap_messages::{
    Class, Exit, JobId, NodeName, Resources, Start, TaskIndex,
    codec::{self, List},
    resize::SizeChange,
};
use serde::{Deserialize, Serialize};

/// What is remembered of a task's attempts. It is stored as a row.
#[derive(Debug, Serialize, Deserialize)]
pub struct History {
    pub turns: u32,
    pub attempts: u32,
    pub failures: u32,
    pub stays: Vec<(u32, NodeName)>,
    pub last: Option<Outcome>,
    pub short_runs: u32,
}

/// How an attempt ended. It is stored as a row.
#[derive(Debug, Serialize, Deserialize)]
pub struct Outcome {
    pub class: Class,
    pub size: Resources,
    pub start: Option<Start>,
    pub exit: Exit,
    pub range: SizeChange,
}

/// The histories of tasks that succeeded or were cancelled. From level 2 on, it also has each task's history as it was after
/// each earlier attempt. No decision rests on any of these, so only admin keeps them.
pub type Archive = BTreeMap<JobId, HistoryPages>;

/// Histories of one job's tasks, in pages of neighbouring indices. A clone shares the bytes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct HistoryPages(BTreeMap<u32, Arc<List>>);

impl HistoryPages {
    const TASKS_PER_PAGE: u32 = 16;

    /// As [`Self::put`], for a task that may have been put before. The earlier history is dropped.
    pub fn replace(&mut self, index: TaskIndex, history: &History) {
        self.retain(index, |_| false);
        self.put(index, history);
    }

    /// Drops the task's histories for which `keep` is false.
    pub fn retain(&mut self, index: TaskIndex, keep: impl Fn(&History) -> bool) {
        if let Some(page) = self.0.remove(&(index.0 / Self::TASKS_PER_PAGE)) {
            for (other, history) in rows_of(&page) {
                if other != index || keep(&history) {
                    self.put(other, &history);
                }
            }
        }
    }

    pub fn put(&mut self, index: TaskIndex, history: &History) {
        let mut row = Vec::with_capacity(256);
        codec::append_row(&mut row, &(index, history));
        let page = Arc::make_mut(self.0.entry(index.0 / Self::TASKS_PER_PAGE).or_default());
        page.push(|bytes| {
            bytes.reserve_exact(row.len());
            bytes.extend(row);
        });
    }

    /// The history that was put last for this task.
    pub fn get(&self, index: TaskIndex) -> Option<History> {
        let page = self.0.get(&(index.0 / Self::TASKS_PER_PAGE))?;
        rows_of(page).into_iter().rfind(|(found, _)| *found == index).map(|(_, history)| history)
    }

    /// All that were put for this task, oldest first.
    pub fn get_all(&self, index: TaskIndex) -> Vec<History> {
        let rows = self.0.get(&(index.0 / Self::TASKS_PER_PAGE)).map(|page| rows_of(page)).unwrap_or_default();
        rows.into_iter().filter(|(found, _)| *found == index).map(|(_, history)| history).collect()
    }

    /// Every history, in the order in which those of one task were put.
    pub fn all(&self) -> impl Iterator<Item = (TaskIndex, History)> {
        self.0.values().flat_map(|page| rows_of(page))
    }

    pub fn bytes(&self) -> usize {
        self.0.values().map(|page| page.bytes().len()).sum()
    }
}

fn rows_of(page: &List) -> Vec<(TaskIndex, History)> {
    codec::decode(page.bytes()).expect("a page holds only what `put` wrote")
}
