//! What the records add to the usage of users, queues, kinds and nodes. Nothing is counted at level 1.

use std::time::Duration;

use neap_journal::usage::{Amounts, LostMeter, Measure, Payer, Span};
use neap_messages::{
    Class, ContainerId, Exit, JobId, Millis, NodeName, Reason, State, Timestamp, upgrade::Level, usage::Consumed,
};

use super::Fold;
use crate::{Container, usage::Charge};

/// If a node comes back after this many newer containers were lost, what its own used meanwhile is not counted.
const LOST_METERS_KEPT: usize = 10_000;
/// Nothing is dated further back than this, whatever a node's clock says.
const EARLIEST: Duration = Duration::from_secs(365 * 24 * 3600);

impl Fold<'_> {
    pub(super) fn meter(&mut self, id: ContainerId, consumed: Consumed, is_final: bool) {
        if let Some(container) = self.ledger.containers.get(&id) {
            let payer = self.payer(container.attempt.job, Some(container.node.clone()));
            let gpus = gpus_of(container);
            let meter = self.ledger.meters.running.entry(id).or_default();
            let before = meter.counted;
            meter.counted = before.join(&consumed);
            meter.is_final |= is_final;
            if container.sizes.applied().class == Class::Opportunistic {
                meter.opportunistic_cpu.0 += meter.counted.cpu_time.0 - before.cpu_time.0;
            }
            self.charge(payer, consumed.time, increase(&before, &consumed, gpus));
            return;
        }
        let mut lost = self.ledger.meters.lost.remove(&id).expect("a metered container is in the ledger, or was lost");
        let mut amounts = increase(&lost.counted, &consumed, lost.gpus);
        amounts[Measure::LostCpuMs as usize] = amounts[Measure::CpuMs as usize];
        self.charge(lost.payer.clone(), consumed.time, amounts);
        if !is_final {
            lost.counted = lost.counted.join(&consumed);
            self.ledger.meters.lost.insert(id, lost);
        }
    }

    /// Remembers a container that is about to be given up with its node.
    pub(super) fn keep_lost_meter(&mut self, id: ContainerId) {
        let meter = self.ledger.meters.running.get(&id).copied().unwrap_or_default();
        if self.ledger.level < Level::TWO || meter.is_final {
            return;
        }
        let container = &self.ledger.containers[&id];
        let payer = self.payer(container.attempt.job, Some(container.node.clone()));
        let lost = &mut self.ledger.meters.lost;
        lost.insert(id, LostMeter { payer, gpus: gpus_of(container), counted: meter.counted });
        if lost.len() > LOST_METERS_KEPT {
            lost.pop_first();
        }
    }

    /// Counts the rest of an attempt that has ended, and gives `exit` the CPU time that is known.
    pub(super) fn close_meter(&mut self, container: &Container, exit: &mut Exit, interrupted: bool) {
        if self.ledger.level < Level::TWO {
            return;
        }
        let meter = self.ledger.meters.running.remove(&container.id).unwrap_or_default();
        exit.cpu_time = exit.cpu_time.max(meter.counted.cpu_time);
        let mut consumed = meter.counted;
        consumed.cpu_time = exit.cpu_time;
        // A very short task has no last reading, and nor has any on a node of 0.1.0. The rest of its time counts at its last
        // size, and at its peak. An exit without a peak was not seen by a keeper, so its time says nothing.
        let applied = container.sizes.applied();
        if !meter.is_final
            && let Some(start) = container.start
            && let Some(peak) = &exit.peak
        {
            let rest = exit.time.since(start.time).saturating_sub(consumed.run_time.duration());
            consumed.add_stretch(rest.into(), &applied.size, peak.mem);
        }

        let mut amounts = increase(&meter.counted, &consumed, gpus_of(container));
        amounts[Measure::Attempts as usize] = 1;
        if interrupted {
            amounts[Measure::LostCpuMs as usize] = exit.cpu_time.0;
        } else if exit.reason != Reason::Cancelled {
            let rest = if applied.class == Class::Opportunistic { amounts[Measure::CpuMs as usize] } else { 0 };
            amounts[Measure::HarvestedCpuMs as usize] = meter.opportunistic_cpu.0 + rest;
        }
        self.charge(self.payer(container.attempt.job, Some(container.node.clone())), exit.time, amounts);
    }

    /// Counts a job that has been submitted, or has ended, and so is in `state`.
    pub(super) fn count_job(&mut self, id: JobId, state: State) {
        if self.ledger.level < Level::TWO {
            return;
        }
        let measure = match state {
            State::Pending | State::Running => Measure::Jobs,
            State::Succeeded => Measure::JobsSucceeded,
            State::Failed => Measure::JobsFailed,
            State::Cancelled => Measure::JobsCancelled,
        };
        let mut amounts = Amounts::default();
        amounts[measure as usize] = 1;
        self.charge(self.payer(id, None), self.changes.time, amounts);
    }

    fn payer(&self, id: JobId, node: Option<NodeName>) -> Payer {
        let job = &self.ledger.jobs[&id];
        Payer {
            job: id,
            submitted: job.submitted,
            user: job.owner.clone(),
            queue: job.spec.queue.clone(),
            kind: job.options.kind.clone(),
            node,
        }
    }

    /// Spreads `amounts` over their run time, up to `time`. Only a replica with an archive keeps usage.
    fn charge(&mut self, payer: Payer, time: Timestamp, amounts: Amounts) {
        let cpu_time = amounts[Measure::CpuMs as usize];
        // A job is charged when it is submitted too, and that must not allocate its progress.
        if cpu_time > 0
            && let Some(job) = self.ledger.jobs.get_mut(&payer.job)
        {
            job.progress.cpu_time = Millis(job.progress.cpu_time.0.saturating_add(cpu_time));
        }
        if self.archive.is_none() {
            return;
        }
        let now = self.changes.time.0.as_microsecond();
        let earliest = payer.submitted.0.as_microsecond().clamp(now - EARLIEST.as_micros() as i64, now);
        let last = time.0.as_microsecond().clamp(earliest, now);
        let length = amounts[Measure::RunMs as usize].saturating_mul(1000);
        let start = last.saturating_sub_unsigned(length).max(earliest);
        self.changes.charges.push(Charge { payer, span: Span { start, end: last + 1, amounts } });
    }
}

fn gpus_of(container: &Container) -> u64 {
    let mut counted = container.sizes.charge().counted.iter();
    counted.find(|(name, _)| name.as_str() == "gpu").map_or(0, |(_, count)| *count)
}

/// What `now` has beyond `before`.
fn increase(before: &Consumed, now: &Consumed, gpus: u64) -> Amounts {
    let run_time = now.run_time.0.saturating_sub(before.run_time.0);
    let mut amounts = Amounts::default();
    amounts[Measure::RunMs as usize] = run_time;
    amounts[Measure::GpuMs as usize] = run_time.saturating_mul(gpus);
    amounts[Measure::CpuMs as usize] = now.cpu_time.0.saturating_sub(before.cpu_time.0);
    amounts[Measure::CpuBookedMs as usize] = now.cpu_booked.0.saturating_sub(before.cpu_booked.0);
    amounts[Measure::MemBookedMibMs as usize] = now.mem_booked_mib_ms.saturating_sub(before.mem_booked_mib_ms);
    amounts[Measure::MemUsedMibMs as usize] = now.mem_used_mib_ms.saturating_sub(before.mem_used_mib_ms);
    amounts
}
