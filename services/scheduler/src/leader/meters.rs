//! Journaling what nodes say that their containers have consumed.

use neap_ledger::Record;
use neap_messages::{
    ContainerId, NodeName, limits,
    node::Status,
    upgrade::Level,
    usage::{Consumed, MeterReadings},
};

use super::Leader;

impl Leader {
    pub(super) fn note_readings(&mut self, node: &NodeName, readings: MeterReadings) {
        let is_in_session = self.ledger().nodes().get(node).is_some_and(|known| known.is_in(readings.session));
        if !is_in_session || self.ledger().level() < Level::TWO || readings.containers.len() > limits::PAGE_ITEMS {
            return;
        }
        for (container, consumed) in readings.containers {
            let Some(counted) = self.ledger().open_meter(container, node) else { continue };
            if readings.are_final || consumed.run_time > counted.run_time {
                self.write(Record::Metered { container, consumed, is_final: readings.are_final });
            }
        }
    }

    /// A container that was given up with its node may have run on. If its end comes without a last reading, the CPU
    /// time is still known.
    pub(super) fn note_stale_container(&mut self, node: &NodeName, container: ContainerId, status: &Status) {
        if !status.is_over() || self.ledger().open_meter(container, node).is_none() {
            return;
        }
        let mut consumed = Consumed::default();
        consumed.time = self.now.wall;
        if let Status::Ended { exit, .. } = status {
            consumed.cpu_time = exit.cpu_time;
        }
        self.write(Record::Metered { container, consumed, is_final: true });
    }
}
