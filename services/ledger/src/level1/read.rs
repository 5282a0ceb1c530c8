//! Reading a record of level 1: adding the outcomes that neap 0.1.0 would work out.

use neap_journal::{Outlook, Record, format1::Record as Old};
use neap_messages::{
    planner::{Reclaim, Reservation},
    upgrade::{Capabilities, JobOptions},
};

use super::{capacity, first_size, is_interruption, reservations::reserve};
use crate::Ledger;

/// `ledger` is the state just before the record.
pub(super) fn with_outcomes(ledger: &Ledger, record: Old) -> Record {
    match record {
        Old::NodeJoined { node, request, profile, supply } => {
            let outcome = ledger.supply_outcome(&node, profile.identity, &supply, capacity);
            Record::NodeJoined { node, request, profile, capabilities: Capabilities::new(), supply, outcome }
        }
        Old::Supplied { node, supply } => {
            let outcome = ledger.supply_outcome(&node, ledger.nodes[&node].profile.identity, &supply, capacity);
            Record::Supplied { node, supply, outcome }
        }
        Old::TermsSet { node, terms } => {
            let capacity = capacity(&ledger.nodes[&node].supply, &terms.lending);
            Record::TermsSet { node, terms, capacity }
        }
        Old::Submitted { owner, spec } => Record::Submitted { owner, spec, options: JobOptions::default() },
        Old::Placed { job: id, ask, index, node, class } => {
            let job = &ledger.jobs[&id];
            let size = first_size(job, &job.range(&job.asks[&ask].ask, index), index);
            Record::Placed { job: id, ask, index, node, class, size, least: None, outlook: Outlook::default() }
        }
        Old::Reserved(Reservation { node, waiter }) => {
            Record::Reserved { reserved: reserve(ledger, &node, waiter, false), node }
        }
        Old::Reclaimed { reclaim: Reclaim { reservation: Reservation { node, waiter }, victims }, queue } => {
            Record::Reclaimed { reserved: reserve(ledger, &node, waiter, true), node, victims, queue }
        }
        Old::Ended { container, exit } => Record::Ended { container, interrupted: is_interruption(exit.reason), exit },

        // The rest have no outcome to state.
        Old::TookOver { leader, first } => Record::TookOver { leader, first },
        Old::RolledBack { node, leader } => Record::RolledBack { node, leader },
        Old::Unanswered => Record::Unanswered,
        Old::Adopted { container, node, origin } => Record::Adopted { container, node, origin },
        Old::Resigned => Record::Resigned,
        Old::Answered { request, receipt } => Record::Answered { request, receipt },
        Old::Drained { node, grace, by, why } => Record::Drained { node, grace, by, why },
        Old::Resumed { node, by, why } => Record::Resumed { node, by, why },
        Old::SetAside { node, why } => Record::SetAside { node, why },
        Old::NodeStopped { node } => Record::NodeStopped { node },
        Old::NodeLost { node } => Record::NodeLost { node },
        Old::QueueSet { queue, settings, by } => Record::QueueSet { queue, settings, by },
        Old::ProfileSet { profile, size } => Record::ProfileSet { profile, size },
        Old::Cancelled { job, tasks, by } => Record::Cancelled { job, tasks, by },
        Old::Reopened { job, by } => Record::Reopened { job, by, size: None },
        Old::ForgotOldest => Record::ForgotOldest,
        Old::MasterChanged { job, tenure } => Record::MasterChanged { job, tenure },
        Old::Attached { job, tenure } => Record::Attached { job, tenure },
        Old::Finished { job, succeeded } => Record::Finished { job, succeeded },
        Old::Abandoned { job } => Record::Abandoned { job },
        Old::Asked { job, id, ask } => Record::Asked { job, id, ask },
        Old::Sealed { job } => Record::Sealed { job },
        Old::Retried { job, index, after } => Record::Retried { job, index, after },
        Old::Rested { job, index } => Record::Rested { job, index },
        Old::GaveUp { job, index } => Record::GaveUp { job, index },
        Old::Resized { job, index, size, by } => Record::Resized { job, index, size, by },
        Old::ResizeWithdrawn { job, index, size, by } => Record::ResizeWithdrawn { job, index, size, by },
        Old::Grown { container, size, class } => Record::Grown { container, size, class },
        Old::Applied { container, applied, report } => Record::Applied { container, applied, report },
        Old::Unreserved { node } => Record::Unreserved { node },
        Old::Started { container, start } => Record::Started { container, start },
        Old::Warned { container, deadline } => Record::Warned { container, deadline },
        Old::Declined { container } => Record::Declined { container },
    }
}
