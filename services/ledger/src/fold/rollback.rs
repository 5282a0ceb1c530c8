//! Leaders' terms, and taking back what is lost when the store is restored from a backup.

use neap_messages::{
    Ask, Attempt, ContainerId, Exit, Indices, JobId, JobSpec, Launch, NodeName, OnNodeLost, PeerName, Reason, Token,
    event::What, journal::Mark, node::Origin, upgrade::JobOptions,
};

use super::Fold;
use crate::{Container, Job, Sizes, rollback::LEADER_TERMS_KEPT};

/// Ids that the lost batches gave out are not known, so the next ones begin this much further on.
const JOBS_SKIPPED: u64 = 1_000_000;
const CONTAINERS_SKIPPED: u64 = 1 << 32;

impl Fold<'_> {
    pub(super) fn take_over(&mut self, leader: PeerName, first: Mark) {
        let terms = &mut self.ledger.leader_terms;
        terms.push_back(first);
        terms.drain(..terms.len().saturating_sub(LEADER_TERMS_KEPT));
        self.ledger.leader = Some(first.leader);
        self.emit(What::LeaderElected { leader });
    }

    pub(super) fn roll_back(&mut self, node: NodeName, leader: Token) {
        self.ledger.rolled_back_leaders.insert(leader);
        self.ledger.last_job = JobId((self.ledger.last_job.0 / JOBS_SKIPPED + 1) * JOBS_SKIPPED);
        self.skip_containers();
        self.emit(What::StoreRolledBack { node });
    }

    /// Skips container ids. The lost batches may have skipped some too, so the amount depends on the time.
    pub(super) fn skip_containers(&mut self) {
        let scatter = self.changes.time.0.as_microsecond().unsigned_abs() % 256;
        self.ledger.last_container.0 += CONTAINERS_SKIPPED * (1 + scatter);
    }

    pub(super) fn adopt_container(&mut self, id: ContainerId, node: NodeName, origin: Origin) {
        let Attempt { job, index, number } = origin.attempt;
        let sizes = Sizes::granted_as(&origin.grant).into();
        if self.ledger.containers.get(&id).is_some() {
            return self.amend(id, |container| container.sizes = sizes);
        }
        self.prepare_for_adoption(job, &origin);
        if let Some(lost) = self.ledger.meters.lost.remove(&id) {
            self.ledger.meters.running.entry(id).or_default().counted = lost.counted;
        }
        if let Some(earlier) = self.ledger.jobs[&job].container_of(index) {
            self.end(
                earlier,
                Exit::new(Reason::NodeLost, self.changes.time).noting("its end was lost with the store"),
                true,
            );
        }
        let ask = self.update(job, |job| job.adopt(origin.attempt, id, stand_in(&origin)));
        self.ledger.last_container = self.ledger.last_container.max(id);
        self.emit(What::TaskAdopted { job, index, attempt: number, node: node.clone() });
        let generation = self.node(&node).next_generation();
        self.put(Container::new(id, origin.attempt, ask, node, generation, sizes));
        self.changes.gangs_to_review.insert(job);
    }

    /// Makes sure that the job is there, and neither waits for another nor has ended.
    fn prepare_for_adoption(&mut self, id: JobId, origin: &Origin) {
        let job = self.ledger.jobs.get_or_add(id, || {
            let mut spec = JobSpec { work: stand_in(origin), ..JobSpec::new(Launch::new([""; 0])) };
            spec.recovery.requeue = false;
            Job::new(id, origin.owner.clone(), spec, JobOptions::default(), origin.submitted)
        });
        self.ledger.index.remove_dependencies(job);
        job.awaited.clear();
        self.ledger.index.add_dependencies(job);
        self.ledger.last_job = self.ledger.last_job.max(id);
        self.take_from_history(id);
    }
}

/// An ask for a task whose command was lost. The task can run to its end, but not again.
fn stand_in(origin: &Origin) -> Ask {
    let on_node_lost = if origin.leased { OnNodeLost::Stop } else { OnNodeLost::Keep };
    let launch = Launch { on_node_lost, ..Launch::new(["(lost with the store)"]) };
    Ask { tasks: Indices::single(origin.attempt.index), size: origin.grant.range.clone(), ..Ask::new(launch) }
}
