//! Bringing a job's output from its nodes to this terminal, as it is written.

use std::{
    collections::BTreeMap,
    io::{self, Write},
    mem,
};

use indicatif::ProgressBar;
use neap_messages::{
    Code, Indices, JobId, Memory, Millis, Reason, Refusal, State, TaskIndex,
    admin::{Logs, Status, TaskFilter, Wait},
    limits,
    logs::{Chunk, Cursor, Output, Streams},
    view::{JobView, TaskView},
};

use crate::{client::Client, failure::Outcome, show};

pub struct Relay<'a> {
    pub client: &'a Client,
    pub job: JobId,
    /// All of them, if none are named.
    pub tasks: Option<Indices>,
    pub mode: Mode,
    /// Keep the lines of different tasks apart.
    pub whole_lines: bool,
    pub sink: Sink,
    pub progress: Progress,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// What the latest attempts have written so far.
    Once,
    Follow,
    /// Every attempt, as the reader that the tasks wait for.
    Attached,
}

pub enum Sink {
    /// The bar is hidden while something is printed. Standard output may be needed for JSON.
    Terminal {
        bar: ProgressBar,
        all_to_stderr: bool,
    },
    Gather(BTreeMap<TaskIndex, Gathered>),
}

#[derive(Default)]
pub struct Gathered {
    pub text: Streams<Vec<u8>>,
    pub lost: u64,
}

#[derive(Default)]
pub struct Progress {
    done: Indices,
    open: BTreeMap<TaskIndex, Position>,
    /// Whether any output was dropped before it could be read.
    pub incomplete: bool,
    /// Whether the last pass found any output.
    flowing: bool,
    pause: Millis,
}

#[derive(Default)]
struct Position {
    attempt: u32,
    offsets: Streams<u64>,
    /// The start of a line whose end has not come yet.
    held: Streams<Vec<u8>>,
}

pub struct Pass {
    pub job: JobView,
    /// The tasks whose last output came in this pass.
    pub finished: Vec<TaskView>,
    pub complete: bool,
}

pub enum Stopped {
    Refused(Refusal),
    CannotWrite(io::Error),
}

impl From<Refusal> for Stopped {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl Relay<'_> {
    /// Copies what is new from each task.
    pub async fn pass(&mut self) -> Result<Pass, Stopped> {
        let (tasks, except) = (self.tasks.clone(), self.progress.done.clone());
        let mut filter = TaskFilter { attempted: tasks.is_none(), tasks, except, ..TaskFilter::default() };
        let (mut finished, mut first_seen) = (Vec::new(), None);
        self.progress.flowing = false;
        loop {
            let page = self.client.keep_asking(Status { job: self.job.into(), filter: filter.clone() }).await?;
            // Only if the job had ended before the first page has every task been seen at its end.
            let ended = first_seen.get_or_insert(page.job.state).is_final();
            for task in page.tasks {
                self.copy(&task).await?;
                if task.state.is_final() {
                    self.progress.done.insert(task.index);
                    finished.push(task);
                }
            }
            let Some(next) = page.next else {
                let complete = ended || self.tasks.as_ref().is_some_and(|tasks| tasks.is_subset(&self.progress.done));
                return Ok(Pass { job: page.job, finished, complete });
            };
            filter.from = next;
        }
    }

    /// Waits a little, and longer the quieter the job is. The job's end cuts it short.
    pub async fn rest(&mut self) -> Result<(), Refusal> {
        let Progress { pause, flowing, .. } = &mut self.progress;
        *pause = Millis(if *flowing { 5 } else { (pause.0 * 3 / 2).clamp(10, 200) });
        self.client.keep_asking(Wait { job: self.job.into(), wait: *pause }).await.map(drop)
    }

    async fn copy(&mut self, task: &TaskView) -> Result<(), Stopped> {
        let first = if self.mode == Mode::Attached { 1 } else { task.attempt.max(1) };
        let mut position =
            self.progress.open.remove(&task.index).unwrap_or(Position { attempt: first, ..Position::default() });
        while position.attempt <= task.attempt {
            let is_latest = position.attempt == task.attempt;
            let is_over = !is_latest || task.state != State::Running || task.ended.is_some();
            if !(is_latest && is_over && task.log_bytes == Some(0)) {
                self.read(task, &mut position, is_over).await?;
            }
            if !is_over && self.mode != Mode::Once {
                break;
            }
            self.emit(task.index, mem::take(&mut position.held)).await?;
            position = Position { attempt: position.attempt + 1, ..Position::default() };
        }
        if !task.state.is_final() {
            self.progress.open.insert(task.index, position);
        }
        Ok(())
    }

    /// Reads up to where the attempt had got when this began, so that one that writes flat out starves no other.
    async fn read(&mut self, task: &TaskView, position: &mut Position, is_over: bool) -> Result<(), Stopped> {
        let mut goal = None;
        loop {
            let Some(Output { stdout, stderr }) = self.fetch(task, position, is_over).await? else { return Ok(()) };
            let goal = *goal.get_or_insert(Streams { stdout: stdout.end, stderr: stderr.end });
            let stalled = stdout.bytes.is_empty() && stderr.bytes.is_empty();
            self.progress.flowing |= !stalled;
            let Position { offsets, held, .. } = position;
            let stdout = self.take(task.index, "stdout", stdout, &mut offsets.stdout, &mut held.stdout);
            let stderr = self.take(task.index, "stderr", stderr, &mut offsets.stderr, &mut held.stderr);
            self.emit(task.index, Streams { stdout, stderr }).await?;
            if stalled || (offsets.stdout >= goal.stdout && offsets.stderr >= goal.stderr) {
                let missing = task.log_bytes.unwrap_or(0).saturating_sub(offsets.stdout + offsets.stderr);
                if is_over && position.attempt == task.attempt && missing > 0 {
                    self.lose(task.index, missing, "of its output are no longer on its node");
                }
                return Ok(());
            }
        }
    }

    /// `None` if the node cannot be reached. A follower tries again later, or says what it had to leave out.
    async fn fetch(&self, task: &TaskView, position: &Position, is_over: bool) -> Result<Option<Output>, Refusal> {
        let cursor = Cursor { from: position.offsets, tail: None, consume: self.mode == Mode::Attached };
        let request = Logs { job: self.job.into(), index: task.index, attempt: Some(position.attempt), cursor };
        let worth_waiting = (is_over || self.mode == Mode::Once) && !(is_over && task.reason == Some(Reason::NodeLost));
        let answer = if worth_waiting { self.client.ask(request).await } else { self.client.ask_once(request).await };
        match answer {
            Err(refusal) if self.mode != Mode::Once && refusal.code != Code::Denied => {
                if is_over {
                    self.note(&format!("some output of task {}/{} may be missing: {refusal}", self.job, task.index));
                }
                Ok(None)
            }
            answer => answer.map(Some),
        }
    }

    /// Moves past a chunk, and returns what of it is ready to be printed.
    fn take(&mut self, index: TaskIndex, stream: &str, chunk: Chunk, offset: &mut u64, held: &mut Vec<u8>) -> Vec<u8> {
        if chunk.offset > *offset {
            self.lose(index, chunk.offset - *offset, &format!("of its {stream} were dropped at the log's cap"));
        }
        *offset = chunk.next;
        held.extend(chunk.bytes);
        let whole = held.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
        let ready = if self.whole_lines && held.len() - whole < limits::PAGE_BYTES { whole } else { held.len() };
        held.drain(..ready).collect()
    }

    fn lose(&mut self, index: TaskIndex, bytes: u64, what: &str) {
        self.note(&format!("task {}/{index}: {bytes} bytes ({}) {what}", self.job, Memory(bytes)));
        self.progress.incomplete = true;
        if let Sink::Gather(tasks) = &mut self.sink {
            tasks.entry(index).or_default().lost += bytes;
        }
    }

    pub fn note(&self, text: &str) {
        match &self.sink {
            Sink::Terminal { bar, .. } => bar.suspend(|| show::note(text)),
            Sink::Gather(_) => show::note(text),
        }
    }

    async fn emit(&mut self, index: TaskIndex, Streams { stdout, stderr }: Streams<Vec<u8>>) -> Result<(), Stopped> {
        match &mut self.sink {
            Sink::Gather(tasks) => {
                let text = &mut tasks.entry(index).or_default().text;
                text.stdout.extend(stdout);
                text.stderr.extend(stderr);
                Ok(())
            }
            Sink::Terminal { .. } if stdout.is_empty() && stderr.is_empty() => Ok(()),
            Sink::Terminal { bar, all_to_stderr } => {
                let (bar, all_to_stderr) = (bar.clone(), *all_to_stderr);
                let print = move || {
                    let out: &mut dyn Write = if all_to_stderr { &mut io::stderr() } else { &mut io::stdout() };
                    out.write_all(&stdout).and_then(|()| out.flush()).and_then(|()| io::stderr().write_all(&stderr))
                };
                // On another thread, so that signals are seen while a slow reader blocks it.
                let printed = tokio::task::spawn_blocking(move || bar.suspend(print)).await;
                printed.unwrap_or_else(|error| Err(error.into())).map_err(Stopped::CannotWrite)
            }
        }
    }
}

impl Stopped {
    pub fn into_outcome(self) -> Outcome {
        match self {
            Self::Refused(refusal) => Err(refusal.into()),
            Self::CannotWrite(error) => show::cannot_write(&error),
        }
    }
}
