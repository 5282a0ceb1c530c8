//! What a backup must know of the events and the inputs, whose formats are admin's own.

use std::collections::{BTreeMap, BTreeSet};

use neap_bus::{Fault, Store};
use neap_ledger::Ledger;
use neap_messages::{EventSeq, Token};

use super::AdminActor;
use crate::{event_log::EventLog, uploads::Uploads};

/// The end of the stored events.
#[derive(Clone, Copy, Default)]
pub struct EventsEnd {
    /// The last message that can be read, or 0 if none can.
    pub last_message: u64,
    pub last_event: EventSeq,
    /// Whether events are missing that should be there. They are lost, or else a stale server has answered.
    pub is_doubtful: bool,
}

impl AdminActor {
    /// Finds the end of the stored events. Those up to `covered` are known to have been stored, since a snapshot covers them.
    pub async fn end_of_events(store: &Store, covered: EventSeq) -> Result<EventsEnd, Fault> {
        let tail = EventLog(store.events.clone()).tail().await?;
        Ok(EventsEnd {
            last_message: tail.last_readable.unwrap_or(0),
            last_event: tail.last_event,
            is_doubtful: tail.lacks_messages || tail.lacks_event(covered),
        })
    }

    /// The names of the uploaded objects that the ledger's jobs may still need. No sweep removes these. Logins for
    /// registries are left out, so that no backup holds a password.
    pub fn needed_inputs(ledger: &Ledger) -> BTreeSet<String> {
        let mut numbers_of_upload: BTreeMap<Token, BTreeSet<u32>> = BTreeMap::new();
        for job in ledger.jobs().values() {
            for launch in job.all_asks().map(|ask| ask.launch.without_env()) {
                if let Some(lines) = &launch.lines {
                    numbers_of_upload.entry(lines.upload).or_default().extend(lines.pages.iter().map(|first| first.0));
                }
                if let Some(ship) = launch.ship {
                    numbers_of_upload.entry(ship.upload).or_default().extend(0..ship.pieces);
                }
            }
        }
        // An object is named `OWNER/UPLOAD/NUMBER`, and its folder is the first two of those.
        let mut names = BTreeSet::new();
        for folder in Uploads::claimed_inputs(ledger) {
            let upload = folder.rsplit('/').next().and_then(|upload| upload.parse().ok()).map(Token);
            let numbers = &numbers_of_upload[&upload.expect("a claimed folder is named after its upload")];
            names.extend(numbers.iter().map(|number| format!("{folder}/{number}")));
        }
        names
    }
}
