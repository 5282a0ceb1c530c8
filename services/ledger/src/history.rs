//! What is remembered of a task's attempts.

use std::time::Duration;

use neap_messages::{Class, Exit, NodeName, Resources, Start, resize::SizeChange};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct History {
    /// How often the task has been placed, which includes placements that a node declined.
    pub turns: u32,
    /// How many attempts have finished.
    pub attempts: u32,
    /// How many attempts ended through the task's own fault.
    pub failures: u32,
    /// Where the attempts ran, which is where their logs are. There is an entry for each recent move to another node,
    /// with the number of the first attempt there.
    pub(crate) stays: Vec<(u32, NodeName)>,
    pub last: Option<Box<Outcome>>,
    /// How many of the latest attempts in a row each lasted less than a minute.
    pub short_runs: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Outcome {
    pub class: Class,
    pub size: Resources,
    pub start: Option<Start>,
    pub exit: Exit,
    /// The task's range of sizes at that time.
    pub range: SizeChange,
}

impl History {
    const STAYS_KEPT: usize = 16;
    /// This is no tuning number. It is what `short_runs` means in a master's brief, and replay depends on it.
    const LONG_RUN: Duration = Duration::from_secs(60);

    /// The node of a finished attempt.
    pub fn node_of(&self, attempt: u32) -> Option<&NodeName> {
        let stay = self.stays.iter().rfind(|(first, _)| (*first..=self.attempts).contains(&attempt));
        stay.map(|(_, node)| node)
    }

    pub(crate) fn record(&mut self, node: &NodeName, outcome: Outcome, interrupted: bool) {
        let moved = self.node_of(self.attempts) != Some(node);
        self.attempts += 1;
        if moved {
            self.stays.push((self.attempts, node.clone()));
            self.stays.drain(..self.stays.len().saturating_sub(Self::STAYS_KEPT));
        }
        if !outcome.exit.succeeded() && !interrupted {
            self.failures += 1;
        }
        let was_long = outcome.start.is_some_and(|start| outcome.exit.time.since(start.time) >= Self::LONG_RUN);
        self.short_runs = if was_long { 0 } else { self.short_runs.saturating_add(1) };
        self.last = Some(outcome.into());
    }
}
