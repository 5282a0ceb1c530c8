//! What the records about sizes do to the ledger.

use neap_messages::{
    Attempt, ContainerId, JobId, TaskIndex, UserName,
    event::What,
    resize::{Applied, SizeChange},
};

use super::Fold;

impl Fold<'_> {
    pub(super) fn resize(&mut self, id: JobId, index: Option<TaskIndex>, size: SizeChange, by: Option<UserName>) {
        self.emit(What::ResizeRequested { job: id, index, by, size, withdrawn: false });
        self.update(id, |job| match index {
            Some(index) => {
                let exception = job.exceptions.entry(index).or_default();
                exception.resized = exception.resized.then(&size);
            }
            None => {
                job.resized = job.resized.then(&size);
                job.exceptions.values_mut().for_each(|exception| exception.resized = exception.resized.then(&size));
            }
        });
        for container in self.ledger.jobs[&id].containers(index).collect::<Vec<_>>() {
            self.request(container, &size);
        }
    }

    pub(super) fn withdraw(&mut self, id: JobId, index: Option<TaskIndex>, size: SizeChange, by: Option<UserName>) {
        self.emit(What::ResizeRequested { job: id, index, by, size, withdrawn: true });
        let waiting = self.ledger.awaiting(&self.ledger.jobs[&id], index, &size);
        let waiting = waiting.map(|container| (container.id, container.attempt.index, container.sizes.standstill()));
        for (container, index, standstill) in waiting.collect::<Vec<_>>() {
            self.update(id, |job| job.exceptions.entry(index).or_default().resized = standstill);
            self.request(container, &standstill);
        }
    }

    fn request(&mut self, id: ContainerId, size: &SizeChange) {
        self.amend(id, |container| container.sizes.request(container.sizes.range().with(size)));
    }

    pub(super) fn confirm(&mut self, id: ContainerId, applied: Applied, report: u64) {
        let mut container = self.take(id);
        let (Attempt { job, index, number: attempt }, node) = (container.attempt, || container.node.clone());
        let before = container.sizes.applied();
        if applied.size != before.size {
            let (version, size) = (applied.version, applied.size.clone());
            self.emit(What::TaskResized { job, index, attempt, node: node(), version, size });
        }
        match (before.pause, applied.pause.map(|pause| pause.deadline)) {
            (None, Some(deadline)) => self.emit(What::TaskPaused { job, index, attempt, node: node(), deadline }),
            (Some(_), None) => self.emit(What::TaskUnpaused { job, index, attempt, node: node() }),
            (None, None) | (Some(_), Some(_)) => {}
        }
        container.reported = (self.ledger.nodes[&container.node].session.0, report);
        container.sizes.confirm(applied);
        self.put(container);
    }
}
