//! What is remembered of a task's attempts, and a compact store for that of finished tasks.

use std::{collections::BTreeMap, time::Duration};

use neap_messages::{Class, Exit, NodeName, Resources, Start, TaskIndex, codec, resize::SizeChange};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

// These are stored as rows without field names: add fields only at the end, with defaults.

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    /// How often the task has been placed, which includes placements that a node declined.
    pub turns: u32,
    /// How many attempts have finished.
    pub attempts: u32,
    /// How many of them ended through the task's own fault.
    pub failures: u32,
    /// Where they ran, which is where their logs are: the first attempt of each recent stay on a node.
    stays: Vec<(u32, NodeName)>,
    pub last: Option<Box<Outcome>>,
    /// The latest attempts in a row that were short.
    pub short_runs: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub class: Class,
    pub size: Resources,
    pub start: Option<Start>,
    pub exit: Exit,
    /// Its range, in a form that can be a row.
    pub range: SizeChange,
}

impl History {
    const STAYS_KEPT: usize = 16;
    const LONG_RUN: Duration = Duration::from_secs(60);

    /// The node of a finished attempt.
    pub fn node_of(&self, attempt: u32) -> Option<&NodeName> {
        let stay = self.stays.iter().rfind(|(first, _)| (*first..=self.attempts).contains(&attempt));
        stay.map(|(_, node)| node)
    }

    pub(crate) fn record(&mut self, node: &NodeName, outcome: Outcome) {
        let moved = self.node_of(self.attempts) != Some(node);
        self.attempts += 1;
        if moved {
            self.stays.push((self.attempts, node.clone()));
            self.stays.drain(..self.stays.len().saturating_sub(Self::STAYS_KEPT));
        }
        self.failures += u32::from(!outcome.exit.succeeded() && !outcome.exit.reason.is_interruption());
        let was_long = outcome.start.is_some_and(|start| outcome.exit.time.since(start.time) >= Self::LONG_RUN);
        self.short_runs = if was_long { 0 } else { self.short_runs.saturating_add(1) };
        self.last = Some(outcome.into());
    }
}

/// Finished tasks, kept encoded in shelves of neighbouring indices. That takes a third of the memory of the structs,
/// and a snapshot only has to copy the bytes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Archive(BTreeMap<u32, ByteBuf>);

impl Archive {
    const SHELF: u32 = 16;

    pub fn put(&mut self, index: TaskIndex, history: &History) {
        let shelf = self.0.entry(index.0 / Self::SHELF).or_default();
        codec::append_row(shelf, &(index, history));
        shelf.shrink_to_fit();
    }

    pub fn get(&self, index: TaskIndex) -> Option<History> {
        let rows = codec::decode_all::<(TaskIndex, History)>(self.0.get(&(index.0 / Self::SHELF))?);
        let rows = rows.map(|row| row.expect("the archive holds only what `put` wrote"));
        rows.filter(|(found, _)| *found == index).last().map(|(_, history)| history)
    }
}
