//! When a node gives up its promised tops, because its capacity has fallen and does not come back.

use neap_messages::{Class, Memory, Moment};
use neap_policy::sizes::promises::{self, Bank};

use super::{containers::Containers, lender::Lender};

/// Times a standstill: every task that could end is paused, and the node has become too small for its promises.
#[derive(Default)]
pub struct Standstill {
    since: Option<Moment>,
}

impl Standstill {
    /// Whether there is a standstill that has lasted too long. Time in which no grant can come does not count.
    pub fn is_hopeless(
        &mut self,
        containers: &Containers,
        lender: &Lender,
        reaches_scheduler: bool,
        now: Moment,
    ) -> bool {
        let mut patience = None;
        if containers.any_has_promised_top() && reaches_scheduler && !any_will_end(containers) {
            patience = promises::patience(capacity_needed(containers), lender.capacity().mem, lender.offered().mem);
        }
        let Some(patience) = patience else {
            self.since = None;
            return false;
        };
        now.since(*self.since.get_or_insert(now)) >= patience
    }
}

fn any_will_end(containers: &Containers) -> bool {
    let mut live = containers.all().values().filter(|local| local.booked() == Class::Guaranteed && !local.is_over());
    live.any(|local| local.stopping || (local.applied.pause.is_none() && !local.promise.is_lasting))
}

fn capacity_needed(containers: &Containers) -> Memory {
    let mut bank = Bank::default();
    for (id, local) in containers.staying(Class::Guaranteed) {
        bank.add(*id, local.charge.mem, local.promise.top, local.promise.is_lasting);
    }
    bank.capacity_needed()
}
