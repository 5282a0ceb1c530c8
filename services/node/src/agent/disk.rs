//! The agent's disk thread, which writes the node's state and reads the node's file.
//!
//! The agent never waits for it, so a slow or stuck disk delays no lease, heartbeat or preemption.

use std::{io, sync::mpsc, thread};

use neap_keeper::NodeDir;
use neap_messages::journal::Mark;
use tokio::sync::oneshot;
use tracing::warn;

use super::{Reload, Saved, state};
use crate::Settings;

/// The agent's end of the queue. The agent has at most one job of each kind in it.
#[derive(Clone)]
pub struct Disk(mpsc::Sender<Job>);

enum Job {
    Save(Box<Saved>, oneshot::Sender<()>),
    SaveMark(Mark, oneshot::Sender<()>),
    ReadConfig(oneshot::Sender<Result<Settings, String>>),
}

impl Disk {
    pub fn start(dir: NodeDir, reload: Reload) -> io::Result<Self> {
        let (jobs, queue) = mpsc::channel();
        thread::Builder::new().name("agent-disk".into()).spawn(move || {
            for job in queue {
                match job {
                    Job::Save(saved, done) => {
                        if let Err(fault) = state::save(&dir, &saved) {
                            warn!("{fault}; the change holds, but would not survive a restart");
                        }
                        _ = done.send(());
                    }
                    Job::SaveMark(mark, done) => {
                        state::save_mark(&dir, mark);
                        _ = done.send(());
                    }
                    Job::ReadConfig(answer) => _ = answer.send(reload()),
                }
            }
        })?;
        Ok(Self(jobs))
    }

    pub async fn save(self, saved: Box<Saved>) {
        self.run(|done| Job::Save(saved, done)).await;
    }

    pub async fn save_mark(self, mark: Mark) {
        self.run(|done| Job::SaveMark(mark, done)).await;
    }

    pub async fn read_config(self) -> Result<Settings, String> {
        self.run(Job::ReadConfig).await
    }

    async fn run<T>(self, job: impl FnOnce(oneshot::Sender<T>) -> Job) -> T {
        let (answer, answered) = oneshot::channel();
        _ = self.0.send(job(answer));
        answered.await.expect("the disk thread runs for as long as the agent")
    }
}
