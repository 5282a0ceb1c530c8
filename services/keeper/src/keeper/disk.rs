//! The disk thread, which writes logs, records and size files, and removes cgroups.
//!
//! It does its jobs in order, and the main thread never waits for it. If the disk is stuck, tasks block on their full
//! pipes and their ends are not reported, but they are still stopped and killed. The queue stays short all the same: a
//! container has only a few jobs in it, and its room is not given to another until its end has been reported.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
    sync::{self, Arc},
    thread,
};

use neap_keeper_core::Input;
use neap_messages::{Attempt, ContainerId, Resources, resize::ResizeSignal};
use tokio::{sync::mpsc, task::LocalSet};
use tracing::warn;

use super::{
    Event,
    output::{Capture, Output, SavedOutput},
    records::{self, CpuCounter},
    scratch, size_file,
};
use crate::{
    Settings,
    isolation::Group,
    program::FileId,
    protocol::{Kept, note_log_bytes},
    stderr,
};

/// The main thread's end of the queue.
pub struct Disk {
    jobs: mpsc::UnboundedSender<Job>,
    has_jobs_behind_suspend: bool,
}

enum Job {
    Capture(ContainerId, Attempt, Output),
    SaveRecord(Box<Kept>, Option<CpuCounter>),
    DeleteRecord(ContainerId),
    AnnounceSize { id: ContainerId, size: Resources, signal: Option<ResizeSignal>, group: Arc<dyn Group> },
    Finish { record: Box<Kept>, group: Option<Arc<dyn Group>> },
    RemoveGroups(Vec<Arc<dyn Group>>),
    Suspend { program: PathBuf },
}

/// The disk thread stands still until this is dropped. All that it has read from the pipes is in the logs.
pub struct Suspension {
    pub outputs: BTreeMap<ContainerId, SavedOutput>,
    /// The file that is at the keeper's path.
    pub program: Option<FileId>,
    /// Whether the thread that writes the keeper's own log is idle.
    pub is_log_written: bool,
    _resume: sync::mpsc::Sender<()>,
}

impl Disk {
    pub fn start(settings: Arc<Settings>, events: mpsc::UnboundedSender<Event>) -> io::Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let (jobs, mut queue) = mpsc::unbounded_channel();
        thread::Builder::new().name("keeper-disk".into()).spawn(move || {
            let mut thread = DiskThread { settings, events, captures: BTreeMap::new() };
            LocalSet::new().block_on(&runtime, async move {
                while let Some(job) = queue.recv().await {
                    thread.run(job);
                }
            });
        })?;
        Ok(Self { jobs, has_jobs_behind_suspend: false })
    }

    pub fn capture(&mut self, id: ContainerId, attempt: Attempt, output: Output) {
        self.send(Job::Capture(id, attempt, output));
    }

    pub fn save_record(&mut self, record: Box<Kept>, counter: Option<CpuCounter>) {
        self.send(Job::SaveRecord(record, counter));
    }

    pub fn delete_record(&mut self, id: ContainerId) {
        self.send(Job::DeleteRecord(id));
    }

    /// Answered by [`Input::SizeAnnounced`].
    pub fn announce_size(
        &mut self,
        id: ContainerId,
        size: Resources,
        signal: Option<ResizeSignal>,
        group: Arc<dyn Group>,
    ) {
        self.send(Job::AnnounceSize { id, size, signal, group });
    }

    /// Answered by [`Input::Finished`].
    pub fn finish(&mut self, record: Box<Kept>, group: Option<Arc<dyn Group>>) {
        self.send(Job::Finish { record, group });
    }

    pub fn remove_groups(&mut self, groups: Vec<Arc<dyn Group>>) {
        if !groups.is_empty() {
            self.send(Job::RemoveGroups(groups));
        }
    }

    /// Answered by [`Event::DiskSuspended`], once all earlier jobs are done.
    pub fn suspend(&mut self, program: &Path) {
        self.send(Job::Suspend { program: program.into() });
        self.has_jobs_behind_suspend = false;
    }

    /// Whether any job has been queued since the last [`Self::suspend`].
    pub fn has_jobs_behind_suspend(&self) -> bool {
        self.has_jobs_behind_suspend
    }

    fn send(&mut self, job: Job) {
        self.has_jobs_behind_suspend = true;
        _ = self.jobs.send(job);
    }
}

struct DiskThread {
    settings: Arc<Settings>,
    events: mpsc::UnboundedSender<Event>,
    captures: BTreeMap<ContainerId, Capture>,
}

impl DiskThread {
    fn run(&mut self, job: Job) {
        let dir = &self.settings.dir;
        match job {
            Job::Capture(id, attempt, output) => {
                match Capture::start(output, &dir.logs(attempt), self.settings.log_cap) {
                    Ok(capture) => _ = self.captures.insert(id, capture),
                    Err(error) => warn!("cannot keep the output of {}/{}: {error}", attempt.job, attempt.index),
                }
            }
            Job::SaveRecord(record, counter) => records::save(dir, &record, counter),
            Job::DeleteRecord(id) => records::delete(dir, id),
            Job::AnnounceSize { id, size, signal, group } => {
                size_file::announce(&dir.size_file(id), &size, signal, &*group);
                _ = self.events.send(Event::Input(Input::SizeAnnounced(id)));
            }
            Job::Finish { mut record, group } => {
                let id = record.id;
                let log_bytes = self.captures.remove(&id).map_or(0, Capture::finish);
                drop(group);
                _ = fs::remove_file(dir.size_file(id));
                scratch::discard(&dir.scratch(id));
                scratch::discard(&dir.overlay(id));
                if let Some(status) = &mut record.status {
                    note_log_bytes(status, log_bytes);
                }
                records::save(dir, &record, None);
                _ = self.events.send(Event::Input(Input::Finished { id, log_bytes }));
            }
            Job::RemoveGroups(groups) => drop(groups),
            Job::Suspend { program } => {
                let program = FileId::at(program).ok();
                let is_log_written = stderr::flush();
                let outputs = self.captures.iter().map(|(id, capture)| (*id, capture.save())).collect();
                let (resume, resumed) = sync::mpsc::channel();
                let suspension = Suspension { outputs, program, is_log_written, _resume: resume };
                _ = self.events.send(Event::DiskSuspended(suspension));
                _ = resumed.recv();
            }
        }
    }
}
