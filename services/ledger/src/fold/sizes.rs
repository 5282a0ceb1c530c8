//! What the records about sizes do to the ledger.

use neap_messages::{
    Attempt, ContainerId, JobId, TaskIndex, UserName,
    event::What,
    resize::{Applied, SizeChange},
};

use super::Fold;
use crate::Container;

impl Fold<'_> {
    pub(super) fn resize(&mut self, id: JobId, index: Option<TaskIndex>, size: SizeChange, by: Option<UserName>) {
        self.emit(What::ResizeRequested { job: id, index, by, size, withdrawn: false });
        self.update(id, |job| match index {
            Some(index) => job.progress.exceptions.entry(index).or_default().resized.add(&size),
            None => {
                for resizes in job.all_resizes() {
                    resizes.add(&size);
                }
            }
        });
        for container in self.ledger.jobs[&id].containers(index).collect::<Vec<_>>() {
            self.request(container, &size);
        }
    }

    pub(super) fn withdraw(&mut self, id: JobId, index: Option<TaskIndex>, size: SizeChange, by: Option<UserName>) {
        self.emit(What::ResizeRequested { job: id, index, by, size, withdrawn: true });
        let containers: Vec<ContainerId> = self.ledger.jobs[&id].containers(index).collect();
        if index.is_none() {
            self.update(id, |job| {
                for resizes in job.all_resizes() {
                    resizes.take_back(&size);
                }
            });
        }
        for container in containers {
            let Container { sizes, attempt, .. } = &self.ledger.containers[&container];
            let index = attempt.index;
            // A container that still waits for the size is asked to stay as it is instead.
            let standstill = if sizes.awaits(&size) { Some(sizes.standstill(&size)) } else { None };
            let range = sizes.range().with(&standstill.unwrap_or_default()).as_change();
            self.update(id, |job| job.progress.exceptions.entry(index).or_default().resized.add(&range));
            if let Some(standstill) = standstill {
                self.request(container, &standstill);
            }
        }
    }

    pub(super) fn request(&mut self, id: ContainerId, size: &SizeChange) {
        let Container { sizes, attempt, .. } = &self.ledger.containers[&id];
        let queue = &self.ledger.jobs[&attempt.job].spec.queue;
        let range = self.ledger.close_tops(queue, sizes.range().with(size), sizes.charge());
        self.amend(id, |container| container.sizes_mut().request(range));
    }

    pub(super) fn confirm(&mut self, id: ContainerId, applied: Applied, report: u64) {
        let mut container = self.take(id);
        let Attempt { job, index, number: attempt } = container.attempt;
        let node = || container.node.clone();
        let before = container.sizes.applied();
        if applied.size != before.size || applied.class != before.class {
            let Applied { version, size, class, .. } = applied.clone();
            self.emit(What::TaskResized { job, index, attempt, node: node(), version, size, class });
        }
        match (before.pause, applied.pause.map(|pause| pause.deadline)) {
            (None, Some(deadline)) => self.emit(What::TaskPaused { job, index, attempt, node: node(), deadline }),
            (Some(_), None) => self.emit(What::TaskUnpaused { job, index, attempt, node: node() }),
            (None, None) | (Some(_), Some(_)) => {}
        }
        if applied.size.mem < before.size.mem {
            // A container that is trimmed has passed its peak.
            container.outlook.expected = None;
        }
        container.reported = (self.ledger.nodes[&container.node].session.0, report);
        container.sizes_mut().confirm(applied);
        let is_above_range = container.sizes.is_above_range();
        self.put(container);
        if is_above_range {
            // A request that changes nothing has the range enforced again.
            self.request(id, &SizeChange::default());
        }
    }
}
