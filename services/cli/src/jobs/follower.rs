//! Following the job of `neap run` to its end.

use std::time::{Duration, Instant};

use neap_client::{Client, OutputError, OutputReader, Pass, ReadMode, Sink};
use neap_messages::{
    Attempt, JobId, MasterKind, Reason, State, TaskIndex,
    view::{JobView, TaskView},
};
use tokio::sync::watch;

use super::{news::News, terminal::Terminal};
use crate::{failure::exit, print, words};

/// If no task has started after this long, or tasks are held back, the user is told why.
const EXPLAIN_AFTER: Duration = Duration::from_secs(2);
/// This many failures are shown, and as many successes that have a note.
const ENDINGS_SHOWN: usize = 10;

/// Prints a job's output, and what the user should know of its progress.
pub struct Follower<'a> {
    pub client: &'a Client,
    pub job: JobId,
    pub terminal: &'a Terminal,
    pub is_array: bool,
    pub in_whole_lines: bool,
    /// Is told of the attempt that is running, for a job of one task.
    pub running: watch::Sender<Option<Attempt>>,
}

impl Follower<'_> {
    /// Returns the exit code.
    pub async fn follow(&self, sink: impl Sink) -> Result<u8, OutputError> {
        let Self { terminal, is_array, .. } = *self;
        let mut reader = OutputReader::new(self.client, self.job, ReadMode::Attached, sink);
        if self.in_whole_lines {
            reader = reader.in_whole_lines();
        }
        let bar = &terminal.bar;
        let began = Instant::now();
        let mut may_explain_wait = true;
        let mut may_explain_slowness = true;
        let mut news = News::default();
        let mut failures = 0;
        let mut cut_short = 0;
        let mut code = exit::FAILED;
        loop {
            let pass = reader.pass().await?;
            for sentence in news.since_last(&pass) {
                terminal.note(&sentence);
            }
            let Pass { job, finished, complete, running, .. } = pass;
            if *self.running.borrow() != running.first().copied() {
                self.running.send_replace(running.first().copied());
            }
            for task in &finished {
                // A job's own master, which is task 0, judges what becomes of its workers.
                if job.master != MasterKind::Builtin && task.index != TaskIndex(0) {
                    continue;
                }
                // A gang's members all fail together, and one of them is the cause.
                if job.failed_member.is_some_and(|cause| cause != task.index) {
                    continue;
                }
                code = exit_code(task);
                // If a lone task simply exited, its exit code says enough.
                let needs_note =
                    if is_array { task.state == State::Failed } else { task.reason != Some(Reason::Exited) };
                // A success has a note only if neap has cut something short.
                let was_cut_short = task.state == State::Succeeded && task.note.is_some();
                if needs_note || was_cut_short {
                    let count = if needs_note { &mut failures } else { &mut cut_short };
                    *count += 1;
                    if *count <= ENDINGS_SHOWN {
                        terminal.note(&task.ending(job.id));
                    }
                }
            }
            if complete {
                bar.finish_and_clear();
                let code = conclude(&job, is_array, code);
                return Ok(if code == exit::DONE && reader.has_lost_output() { exit::BROKEN } else { code });
            }
            bar.set_position(job.counts.finished());
            bar.set_message(format!("({} running, {} failed)", job.counts.running, job.counts.failed));
            let any_task_has_started = job.counts.pending < job.counts.total();
            if any_task_has_started {
                may_explain_wait = false;
            }
            if may_explain_wait
                && began.elapsed() > EXPLAIN_AFTER
                && let Some(why) = job.waiting
            {
                terminal.note(&format!("job {} is waiting: {}", job.id, words::waiting(&why)));
                may_explain_wait = false;
            }
            if may_explain_slowness
                && began.elapsed() > EXPLAIN_AFTER
                && let Some(held_back) = &job.held_back
            {
                terminal.note(&print::plain(&format!("job {} is {held_back:#}", job.id)));
                may_explain_slowness = false;
            }
            reader.rest().await?;
        }
    }
}

fn conclude(job: &JobView, is_array: bool, last_code: u8) -> u8 {
    if is_array || job.state == State::Cancelled || job.note.is_some() {
        print::note(&words::verdict(job));
    }
    match job.state {
        State::Succeeded => exit::DONE,
        _ if job.failed_member.is_some() && last_code != exit::DONE => last_code,
        _ if is_array || job.note.is_some() || last_code == exit::DONE => exit::FAILED,
        _ => last_code,
    }
}

fn exit_code(task: &TaskView) -> u8 {
    match (task.exit_code, task.signal) {
        (_, Some(signal)) => exit::killed_by(signal as u8),
        // A task that exits with 0 when it is told to stop has still not succeeded.
        (Some(0), _) if task.state != State::Succeeded => exit::FAILED,
        (Some(code), _) => code as u8,
        (None, None) => exit::BROKEN,
    }
}
