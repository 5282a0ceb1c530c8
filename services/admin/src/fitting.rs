//! Keeping replies within NATS's limit on a message. The views bound a page by its count, but labels, notes and lines can
//! make each item kilobytes long.

use std::io::{self, Write};

use neap_messages::{
    admin::{EventPage, JobPage, NodePage, QueuePage, TaskPage},
    capacity::Impact,
    limits,
    logs::Output,
    planner::AskPage,
    upgrade::UpgradeReport,
    view::ClusterView,
};
use serde::Serialize;

/// JSON writes a control character as six, like `\u0000`.
pub const JSON_EXPANSION: usize = 6;

/// A reply that can be ended early.
pub trait Fit {
    /// The reply without the items that would make it too large, in MessagePack or in JSON. Where it is a page, the next one
    /// begins with them.
    #[must_use]
    fn fitted(self) -> Self;
}

macro_rules! fit_page {
    ($($page:ty: $items:ident by $key:ident,)*) => {$(
        impl Fit for $page {
            fn fitted(mut self) -> Self {
                if let Some(first_cut) = cut(&mut self.$items) {
                    self.next = first_cut.$key.into();
                }
                self
            }
        }
    )*};
}

fit_page! {
    JobPage: jobs by id,
    TaskPage: tasks by index,
    NodePage: nodes by name,
    QueuePage: queues by name,
    EventPage: events by seq,
    UpgradeReport: nodes by name,
}

impl Fit for AskPage {
    fn fitted(mut self) -> Self {
        // A page begins with a job's first task, so it ends between jobs. The tasks that are shown of one job always fit.
        if let Some(first_cut) = cut(&mut self.tasks) {
            self.tasks.retain(|task| task.job != first_cut.job);
            self.next = Some(first_cut.job);
        }
        self
    }
}

impl Fit for ClusterView {
    fn fitted(mut self) -> Self {
        cut(&mut self.busiest);
        self
    }
}

impl Fit for Impact {
    fn fitted(mut self) -> Self {
        cut(&mut self.victims);
        self
    }
}

/// Only JSON can make a task's output too large for a reply.
pub fn fit_output_for_json(output: &mut Output) {
    const SAFE_BYTES: usize = limits::MESSAGE_BYTES / JSON_EXPANSION / 2;
    if json_bytes(output) <= limits::MESSAGE_BYTES {
        return;
    }
    for chunk in [&mut output.stdout, &mut output.stderr] {
        chunk.bytes.truncate(SAFE_BYTES);
        chunk.next = chunk.offset + chunk.bytes.len() as u64;
    }
}

/// Drops the items past [`limits::MESSAGE_BYTES`], but never the first. Returns the first that was dropped.
fn cut<T: Serialize>(items: &mut Vec<T>) -> Option<T> {
    let mut bytes = 0;
    for position in 0..items.len() {
        bytes += json_bytes(&items[position]);
        if bytes > limits::MESSAGE_BYTES && position > 0 {
            return items.drain(position..).next();
        }
    }
    None
}

/// JSON is the longer of the two formats.
fn json_bytes(value: &impl Serialize) -> usize {
    let mut counter = ByteCounter(0);
    serde_json::to_writer(&mut counter, value).expect("messages have only text as keys");
    counter.0
}

struct ByteCounter(usize);

impl Write for ByteCounter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 += bytes.len();
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
