//! Following the journal as a service does, but giving up where a service would wait for ever.

use std::{pin::Pin, time::Duration};

use futures_util::{Stream, StreamExt};
use neap_bus::Journal;
use neap_ledger::Replica;
use neap_messages::journal::Entry;
use tokio::time::{Instant, timeout};

use crate::error::Error;

/// The longest wait for one entry. That may be a large snapshot, on a slow link.
const ENTRY_WITHIN: Duration = Duration::from_secs(300);
const CHECK_FOR_DAMAGE_EVERY: Duration = Duration::from_millis(250);

pub struct Following {
    journal: Journal,
    entries: Pin<Box<dyn Stream<Item = Entry>>>,
    /// It has taken in every entry so far, which shows that their checksums form one chain.
    pub replica: Replica,
}

impl Following {
    pub fn new(journal: &Journal) -> Self {
        Self { journal: journal.clone(), entries: Box::pin(journal.follow()), replica: Replica::default() }
    }

    pub async fn next(&mut self) -> Result<Entry, Error> {
        let began = Instant::now();
        while began.elapsed() < ENTRY_WITHIN {
            if let Ok(Some(entry)) = timeout(CHECK_FOR_DAMAGE_EVERY, self.entries.next()).await {
                self.replica.absorb(&entry).map_err(Error::broken)?;
                return Ok(entry);
            }
            if let Some(damage) = self.journal.damage() {
                return Err(Error::broken(damage));
            }
        }
        Err(Error::broken(format!(
            "cannot read the journal after batch {}: NATS does not answer",
            self.replica.revision()
        )))
    }
}
