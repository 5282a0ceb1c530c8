//! Removing all that is no longer needed from a bucket, so that nothing of it stays in the stream.

use std::collections::{BTreeMap, BTreeSet};

use neap_messages::Timestamp;

use super::ObjectStore;
use crate::Fault;

/// NATS lists this many subjects at a time. A longer list can miss some, if the stream changes between its pages.
const SUBJECTS_PER_PAGE: usize = 100_000;

impl ObjectStore {
    /// Removes what was written before `cutoff`, and is in none of the folders in `keep`. A folder is an object's name up to
    /// the last `/`. The chunks of unfinished objects go too, and so do the markers that 0.1.0 leaves for deleted ones.
    pub async fn sweep(&self, keep: &BTreeSet<String>, cutoff: Timestamp) -> Result<(), Fault> {
        let mut unwanted: BTreeMap<String, Vec<String>> = BTreeMap::new();
        let mut nameless_chunks = BTreeSet::new();
        for subject in self.log.subjects(&self.layout.all_chunks()).await? {
            match self.layout.parse_chunks(&subject) {
                Some((name, _)) if keep.contains(folder_of(&name)) => {}
                Some((name, _)) => unwanted.entry(folder_of(&name).into()).or_default().push(subject),
                None => _ = nameless_chunks.insert(subject),
            }
        }

        let descriptions = self.log.subjects(&self.layout.descriptions()).await?;
        let mut are_all_described = descriptions.len() < SUBJECTS_PER_PAGE;
        for subject in descriptions {
            let name = self.layout.parse_description(&subject).unwrap_or_default();
            if !keep.contains(folder_of(&name)) {
                unwanted.entry(folder_of(&name).into()).or_default().push(subject);
            } else if !nameless_chunks.is_empty() {
                // Only the description says which chunks belong to an object of 0.1.0.
                match self.describe(&name).await? {
                    Some(described) => _ = nameless_chunks.remove(&self.layout.chunks(&described.object.nuid)),
                    None => are_all_described = false,
                }
            }
        }

        for subjects in unwanted.values() {
            for subject in subjects {
                // A folder's objects are of about the same age, so the rest can wait for the next sweep.
                if !self.purge_if_older(subject, cutoff).await? {
                    break;
                }
            }
        }
        if are_all_described {
            for subject in &nameless_chunks {
                self.purge_if_older(subject, cutoff).await?;
            }
        }
        Ok(())
    }

    /// Returns whether the subject is empty now.
    async fn purge_if_older(&self, subject: &str, cutoff: Timestamp) -> Result<bool, Fault> {
        let Some(last) = self.log.last_on(subject).await? else { return Ok(true) };
        if last.time.unix_timestamp_nanos() >= cutoff.0.as_nanosecond() {
            return Ok(false);
        }
        self.log.purge(subject, last.sequence).await?;
        Ok(true)
    }
}

fn folder_of(name: &str) -> &str {
    name.rsplit_once('/').map_or("", |(folder, _)| folder)
}
