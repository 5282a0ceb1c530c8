//! Taking a backup while the cluster runs.
//!
//! Batches, stored events and inputs never change, but they are trimmed, expire and are swept. The order makes the copy consistent:
//!
//! 1. A snapshot. The events that it covers were stored before it.
//! 2. The end of the events is noted. The restored admin derives all later ones from the batches.
//! 3. The batches, up to one that was written after the backup began, and at least as far as those events.
//! 4. The inputs that the resulting ledger needs. If one has been swept meanwhile, its job has ended, so the journal is
//!    followed further.
//! 5. The events, up to the end that was noted.

use std::{
    collections::BTreeSet,
    fs::File,
    io::{BufWriter, Read},
    path::Path,
    time::Duration,
};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use neap_admin::AdminActor;
use neap_bus::{Bus, Fault, Store, backup::next_announced, wall};
use neap_messages::{Code, EventSeq, Revision, journal::Entry};
use tokio::{
    select,
    time::{Instant, sleep},
};

use super::{
    Backup, Summary,
    file::{FIRST_LINE, Record, Writer},
    following::Following,
    logins::{connect_reader, open_store},
};
use crate::{error::Error, signals::Signals, target::Target};

/// An idle leader writes twice a second.
const ANNOUNCEMENT_WITHIN: Duration = Duration::from_secs(1);
/// How long a read is repeated that fails. This outlasts the election of a stream's leader.
const PATIENCE: Duration = Duration::from_secs(30);
/// How long an answer that may be stale must last, before it is believed.
const STALE_FOR: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// How often the copy may have to start from a newer snapshot, because the batches that it needs have been trimmed.
const MAX_STARTS: u32 = 10;
/// NATS drops a client for which 64 MiB wait, and a message can have 1 MiB.
const READS_IN_FLIGHT: usize = 16;

/// Writes the backup to a private draft beside `path`, which takes the place of `path` only once it is whole and on disk.
pub async fn take(target: &Target, path: &Path) -> Result<Summary, Error> {
    must_be_replaceable(path)?;
    let mut signals = Signals::new()?;
    // A link is followed, and not replaced.
    let absolute = path.canonicalize().or_else(|_| std::path::absolute(path)).map_err(Error::io("find", path))?;
    let folder = absolute.parent().unwrap_or(&absolute);
    let draft = tempfile::Builder::new().prefix(".neap-backup-").tempfile_in(folder);
    let draft = draft.map_err(Error::io("write", path))?;
    let summary = select! {
        copied = copy_cluster(target, draft.as_file(), path) => copied?,
        _ = signals.next() => return Err(Error::broken("the backup was interrupted, and no file was written")),
    };
    must_not_go_back(path, &summary)?;
    draft.as_file().sync_all().map_err(Error::io("write", path))?;
    draft.persist(&absolute).map_err(|failed| Error::io("write", path)(failed.error))?;
    File::open(folder).and_then(|folder| folder.sync_all()).map_err(Error::io("write", path))?;
    Ok(summary)
}

/// Only an earlier backup or an empty file is replaced, so that a slip of the hand destroys nothing.
fn must_be_replaceable(path: &Path) -> Result<(), Error> {
    let Ok(found) = path.metadata() else { return Ok(()) };
    if found.is_file() {
        let mut beginning = Vec::new();
        let read = File::open(path).and_then(|file| file.take(FIRST_LINE.len() as u64).read_to_end(&mut beginning));
        read.map_err(Error::io("read", path))?;
        if FIRST_LINE.starts_with(&beginning) {
            return Ok(());
        }
    }
    Err(Code::Conflict.because(format!("{} exists, and is not a backup: choose another name", path.display())).into())
}

/// A cluster that has lost its store comes back empty. A nightly backup of that must not destroy the one that is needed.
fn must_not_go_back(path: &Path, new: &Summary) -> Result<(), Error> {
    let Ok(Backup { summary: old, .. }) = Backup::check(path) else { return Ok(()) };
    if new.revision < old.revision || (new.jobs == 0 && old.jobs > 0) {
        let problem = format!(
            "{} has more history than this cluster, so it is kept: restore it if the store was lost, or choose another name",
            path.display()
        );
        return Err(Code::Conflict.because(problem).into());
    }
    Ok(())
}

async fn copy_cluster(target: &Target, draft: &File, path: &Path) -> Result<Summary, Error> {
    let bus = connect_reader(&target.access()?).await?;
    let store = open_store(&bus, 1).await?;
    let mut copier = Copier {
        following: Following::new(&store.journal),
        bus,
        store,
        path,
        writer: Writer::new(BufWriter::new(draft)).map_err(Error::io("write", path))?,
        last_events_message: 0,
        last_stored_event: EventSeq(0),
    };
    let mut taken = wall();
    copier.copy_journal().await?;
    let mut tried = BTreeSet::new();
    let mut lost = BTreeSet::new();
    let lost_inputs = loop {
        let needed = AdminActor::needed_inputs(copier.following.replica.ledger());
        let newly_lost = copier.copy_inputs(needed.difference(&tried)).await?;
        if newly_lost.is_empty() {
            break needed.intersection(&lost).cloned().collect::<Vec<String>>();
        }
        tried.extend(needed);
        lost.extend(newly_lost);
        taken = wall();
        copier.copy_journal().await?;
    };
    copier.copy_events().await?;
    copier.write(&Record::End { taken, lost_inputs: lost_inputs.clone() })?;
    copier.writer.flush().map_err(Error::io("write", path))?;
    let bytes = draft.metadata().map_err(Error::io("write", path))?.len();
    Ok(Summary::of(&copier.following.replica, taken, bytes, lost_inputs))
}

struct Copier<'a> {
    bus: Bus,
    store: Store,
    following: Following,
    path: &'a Path,
    writer: Writer<BufWriter<&'a File>>,
    /// The number of the last message of the events' stream that is to be copied, and the last event in it.
    last_events_message: u64,
    last_stored_event: EventSeq,
}

impl Copier<'_> {
    fn write(&mut self, record: &Record) -> Result<(), Error> {
        self.writer.write(record).map_err(Error::io("write", self.path))
    }

    /// Copies the journal at least as far as it reaches now.
    async fn copy_journal(&mut self) -> Result<(), Error> {
        let announced = next_announced(&self.bus, ANNOUNCEMENT_WITHIN).await;
        let end = insist(async || self.store.journal.revision().await).await?.max(announced.unwrap_or_default());
        if end == Revision(0) {
            return Err(Code::Conflict.because("there is nothing to back up, since the journal is empty").into());
        }
        let mut caught_up_since = None;
        let mut starts = 0;
        loop {
            let replica = &self.following.replica;
            if replica.revision() >= end && replica.ledger().last_event() >= self.last_stored_event {
                return Ok(());
            }
            match self.following.next().await? {
                Entry::Reset(_) if starts >= MAX_STARTS => {
                    return Err(Error::broken(
                        "the journal is trimmed faster than it can be read from here: take the backup nearer to NATS",
                    ));
                }
                Entry::Reset(snapshot) => {
                    starts += 1;
                    self.write(&Record::Start(snapshot.map(Bytes::from)))?;
                    self.note_end_of_events().await?;
                }
                Entry::Batch(_, batch) => self.write(&Record::Batch(batch.into()))?,
                Entry::CaughtUp if caught_up_since.get_or_insert_with(Instant::now).elapsed() < PATIENCE => {}
                Entry::CaughtUp => return Err(Error::broken("the store is damaged: the end of the journal is lost")),
            }
        }
    }

    async fn note_end_of_events(&mut self) -> Result<(), Error> {
        let covered = self.following.replica.ledger().last_event();
        let began = Instant::now();
        loop {
            let end = insist(async || AdminActor::end_of_events(&self.store, covered).await).await?;
            if !end.is_doubtful || began.elapsed() > STALE_FOR {
                self.last_events_message = end.last_message;
                self.last_stored_event = end.last_event;
                return Ok(());
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    /// Returns the names of those that are certainly not in the store.
    async fn copy_inputs(&mut self, names: impl Iterator<Item = &String>) -> Result<Vec<String>, Error> {
        let store = self.store.clone();
        let read = async |name: &String| (name.clone(), insist(async || read_input(&store, name).await).await);
        let mut reads = stream::iter(names).map(read).buffered(READS_IN_FLIGHT);
        let mut lost = Vec::new();
        while let Some((name, found)) = reads.next().await {
            match found? {
                Some(bytes) => self.write(&Record::Input { name, bytes: bytes.into() })?,
                None => lost.push(name),
            }
        }
        Ok(lost)
    }

    async fn copy_events(&mut self) -> Result<(), Error> {
        let store = self.store.clone();
        let last = self.last_events_message;
        let mut next = 1;
        while next <= last {
            let read = async |number: u64| insist(async || read_events_from(&store, number).await).await;
            let reads = stream::iter(next..=last).take(READS_IN_FLIGHT).map(read).buffered(READS_IN_FLIGHT);
            for found in reads.collect::<Vec<_>>().await {
                // NATS passes over messages that have expired, so several reads can give the same one.
                match found? {
                    Some((number, _)) if number < next => {}
                    Some((number, message)) if number <= last => {
                        self.write(&Record::Events(message))?;
                        next = number + 1;
                    }
                    Some(_) | None => return Ok(()),
                }
            }
        }
        Ok(())
    }
}

/// `None` means that the input is certainly lost.
async fn read_input(store: &Store, name: &str) -> Result<Option<Vec<u8>>, Error> {
    let bytes = store.uploads.get(name).await?;
    if bytes.is_none() && !store.uploads.is_lost(name).await? {
        return Err(Error::broken(format!("the NATS server that answered does not have the input {name} yet")));
    }
    Ok(bytes)
}

/// The first message from `number` on, where one has been seen before. `None` means that they have all expired since.
async fn read_events_from(store: &Store, number: u64) -> Result<Option<(u64, Bytes)>, Fault> {
    let found = store.events.get_from(number).await?;
    if found.is_none() && store.events.span().await?.start <= number {
        return Err(store.events.fault("read", format!("the server that answered has no message from {number} on")));
    }
    Ok(found)
}

/// Repeats a read until it succeeds, or the patience has run out.
async fn insist<T, E: Into<Error>>(read: impl AsyncFn() -> Result<T, E>) -> Result<T, Error> {
    let began = Instant::now();
    loop {
        match read().await {
            Err(_) if began.elapsed() < PATIENCE => sleep(RETRY_PAUSE).await,
            result => return result.map_err(Into::into),
        }
    }
}
