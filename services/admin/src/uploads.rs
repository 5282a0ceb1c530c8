//! The lines of `--each-line` jobs, and the files of `--ship`. They are kept in the object store a page at a time, outside the journal.

use std::{
    cell::RefCell,
    collections::{BTreeSet, VecDeque},
    rc::Rc,
    time::Duration,
};

use neap_bus::{Fault, ObjectStore, wall};
use neap_ledger::{Job, Ledger};
use neap_messages::{
    Ask, Code, Launch, LinePage, Lines, Memory, Piece, Refusal, TaskIndex, Token, UserName,
    admin::{Ship, Upload},
    limits,
    stored::Format,
};
use serde::{Serialize, de::DeserializeOwned};

use crate::handlers::unavailable;

const FORMAT: Format = Format(1);
const PAGES_CACHED: usize = 8;
/// An upload that no job refers to is left alone for this long, since its job may be on the way.
const KEEP_UNCLAIMED_FOR: Duration = Duration::from_secs(3600);

pub struct Uploads {
    objects: ObjectStore,
    /// The pages of lines that were fetched last, newest first, each with its object's name.
    cache: RefCell<VecDeque<(String, Rc<LinePage>)>>,
}

/// Where a job's lines are stored. The owner is part of each object's name, so nobody can read or replace those of another user.
pub struct LineSource {
    owner: UserName,
    lines: Lines,
}

impl LineSource {
    pub fn of(job: &Job) -> Option<Self> {
        Self::of_launch(job, &job.spec.work.launch)
    }

    pub fn of_launch(job: &Job, launch: &Launch) -> Option<Self> {
        Some(Self { owner: job.owner.clone(), lines: launch.lines.clone()? })
    }
}

/// The common prefix of the names of one upload's objects.
fn folder(owner: &UserName, upload: Token) -> String {
    // '@' is the one character of a user's name that the object store refuses.
    format!("{}/{upload}", owner.as_str().replace('@', "="))
}

impl Uploads {
    pub fn new(objects: ObjectStore) -> Self {
        Self { objects, cache: RefCell::default() }
    }

    pub async fn put(&self, owner: &UserName, Upload { upload, page }: Upload) -> Result<(), Refusal> {
        let bytes: usize = page.lines.iter().map(|line| line.len() + 1).sum();
        if bytes > limits::PAGE_BYTES {
            let limit = Memory(limits::PAGE_BYTES as u64);
            return Err(Code::TooLarge.because(format!("a page of lines is limited to {limit}")));
        }
        let name = format!("{}/{}", folder(owner, upload), page.first);
        self.store(&name, &page).await
    }

    /// The page that holds the line of task `index`.
    pub async fn page(&self, source: &LineSource, index: TaskIndex) -> Result<Rc<LinePage>, Refusal> {
        let missing = || Code::NotFound.because(format!("line {index} of the job's input is not in the store"));
        let first = source.lines.page_of(index).ok_or_else(missing)?;
        let name = format!("{}/{first}", folder(&source.owner, source.lines.upload));
        if let Some((_, page)) = self.cache.borrow().iter().find(|(cached, _)| *cached == name) {
            return Ok(page.clone());
        }
        let page = Rc::new(self.get::<LinePage>(&name).await?.ok_or_else(missing)?);
        let mut cache = self.cache.borrow_mut();
        cache.push_front((name, page.clone()));
        cache.truncate(PAGES_CACHED);
        Ok(page)
    }

    pub async fn put_piece(&self, owner: &UserName, Ship { upload, number, piece }: Ship) -> Result<(), Refusal> {
        let max_pieces = limits::SHIPMENT_BYTES / limits::PAGE_BYTES;
        if piece.bytes.len() > limits::PAGE_BYTES || number as usize >= max_pieces {
            let piece = Memory(limits::PAGE_BYTES as u64);
            let all = Memory(limits::SHIPMENT_BYTES as u64);
            return Err(Code::TooLarge.because(format!("shipped files are limited to {all}, in pieces of {piece}")));
        }
        let name = format!("{}/{number}", folder(owner, upload));
        self.store(&name, &piece).await
    }

    pub async fn piece(&self, owner: &UserName, upload: Token, number: u32) -> Result<Piece, Refusal> {
        let piece = self.get(&format!("{}/{number}", folder(owner, upload))).await?;
        piece.ok_or_else(|| Code::NotFound.because("the job's shipped files are not in the store"))
    }

    async fn get<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, Refusal> {
        let Some(bytes) = self.objects.get(name).await.map_err(unavailable)? else { return Ok(None) };
        FORMAT
            .decode(&bytes)
            .map(Some)
            .map_err(|why| Code::Invalid.because(format!("cannot read the job's input: {why}")))
    }

    async fn store(&self, name: &str, page: &impl Serialize) -> Result<(), Refusal> {
        if self.objects.bytes().await.map_err(unavailable)? >= limits::UPLOADS_BYTES {
            let limit = Memory(limits::UPLOADS_BYTES);
            return Err(Code::OverLimit
                .because(format!("jobs' lines and shipped files have reached their limit of {limit} together")));
        }
        self.objects.put(name, &FORMAT.encode(page)).await.map_err(unavailable)
    }

    /// The folders that jobs in the ledger refer to.
    pub fn claimed(ledger: &Ledger) -> BTreeSet<String> {
        let mut claimed = BTreeSet::new();
        for job in ledger.jobs().values() {
            // Shipped files are large, so they are kept only while a task may still need them.
            let may_run = job.ended.is_none() || job.counts().failed > 0;
            let asks = job.asks.values().map(|progress| &progress.ask).chain([&job.spec.work]);
            for Ask { launch, .. } in asks {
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

    /// Deletes the objects that are in none of the `claimed` folders, unless they are new.
    pub async fn sweep(&self, claimed: &BTreeSet<String>) -> Result<(), Fault> {
        for (name, written) in self.objects.list().await? {
            let is_claimed = name.rsplit_once('/').is_some_and(|(folder, _)| claimed.contains(folder));
            if !is_claimed && wall().since(written) > KEEP_UNCLAIMED_FOR {
                self.objects.delete(&name).await?;
            }
        }
        Ok(())
    }
}
