//! Checking the local cluster's store before its services start, and cutting it back to what is whole.
//!
//! Nothing else uses the store meanwhile, and there is one server, so no read is stale. To the services, a store that was
//! cut back is one that was restored from a backup.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::PathBuf,
};

use neap_admin::AdminActor;
use neap_bus::{Access, Bus, Store};
use neap_ledger::{Replica, StoreError};
use neap_messages::{
    Revision,
    journal::Entry,
    stored::{Format, Unreadable::Damaged},
    subject::{Role, Sender},
};

use crate::{error::Error, local_dir::LocalDir};

const WHAT_IS_LOST: &str = "Jobs that were submitted in the lost part are gone, and tasks that ended in it run again";

/// A revision, and the batches that follow it.
type JournalCopy = (Revision, Vec<Vec<u8>>);

const COPY_FORMAT: Format = Format(1);

/// What to do if the cluster can start only by dropping batches that can still be read.
#[derive(Clone, Copy, PartialEq)]
pub enum OnDamage {
    Refuse,
    Salvage,
}

/// A snapshot, and the batches that go on from it without a gap.
struct WholePart {
    /// The snapshot's revision. Revision 0 is the empty ledger.
    start: Revision,
    batches: Vec<Vec<u8>>,
    replica: Replica,
}

/// Returns a sentence for each damage that it found.
pub async fn check_and_repair(dir: &LocalDir, access: &Access, on_damage: OnDamage) -> Result<Vec<String>, Error> {
    // Only a scheduler creates the streams that are missing.
    let bus = Bus::connect_patiently(access, Sender { role: Role::Scheduler, ..access.sender() }).await?;
    let store = Store::open(&bus, 1).await;
    let mut repairs = Vec::new();
    if let Some((start, batches)) = load_copy(dir)? {
        store.journal.rewrite(start, batches).await.map_err(Error::broken)?;
        repairs.push("a repair of the journal had been interrupted, and is now finished".into());
    }
    let end = store.journal.revision().await.map_err(Error::broken)?;
    let whole = longest_whole_part(&store, end, &mut repairs).await?;
    let reached = whole.replica.revision();

    if on_damage == OnDamage::Refuse && store.journal.has_batch_after(reached).await.map_err(Error::broken)? {
        repairs.push(format!("of the journal's {end} batches, only the first {reached} can be recovered"));
        return Err(Error::broken(format!(
            "the store is damaged: {}. Move {dir}/store away and run `neap restore FILE`, or start from what is whole \
             with `neap up --salvage`, which drops the rest for good",
            repairs.join("; ")
        )));
    }
    // The services would start from the newest snapshot.
    store.snapshots.delete_after(whole.start).await.map_err(Error::broken)?;
    let last_event = whole.replica.ledger().last_event();
    let had_later_events = AdminActor::drop_events_after(&store, last_event).await.map_err(Error::broken)?;
    let has_gap = reached != end || !store.journal.goes_on_from(whole.start).await.map_err(Error::broken)?;
    // NATS may have cut the journal at the damage, and give its old end again at its next start. Then only the events show that.
    if has_gap || had_later_events {
        save_copy(dir, whole.start, &whole.batches).map_err(Error::io("write", &copy_file(dir)))?;
        store.journal.rewrite(whole.start, whole.batches).await.map_err(Error::broken)?;
        repairs.push(format!(
            "a part of the journal is lost, so the cluster goes on from batch {reached}. {WHAT_IS_LOST}"
        ));
    }
    Ok(repairs)
}

/// Call this after a repair, once NATS has been restarted, and before the journal is written to.
pub fn finish_repair(dir: &LocalDir) -> Result<(), Error> {
    match fs::remove_file(copy_file(dir)) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(Error::io("remove", &copy_file(dir))(error)),
        _ => Ok(()),
    }
}

/// While the journal is being written anew, this file has the only whole copy of its batches.
pub fn copy_file(dir: &LocalDir) -> PathBuf {
    dir.root().join("store/journal-copy")
}

fn save_copy(dir: &LocalDir, start: Revision, batches: &[Vec<u8>]) -> io::Result<()> {
    let draft = copy_file(dir).with_extension("new");
    let mut file = File::create(&draft)?;
    file.write_all(&COPY_FORMAT.encode(&(start, batches)))?;
    file.sync_all()?;
    fs::rename(draft, copy_file(dir))
}

fn load_copy(dir: &LocalDir) -> Result<Option<JournalCopy>, Error> {
    let path = copy_file(dir);
    if !path.exists() {
        return Ok(None);
    }
    let bytes = fs::read(&path).map_err(Error::io("read", &path))?;
    COPY_FORMAT.decode(&bytes).map(Some).map_err(|why| Error::broken(format!("cannot read {}: {why}", path.display())))
}

/// Tries the snapshots, newest first, and then the empty ledger, until one leads to the journal's `end`.
async fn longest_whole_part(store: &Store, end: Revision, findings: &mut Vec<String>) -> Result<WholePart, Error> {
    let mut longest = None;
    for start in store.snapshots.revisions().await.map_err(Error::broken)? {
        let mut replica = Replica::with_archive();
        let loaded = match store.snapshots.load(start).await.map_err(Error::broken)? {
            Some(snapshot) => absorb(&mut replica, &Entry::Reset(Some(snapshot)))?,
            None => false,
        };
        if !loaded {
            findings.push(format!("the snapshot of batch {start} is damaged"));
            continue;
        }
        let part = replay(store, replica).await?;
        if part.replica.revision() >= end {
            return Ok(part);
        }
        longest = Some(longer(longest, part));
    }
    Ok(longer(longest, replay(store, Replica::with_archive()).await?))
}

fn longer(one: Option<WholePart>, other: WholePart) -> WholePart {
    match one {
        Some(one) if one.replica.revision() >= other.replica.revision() => one,
        _ => other,
    }
}

/// Applies batches to `replica` until one is missing or damaged.
async fn replay(store: &Store, mut replica: Replica) -> Result<WholePart, Error> {
    let start = replica.revision();
    let mut batches = Vec::new();
    loop {
        let read = store.journal.read_after(replica.revision()).await.map_err(Error::broken)?;
        if read.is_empty() {
            return Ok(WholePart { start, batches, replica });
        }
        for batch in read {
            let entry = Entry::Batch(replica.revision().next(), batch.clone());
            if !absorb(&mut replica, &entry)? {
                return Ok(WholePart { start, batches, replica });
            }
            batches.push(batch);
        }
    }
}

/// Returns whether the entry is whole. What a newer release has written is an error, because it must never be dropped.
fn absorb(replica: &mut Replica, entry: &Entry) -> Result<bool, Error> {
    match replica.absorb(entry) {
        Ok(_) => Ok(true),
        Err(StoreError::Batch(_, Damaged) | StoreError::Snapshot(Damaged) | StoreError::Diverged(_)) => Ok(false),
        Err(error) => Err(Error::broken(error)),
    }
}
