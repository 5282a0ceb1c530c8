//! The lines of `--each-line` jobs, the files of `--ship`, and logins for registries. They are kept in the object store a
//! page at a time, outside the journal.

mod cache;
mod quota;

use std::{
    cell::RefCell,
    collections::BTreeSet,
    rc::Rc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use neap_bus::{ANSWER_WITHIN, Fault, ObjectStore, now, wall};
use neap_ledger::{Job, Ledger};
use neap_messages::{
    Code, JobId, LinePage, Lines, Memory, Refusal, Shipment, TaskIndex, Timestamp, Token, UserName,
    admin::{Ship, Upload},
    limits,
    stored::Format,
};
use serde::{Deserialize, Serialize};
use tokio::{sync::Semaphore, time::sleep};

use self::{
    cache::{Cache, Key},
    quota::Quota,
};
use crate::handlers::unavailable;

const FORMAT: Format = Format(1);
/// An upload that no job refers to is left alone for this long, since its job may be on the way.
const KEEP_UNCLAIMED_FOR: Duration = Duration::from_secs(3600);
/// The newest failed jobs keep this many bytes of shipped files. Without a bound they would use up their owners' quotas.
const KEPT_FOR_RETRIES: u64 = 2 << 30;
/// NATS drops a client for which 64 MiB wait, and admin reads the journal on the same connection.
const MAX_CONCURRENT_READS: usize = 32;

pub struct Uploads {
    objects: ObjectStore,
    cache: Rc<RefCell<Cache>>,
    read_permits: Semaphore,
    quota: Quota,
}

/// The job for which an input is read. Its owner is part of each object's name, so nobody can read or replace the inputs of
/// another user.
pub struct Reader {
    owner: UserName,
    job: JobId,
    submitted: Timestamp,
}

impl Reader {
    pub fn of(job: &Job) -> Self {
        Self { owner: job.owner.clone(), job: job.id, submitted: job.submitted }
    }
}

/// A [`Piece`](neap_messages::Piece) whose bytes stay in the cache. Each node asks for thousands, so a copy counts.
#[derive(Serialize, Deserialize)]
pub struct SharedPiece<B> {
    bytes: B,
}

fn decode<'a, T: Deserialize<'a>>(stored: &'a [u8]) -> Result<T, Refusal> {
    FORMAT.decode(stored).map_err(|why| Code::Invalid.because(format!("cannot read the job's input: {why}")))
}

fn user_folder(owner: &UserName) -> String {
    // '@' is the one character of a user's name that 0.1.0 cannot have in an object's name.
    owner.as_str().replace('@', "=")
}

/// The common prefix of the names of one upload's objects.
fn folder(owner: &UserName, upload: Token) -> String {
    format!("{}/{upload}", user_folder(owner))
}

fn object_name(owner: &UserName, upload: Token, number: u32) -> String {
    format!("{}/{number}", folder(owner, upload))
}

fn may_be_retried(job: &Job) -> bool {
    job.ended.is_some() && (job.counts().failed > 0 || job.skipped().is_some())
}

fn lost(what: &str) -> Refusal {
    Code::NotFound
        .because(format!("{what} is not in the store: it was never uploaded, has expired, or NATS has lost it"))
}

impl Uploads {
    pub fn new(objects: ObjectStore) -> Self {
        let cache = Rc::new(RefCell::new(Cache::default()));
        actix::spawn(keep_expiring(cache.clone()));
        Self { objects, cache, read_permits: Semaphore::new(MAX_CONCURRENT_READS), quota: Quota::default() }
    }

    pub async fn put(&self, owner: &UserName, Upload { upload, page }: Upload) -> Result<(), Refusal> {
        let bytes: usize = page.lines.iter().map(|line| line.len() + 1).sum();
        if bytes > limits::PAGE_BYTES {
            let limit = Memory(limits::PAGE_BYTES as u64);
            return Err(Code::TooLarge.because(format!("a page of lines is limited to {limit}")));
        }
        self.store(owner, upload, page.first.0, &page).await
    }

    pub async fn put_piece(&self, owner: &UserName, Ship { upload, number, piece }: Ship) -> Result<(), Refusal> {
        let max_pieces = limits::SHIPMENT_BYTES / limits::PAGE_BYTES;
        if piece.bytes.len() > limits::PAGE_BYTES || number as usize >= max_pieces {
            let piece = Memory(limits::PAGE_BYTES as u64);
            let all = Memory(limits::SHIPMENT_BYTES as u64);
            return Err(Code::TooLarge.because(format!("shipped files are limited to {all}, in pieces of {piece}")));
        }
        self.store(owner, upload, number, &piece).await
    }

    async fn store(&self, owner: &UserName, upload: Token, number: u32, value: &impl Serialize) -> Result<(), Refusal> {
        let bytes = FORMAT.encode(value);
        self.quota.charge(&self.objects, &user_folder(owner), bytes.len() as u64).await?;
        self.objects.put(&object_name(owner, upload, number), &bytes).await.map_err(unavailable)
    }

    /// The page that holds the line of task `index`.
    pub async fn page(&self, reader: &Reader, lines: &Lines, index: TaskIndex) -> Result<LinePage, Refusal> {
        let lost = || lost(&format!("line {index} of the job's input"));
        let first = lines.page_of(index).ok_or_else(lost)?;
        decode(&self.get(reader, lines.upload, first.0).await?.ok_or_else(lost)?)
    }

    pub async fn piece(&self, reader: &Reader, shipment: Shipment, number: u32) -> Result<SharedPiece<Bytes>, Refusal> {
        let stored = self.get(reader, shipment.upload, number).await?;
        let stored = stored.ok_or_else(|| lost(&format!("piece {number} of the job's shipped files")))?;
        let piece: SharedPiece<&[u8]> = decode(&stored)?;
        Ok(SharedPiece { bytes: stored.slice_ref(piece.bytes) })
    }

    /// `None` means that the object is certainly lost.
    async fn get(&self, reader: &Reader, upload: Token, number: u32) -> Result<Option<Bytes>, Refusal> {
        let object = object_name(&reader.owner, upload, number);
        let key = Key { job: reader.job, submitted: reader.submitted, object };
        let slot = self.cache.borrow_mut().slot(&key, now().mono);
        let asked = Instant::now();
        slot.get_or_try_init(|| self.read(&key.object, asked)).await.cloned()
    }

    async fn read(&self, object: &str, asked: Instant) -> Result<Option<Bytes>, Refusal> {
        let _permit = self.read_permits.acquire().await.expect("the semaphore is never closed");
        // Whoever asked has given up by now, and has asked again. Without this, requests would pile up behind a slow store.
        if asked.elapsed() > ANSWER_WITHIN {
            return Err(Code::Unavailable.because("the store is slow to give out jobs' inputs"));
        }
        let bytes = self.objects.get(object).await.map_err(unavailable)?;
        if bytes.is_none() && !self.objects.is_lost(object).await.map_err(unavailable)? {
            return Err(Code::Unavailable.because("the NATS server that answered does not have the job's input yet"));
        }
        Ok(bytes.map(Bytes::from))
    }

    /// The folders that jobs in the ledger refer to.
    pub fn claimed(ledger: &Ledger) -> BTreeSet<String> {
        let mut claimed = Self::claimed_inputs(ledger);
        for job in ledger.jobs().values() {
            if let Some(login) = job.options.image.as_ref().and_then(|image| image.login)
                && (job.ended.is_none() || may_be_retried(job))
            {
                claimed.insert(folder(&job.owner, login));
            }
        }
        claimed
    }

    /// Those of the claimed folders that have lines or shipped files, and no password.
    pub fn claimed_inputs(ledger: &Ledger) -> BTreeSet<String> {
        let mut claimed = BTreeSet::new();
        let mut kept_for_retries = 0;
        for job in ledger.jobs().values().rev() {
            // Shipped files are large, so they are kept only while a task may still need them.
            let may_be_retried = may_be_retried(job);
            if may_be_retried && let Some(ship) = job.spec.work.launch.without_env().ship {
                kept_for_retries += u64::from(ship.pieces) * limits::PAGE_BYTES as u64;
            }
            let may_run = job.ended.is_none() || (may_be_retried && kept_for_retries <= KEPT_FOR_RETRIES);
            for launch in job.all_asks().map(|ask| ask.launch.without_env()) {
                if let Some(lines) = &launch.lines {
                    claimed.insert(folder(&job.owner, lines.upload));
                }
                if may_run && let Some(ship) = launch.ship {
                    claimed.insert(folder(&job.owner, ship.upload));
                }
            }
        }
        claimed
    }

    /// Deletes all that is in none of the `claimed` folders, unless it is new.
    pub async fn sweep(&self, claimed: &BTreeSet<String>) -> Result<(), Fault> {
        self.objects.sweep(claimed, Timestamp(wall().0 - KEEP_UNCLAIMED_FOR)).await?;
        self.quota.forget_measurements();
        Ok(())
    }
}

/// Gives the cache's memory back when nobody reads.
async fn keep_expiring(cache: Rc<RefCell<Cache>>) {
    loop {
        sleep(cache::KEPT_FOR).await;
        cache.borrow_mut().expire(now().mono);
    }
}

#[cfg(test)]
mod tests {
    use neap_ledger::{Draft, Record, Replica};
    use neap_messages::{
        JobSpec, Launch,
        image::Image,
        master::Tenure,
        upgrade::{JobOptions, Level},
    };

    use super::*;

    #[test]
    fn a_registry_login_is_kept_until_its_job_has_ended_and_is_not_among_the_inputs_of_a_backup() {
        let owner: UserName = "ada".parse().unwrap();
        let login = Token::random();
        let mut image = Image::new("tool".into(), format!("sha256:{}", "0".repeat(64)).parse().unwrap());
        image.login = Some(login);
        let mut options = JobOptions::default();
        options.image = Some(image.into());
        let spec = JobSpec::new(Launch::new(["true"])).into();

        let mut replica = Replica::default();
        let mut draft = Draft::new(Token::default(), Timestamp::default());
        replica.write(&mut draft, Record::LevelRaised { level: Level::TWO, by: None });
        replica.write(&mut draft, Record::Submitted { owner: owner.clone(), spec, options });
        replica.write(&mut draft, Record::Opened { job: JobId(1), tenure: Tenure::claim(None, Token::default()) });
        assert_eq!(Uploads::claimed(replica.ledger()), [folder(&owner, login)].into());
        assert!(Uploads::claimed_inputs(replica.ledger()).is_empty());

        replica.write(&mut draft, Record::Cancelled { job: JobId(1), tasks: None, by: owner });
        assert!(Uploads::claimed(replica.ledger()).is_empty());
    }
}
