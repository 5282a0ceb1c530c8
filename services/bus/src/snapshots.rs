//! The last two snapshots of the ledger, and the trimming of the journal behind them.

use std::fmt;

use neap_messages::{Revision, stored::Format};

use crate::{Fault, Log, ObjectStore};

/// Opens the frame of any release, to verify its checksum.
const ANY_FORMAT: Format = Format(u16::MAX);

#[derive(Clone)]
pub struct Snapshots {
    objects: ObjectStore,
    batches: Log,
}

/// What a snapshot's name says. No name is used twice, so a writer that was paused cannot overwrite a newer snapshot.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Name {
    revision: u64,
    /// No part of the snapshot lies before this message of the bucket's stream.
    first_message: u64,
}

impl Name {
    fn parse(text: &str) -> Option<Self> {
        let (revision, first_message) = text.split_once('-')?;
        Some(Self { revision: revision.parse().ok()?, first_message: first_message.parse().ok()? })
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.revision, self.first_message)
    }
}

impl Snapshots {
    pub(crate) fn new(objects: ObjectStore, batches: Log) -> Self {
        Self { objects, batches }
    }

    /// Stores a snapshot, then drops the batches and snapshots that are older than the previous snapshot. The batches between
    /// the last two snapshots stay, so that a follower that lags a little can go on reading them, and so that the older
    /// snapshot can stand in for a damaged newer one.
    pub async fn save(&self, revision: Revision, bytes: &[u8]) -> Result<(), Fault> {
        if revision.0 >= self.batches.span().await?.end {
            return Err(self.batches.fault("take a snapshot of", "it has been rolled back meanwhile"));
        }
        let name = Name { revision: revision.0, first_message: self.objects.log.span().await?.end };
        self.objects.put(&name.to_string(), bytes).await?;
        if let [.., previous, newest] = self.names().await?[..] {
            self.batches.trim_before(previous.revision + 1).await?;
            // The bucket's stream is purged, because deleting an object would leave a marker behind for ever.
            self.objects.log.trim_before(previous.first_message.min(newest.first_message)).await?;
        }
        Ok(())
    }

    /// The revisions of which there is a snapshot, newest first.
    pub async fn revisions(&self) -> Result<Vec<Revision>, Fault> {
        let mut revisions: Vec<Revision> =
            self.names().await?.iter().rev().map(|name| Revision(name.revision)).collect();
        revisions.dedup();
        Ok(revisions)
    }

    /// Reads a snapshot of `revision`, of which each admin may have saved one. `None` means that none of them is whole.
    pub async fn load(&self, revision: Revision) -> Result<Option<Vec<u8>>, Fault> {
        for name in self.names().await? {
            if name.revision == revision.0
                && let Some(bytes) = self.objects.get(&name.to_string()).await?
                && ANY_FORMAT.open(&bytes).is_ok()
            {
                return Ok(Some(bytes));
            }
        }
        Ok(None)
    }

    /// Deletes the snapshots that are newer than `revision`.
    pub async fn delete_after(&self, revision: Revision) -> Result<(), Fault> {
        for name in self.names().await? {
            if name.revision > revision.0 {
                self.objects.delete(&name.to_string()).await?;
            }
        }
        Ok(())
    }

    /// The names of the stored snapshots, oldest first.
    async fn names(&self) -> Result<Vec<Name>, Fault> {
        let mut names: Vec<Name> =
            self.objects.list().await?.iter().filter_map(|(name, _)| Name::parse(name)).collect();
        names.sort();
        Ok(names)
    }
}
