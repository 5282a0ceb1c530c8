//! What suspending, requeueing and changing a job do to the ledger.

use neap_messages::{
    Indices, JobId, NodeName, Reason, UserName,
    control::{Control, JobChange},
    event::What,
    resize::SizeChange,
};

use super::Fold;

impl Fold<'_> {
    pub(super) fn control(&mut self, job: JobId, control: Control, by: UserName) {
        match control {
            Control::Suspend { tasks } => {
                let tasks = self.set_suspended(job, tasks.as_ref(), true);
                self.emit(What::SuspendRequested { job, by, tasks });
            }
            Control::Continue { tasks } => {
                let tasks = self.set_suspended(job, tasks.as_ref(), false);
                self.emit(What::ContinueRequested { job, by, tasks });
            }
            Control::Requeue { tasks } => self.requeue(job, tasks.as_ref(), by),
            Control::Update { change } => {
                self.change(job, &change);
                self.emit(What::JobUpdated { job, by, change });
            }
            _ => unreachable!("the scheduler writes only the controls that this version knows"),
        }
    }

    /// Returns how many of the tasks are unfinished.
    fn set_suspended(&mut self, id: JobId, tasks: Option<&Indices>, is_suspended: bool) -> u64 {
        self.update(id, |job| job.set_suspended(tasks, is_suspended));
        let job = &self.ledger.jobs[&id];
        let unfinished = job.unfinished_among(tasks.unwrap_or(job.indices())).len();
        for container in job.containers_among(tasks).collect::<Vec<_>>() {
            // The container itself is as it was, but its node is sent it again.
            self.amend(container, |_| ());
        }
        unfinished
    }

    fn requeue(&mut self, id: JobId, tasks: Option<&Indices>, by: UserName) {
        let containers = self.ledger.jobs[&id].containers_among(tasks);
        let staying: Vec<_> = containers.filter(|container| self.ledger.containers[container].stop.is_none()).collect();
        for container in &staying {
            self.order_stop(*container, Reason::Requeued, format!("{by} asked for that"));
        }
        self.emit(What::RequeueRequested { job: id, by, tasks: staying.len() as u64 });
    }

    fn change(&mut self, id: JobId, change: &JobChange) {
        if change.queue.is_some() {
            // Room may have been reserved for the sake of the old queue's minimum.
            let reserved: Vec<NodeName> = self.ledger.reserved_nodes(Some(id)).map(|node| node.name.clone()).collect();
            for node in reserved {
                self.unreserve(&node);
            }
        }
        // The sums and indexes go by queue and priority, so the job leaves them while it changes.
        let ids: Vec<_> = self.ledger.jobs[&id].containers(None).collect();
        let containers: Vec<_> = ids.into_iter().map(|container| self.take(container)).collect();
        self.ledger.index.accounts.remove_job(&self.ledger.jobs[&id]);
        self.update(id, |job| job.change(change));
        self.ledger.index.accounts.add_job(&self.ledger.jobs[&id]);
        for mut container in containers {
            container.generation = self.node(&container.node).next_generation();
            let container_id = container.id;
            self.put(container);
            if change.queue.is_some() {
                // A request that changes nothing closes an open top at the new queue's largest task.
                self.request(container_id, &SizeChange::default());
            }
        }
    }
}
