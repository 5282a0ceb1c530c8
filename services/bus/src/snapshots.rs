//! The last two snapshots of the ledger, and the trimming of the journal behind them.

use std::fmt;

use neap_messages::Revision;

use crate::{Fault, Log, Shelf};

#[derive(Clone)]
pub struct Snapshots {
    shelf: Shelf,
    batches: Log,
}

/// What a snapshot's name says. No name is used twice, so a writer that was paused cannot overwrite a newer snapshot.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Name {
    revision: u64,
    /// No part of it lies before this message of the bucket's stream.
    begins: u64,
}

impl Name {
    fn parse(text: &str) -> Option<Self> {
        let (revision, begins) = text.split_once('-')?;
        Some(Self { revision: revision.parse().ok()?, begins: begins.parse().ok()? })
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.revision, self.begins)
    }
}

impl Snapshots {
    pub(crate) fn new(shelf: Shelf, batches: Log) -> Self {
        Self { shelf, batches }
    }

    /// Stores a snapshot, then drops what lies behind the one before it. A follower that lags a little can thus go on
    /// reading batches.
    pub async fn save(&self, revision: Revision, bytes: &[u8]) -> Result<(), Fault> {
        if revision.0 >= self.batches.span().await?.end {
            return Err(self.batches.fault("take a snapshot of", "it has been rolled back meanwhile"));
        }
        let name = Name { revision: revision.0, begins: self.shelf.log.span().await?.end };
        self.shelf.put(&name.to_string(), bytes).await?;
        if let [.., previous, newest] = self.names().await?[..] {
            self.batches.trim_before(previous.revision + 1).await?;
            // Deleting objects would leave a marker behind for each, for ever.
            self.shelf.log.trim_before(previous.begins.min(newest.begins)).await?;
        }
        Ok(())
    }

    pub(crate) async fn newest(&self) -> Result<Option<(Revision, Vec<u8>)>, Fault> {
        let Some(name) = self.names().await?.pop() else { return Ok(None) };
        let bytes = self.shelf.get(&name.to_string()).await?;
        let bytes = bytes.ok_or_else(|| self.shelf.log.fault("read", "the newest snapshot has just been replaced"))?;
        Ok(Some((Revision(name.revision), bytes)))
    }

    async fn names(&self) -> Result<Vec<Name>, Fault> {
        let mut names: Vec<Name> = self.shelf.list().await?.iter().filter_map(|(name, _)| Name::parse(name)).collect();
        names.sort();
        Ok(names)
    }
}
