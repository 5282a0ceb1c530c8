//! What is remembered of a task's attempts.

use std::time::Duration;

use neap_messages::{Class, Exit, NodeName, Resources, Start, resize::SizeChange};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct History {
    /// How often the task has been placed, which includes placements that a node declined.
    pub turns: u32,
    /// How many attempts have finished.
    pub attempts: u32,
    /// How many of them ended through the task's own fault.
    pub failures: u32,
    /// Where they ran, which is where their logs are: the first attempt of each recent stay on a node.
    pub(crate) stays: Vec<(u32, NodeName)>,
    pub last: Option<Box<Outcome>>,
    /// The latest attempts in a row that were short.
    pub short_runs: u32,
}

#[derive(Clone, Debug, PartialEq)]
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

    pub(crate) fn record(&mut self, node: &NodeName, outcome: Outcome, interrupted: bool) {
        let moved = self.node_of(self.attempts) != Some(node);
        self.attempts += 1;
        if moved {
            self.stays.push((self.attempts, node.clone()));
            self.stays.drain(..self.stays.len().saturating_sub(Self::STAYS_KEPT));
        }
        self.failures += u32::from(!outcome.exit.succeeded() && !interrupted);
        let was_long = outcome.start.is_some_and(|start| outcome.exit.time.since(start.time) >= Self::LONG_RUN);
        self.short_runs = if was_long { 0 } else { self.short_runs.saturating_add(1) };
        self.last = Some(outcome.into());
    }
}
