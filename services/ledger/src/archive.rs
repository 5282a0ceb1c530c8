//! The histories of finished tasks, kept encoded.

use std::{collections::BTreeMap, sync::Arc};

use neap_messages::{
    JobId, TaskIndex,
    codec::{self, List},
};
use serde::{Deserialize, Serialize};

use crate::History;

/// Those of tasks that succeeded or were cancelled. No decision rests on them, so only admin keeps one.
pub type Archive = BTreeMap<JobId, Shelves>;

/// Each shelf has neighbouring indices. A copy shares the bytes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Shelves(BTreeMap<u32, Arc<List>>);

impl Shelves {
    const WIDTH: u32 = 16;

    pub fn put(&mut self, index: TaskIndex, history: &History) {
        let mut row = Vec::with_capacity(256);
        codec::append_row(&mut row, &(index, history));
        Arc::make_mut(self.0.entry(index.0 / Self::WIDTH).or_default()).push(|shelf| {
            shelf.reserve_exact(row.len());
            shelf.extend(row);
        });
    }

    pub fn get(&self, index: TaskIndex) -> Option<History> {
        let rows = codec::decode::<Vec<(TaskIndex, History)>>(self.0.get(&(index.0 / Self::WIDTH))?.bytes());
        let mut rows = rows.expect("a shelf holds only what `put` wrote").into_iter();
        rows.rfind(|(found, _)| *found == index).map(|(_, history)| history)
    }

    pub fn bytes(&self) -> usize {
        self.0.values().map(|shelf| shelf.bytes().len()).sum()
    }
}
