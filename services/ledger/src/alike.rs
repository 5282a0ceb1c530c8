//! Which waiting jobs are alike: where a task of one does not fit, no task of the others does.

use std::{collections::BTreeMap, time::Duration};

use neap_messages::{
    KindName, Label, MasterKind, Memory, NodeName, TaskIndex,
    resize::SizeRange,
    upgrade::{Capabilities, NodeChoice},
};
use neap_policy::sizes::promises::promised_top;

use crate::{Job, Ledger, Task, gang::reservations::longest_run};

/// All that [`Ledger::task_need`] reads of a job, apart from its owner, its queue and its priority.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Likeness {
    range: SizeRange,
    node: Option<NodeName>,
    node_labels: BTreeMap<Label, Label>,
    choice: Option<Box<NodeChoice>>,
    requires: Capabilities,
    /// A kind about which nothing has been learnt makes no difference. Many tools give each job a name of its own.
    known_kind: Option<KindName>,
    memory_is_a_guess: bool,
    promised_top: Option<Memory>,
    is_lasting: bool,
    longest_run: Option<Duration>,
}

impl Ledger {
    /// `None` for a job whose tasks may differ from each other, or from those of a job that was submitted just like it.
    pub fn likeness(&self, job: &Job) -> Option<Likeness> {
        let has_reservation = self.reserved_nodes(Some(job.id)).next().is_some();
        let is_plain = !job.is_gang() && job.spec.master == MasterKind::Builtin && job.asks.len() == 1;
        if !is_plain || has_reservation || is_marked_by_its_past(job) {
            return None;
        }
        let ask = &job.asks.first()?.1.ask;
        let any_task = TaskIndex(0);
        let range = job.range(ask, any_task);
        let is_kind_known = self.kinds.of(job, any_task).is_some();
        Some(Likeness {
            node: ask.node.clone(),
            node_labels: ask.node_labels.clone(),
            choice: job.options.nodes.clone(),
            requires: job.options.requires.clone(),
            known_kind: if is_kind_known { job.options.kind.clone() } else { None },
            memory_is_a_guess: job.memory_is_a_guess(ask, any_task),
            promised_top: promised_top(job.spec.recovery, &job.options, &range),
            is_lasting: job.is_lasting(any_task),
            longest_run: longest_run(&ask.launch),
            range,
        })
    }
}

/// Whether earlier attempts or resizes may bear on what the job waits for. Only a job with one task that has been placed is
/// looked at closely, since a failed node can leave thousands of those waiting again.
fn is_marked_by_its_past(job: &Job) -> bool {
    let progress = &job.progress;
    let has_outgrown = |task: &Task| task.history.last.as_ref().is_some_and(|last| last.exit.needs.is_some());
    progress.tasks.len() > 1
        || progress.tasks.values().any(has_outgrown)
        || !progress.exceptions.is_empty()
        || !progress.promotable.is_empty()
        || job.asks.keys().any(|ask| job.launch_failures(*ask).is_some())
}
