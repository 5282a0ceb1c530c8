//! Writing at level 1: saying what a record says in the words that neap 0.1.0 knows.

use neap_journal::{Record, format1::Record as Old};
use neap_messages::{
    AskId,
    master::Tenure,
    planner::{Reclaim, Reservation},
};

use crate::{Job, Ledger};

/// `ledger` is the state just before the record.
///
/// # Panics
/// If level 1 cannot say it. The scheduler checks the level before it decides on such a record.
pub(crate) fn without_outcomes(ledger: &Ledger, record: Record) -> Vec<Old> {
    let old = match record {
        Record::Opened { job, tenure } => return opening(&ledger.jobs[&job], tenure),
        Record::NodeJoined { node, request, profile, capabilities, supply, outcome: _ } => {
            assert!(capabilities.is_empty(), "nodes have no capabilities at level 1");
            Old::NodeJoined { node, request, profile, supply }
        }
        Record::Supplied { node, supply, outcome: _ } => Old::Supplied { node, supply },
        Record::TermsSet { node, terms, capacity: _ } => Old::TermsSet { node, terms },
        Record::Submitted { owner, spec, options } => {
            assert!(options.is_empty(), "jobs have no options at level 1");
            Old::Submitted { owner, spec }
        }
        Record::Placed { job, ask, index, node, class, .. } => Old::Placed { job, ask, index, node, class },
        Record::Reserved { node, reserved } => Old::Reserved(Reservation { node, waiter: reserved.waiter }),
        Record::Reclaimed { node, reserved, victims, queue } => {
            let reservation = Reservation { node, waiter: reserved.waiter };
            Old::Reclaimed { reclaim: Reclaim { reservation, victims }, queue }
        }
        Record::Ended { container, exit, interrupted: _ } => Old::Ended { container, exit },
        Record::LevelRaised { .. }
        | Record::CapabilitiesSet { .. }
        | Record::AddressSet { .. }
        | Record::ImagesReported { .. }
        | Record::GangPlaced { .. }
        | Record::GangReserved { .. }
        | Record::Accepted { .. }
        | Record::GangReleased { .. }
        | Record::GangStopped { .. }
        | Record::GangRetried { .. }
        | Record::GangEnded { .. }
        | Record::ProtectionReported { .. }
        | Record::NodeForgotten { .. }
        | Record::Reopened { size: Some(_), .. }
        | Record::QueueRulesSet { .. }
        | Record::Controlled { .. }
        | Record::TimeCame { .. }
        | Record::Reached { .. }
        | Record::Metered { .. }
        | Record::KindForgotten { .. }
        | Record::LaunchFailed { .. }
        | Record::LaunchTriedAgain { .. }
        | Record::ReservationChanged { .. }
        | Record::StopOrdered { .. } => panic!("{record:?} cannot be written at level 1"),

        // The rest are the same at both levels.
        Record::TookOver { leader, first } => Old::TookOver { leader, first },
        Record::RolledBack { node, leader } => Old::RolledBack { node, leader },
        Record::Unanswered => Old::Unanswered,
        Record::Adopted { container, node, origin } => Old::Adopted { container, node, origin },
        Record::Resigned => Old::Resigned,
        Record::Answered { request, receipt } => Old::Answered { request, receipt },
        Record::Drained { node, grace, by, why } => Old::Drained { node, grace, by, why },
        Record::Resumed { node, by, why } => Old::Resumed { node, by, why },
        Record::SetAside { node, why } => Old::SetAside { node, why },
        Record::NodeStopped { node } => Old::NodeStopped { node },
        Record::NodeLost { node } => Old::NodeLost { node },
        Record::QueueSet { queue, settings, by } => Old::QueueSet { queue, settings, by },
        Record::ProfileSet { profile, size } => Old::ProfileSet { profile, size },
        Record::Cancelled { job, tasks, by } => Old::Cancelled { job, tasks, by },
        Record::Reopened { job, by, size: None } => Old::Reopened { job, by },
        Record::ForgotOldest => Old::ForgotOldest,
        Record::MasterChanged { job, tenure } => Old::MasterChanged { job, tenure },
        Record::Attached { job, tenure } => Old::Attached { job, tenure },
        Record::Finished { job, succeeded } => Old::Finished { job, succeeded },
        Record::Abandoned { job } => Old::Abandoned { job },
        Record::Asked { job, id, ask } => Old::Asked { job, id, ask },
        Record::Sealed { job } => Old::Sealed { job },
        Record::Retried { job, index, after } => Old::Retried { job, index, after },
        Record::Rested { job, index } => Old::Rested { job, index },
        Record::GaveUp { job, index } => Old::GaveUp { job, index },
        Record::Resized { job, index, size, by } => Old::Resized { job, index, size, by },
        Record::ResizeWithdrawn { job, index, size, by } => Old::ResizeWithdrawn { job, index, size, by },
        Record::Grown { container, size, class } => Old::Grown { container, size, class },
        Record::Applied { container, applied, report } => Old::Applied { container, applied, report },
        Record::Unreserved { node } => Old::Unreserved { node },
        Record::Started { container, start } => Old::Started { container, start },
        Record::Warned { container, deadline } => Old::Warned { container, deadline },
        Record::Declined { container } => Old::Declined { container },
    };
    vec![old]
}

/// The records that the built-in master's first orders lead to in neap 0.1.0.
fn opening(job: &Job, tenure: Tenure) -> Vec<Old> {
    let mut records = vec![Old::MasterChanged { job: job.id, tenure }];
    if !job.asks.contains_key(&AskId(0)) {
        records.push(Old::Asked { job: job.id, id: AskId(0), ask: job.spec.work.unpack().into() });
    }
    records.push(Old::Sealed { job: job.id });
    records
}
