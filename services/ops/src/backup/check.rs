//! Reading a backup from end to end, before anything is done with it.

use std::{
    fmt::Display,
    fs::File,
    io::{BufReader, Seek},
    path::{Path, PathBuf},
};

use bytes::Bytes;
use neap_ledger::Replica;
use neap_messages::{Code, NodeName, Revision, Token, journal::Entry};

use super::{
    Summary,
    file::{Reader, Record},
};
use crate::error::Error;

/// A file that is whole, and whose journal this release can replay.
pub struct Backup {
    path: PathBuf,
    /// It stays open, so that a newer backup which is put in its place is not taken for it.
    file: File,
    pub(super) checksum: u64,
    pub(super) base: Base,
    pub summary: Summary,
    /// The nodes that the cluster had, each with its identity.
    pub(crate) nodes: Vec<(NodeName, Token)>,
}

/// The snapshot from which the restored journal goes on.
pub(super) struct Base {
    pub revision: Revision,
    pub snapshot: Bytes,
    /// The position in the file of the record that it comes from. Only the batches after that record are restored.
    pub position: u64,
}

impl Backup {
    pub fn check(path: &Path) -> Result<Self, Error> {
        let file = File::open(path).map_err(|error| refuse(path, error))?;
        let metadata = file.metadata().map_err(|error| refuse(path, error))?;
        if !metadata.is_file() {
            return Err(refuse(path, "it is not a regular file"));
        }
        let mut reader = Reader::new(BufReader::new(&file), metadata.len()).map_err(|flaw| refuse(path, flaw))?;
        let mut replica = Replica::with_archive();
        let mut base = None;
        let mut position = 0;
        let summary = loop {
            position += 1;
            match reader.read().map_err(|flaw| refuse(path, flaw))? {
                Record::Start(snapshot) => {
                    let entry = Entry::Reset(snapshot.as_deref().map(Vec::from));
                    replica.absorb(&entry).map_err(|error| refuse(path, error))?;
                    base = snapshot.map(|snapshot| Base { revision: replica.revision(), snapshot, position });
                }
                Record::Batch(batch) => {
                    let entry = Entry::Batch(replica.revision().next(), batch.into());
                    replica.absorb(&entry).map_err(|error| refuse(path, error))?;
                    // A restore is completed by storing a snapshot, so one is made for a cluster that was too young to have any.
                    if base.is_none() {
                        let snapshot = replica.snapshot().encode().into();
                        base = Some(Base { revision: replica.revision(), snapshot, position });
                    }
                }
                Record::Input { .. } | Record::Events(_) => {}
                Record::End { taken, lost_inputs } => break Summary::of(&replica, taken, metadata.len(), lost_inputs),
            }
        };
        let checksum = reader.checksum();
        let base = base.ok_or_else(|| refuse(path, "it has no journal"))?;
        let nodes = replica.ledger().nodes().values().map(|node| (node.name.clone(), node.profile.identity)).collect();
        Ok(Self { path: path.into(), file, checksum, base, summary, nodes })
    }

    /// Reads the file again from its beginning.
    pub(super) fn reader(&self) -> Result<Reader<BufReader<&File>>, Error> {
        (&self.file).rewind().map_err(|error| self.refuse(error))?;
        Reader::new(BufReader::new(&self.file), self.summary.bytes).map_err(|flaw| self.refuse(flaw))
    }

    pub(super) fn refuse(&self, problem: impl Display) -> Error {
        refuse(&self.path, problem)
    }
}

fn refuse(path: &Path, problem: impl Display) -> Error {
    Code::Invalid.because(format!("cannot restore {}: {problem}", path.display())).into()
}
