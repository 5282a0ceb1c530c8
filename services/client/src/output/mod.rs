//! Reading a job's output from its nodes, as it is written.

mod fetch;
mod position;
mod tail;

use std::{collections::BTreeMap, io, mem};

use neap_messages::{
    Attempt, Counts, Indices, JobId, Millis, Refusal, TaskIndex,
    admin::{Status, TaskFilter},
    incidents::{Incidents, Restart},
    limits,
    logs::{Chunk, Output, Streams, TaskRead},
    view::{JobView, TaskView},
};

use self::position::{Position, StreamPosition};
use crate::{
    client::Client,
    repeats::{Diverged, Repeats},
    sink::{Gap, GapCause, Sink},
};

/// How much of a job's output is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ReadMode {
    /// What each task's latest attempt has written so far.
    Once,
    /// The same, and all that follows until the tasks have ended.
    Follow,
    /// Every attempt from the first, but what an interrupted attempt has written to standard output comes only once.
    /// If the job was submitted with `attached`, a task whose log is full waits for this reader.
    Attached,
}

/// What one [`OutputReader::pass`] found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Pass {
    /// The job, as it was at the end of the pass.
    pub job: JobView,
    /// The tasks whose last output came in this pass.
    pub finished: Vec<TaskView>,
    /// Whether all the wanted tasks have ended and have been read to their end.
    pub complete: bool,
    /// The job's restarts and the like, as they were at the end of the pass.
    pub incidents: Incidents,
    /// The wanted tasks' attempts that are running.
    pub running: Vec<Attempt>,
}

/// Why an [`OutputReader`] has stopped.
#[derive(Debug, thiserror::Error)]
pub enum OutputError {
    /// The cluster refused a request, or stayed out of reach.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// The sink failed.
    #[error("cannot write the output: {0}")]
    CannotWrite(#[from] io::Error),
}

/// Copies the output of a job's tasks into a [`Sink`].
pub struct OutputReader<S> {
    client: Client,
    job: JobId,
    /// `None` is all the job's tasks.
    wanted: Option<Indices>,
    mode: ReadMode,
    whole_lines: bool,
    /// The only attempt of each task that is read.
    attempt: Option<u32>,
    last_lines: Option<usize>,
    sink: S,
    /// The tasks that have ended and have been read to their end.
    done: Indices,
    positions: BTreeMap<TaskIndex, Position>,
    has_lost_output: bool,
    last_pass_found_output: bool,
    pause: Millis,
    /// Answers that have come ahead of their tasks' turn, each with its request.
    fetched: BTreeMap<TaskIndex, (TaskRead, Output)>,
    /// An admin of 0.1.0 reads one log at a time, and cannot wait for output.
    is_admin_old: bool,
    /// The job's counts, and the attempts that were running, at the last pass.
    counts: Counts,
    running: Vec<Attempt>,
}

impl<S: Sink> OutputReader<S> {
    /// A reader of all the job's tasks.
    pub fn new(client: &Client, job: JobId, mode: ReadMode, sink: S) -> Self {
        Self {
            client: client.clone(),
            job,
            wanted: None,
            mode,
            whole_lines: false,
            attempt: None,
            last_lines: None,
            sink,
            done: Indices::default(),
            positions: BTreeMap::new(),
            has_lost_output: false,
            last_pass_found_output: false,
            pause: Millis(0),
            fetched: BTreeMap::new(),
            is_admin_old: false,
            counts: Counts::default(),
            running: Vec::new(),
        }
    }

    /// Reads only these tasks.
    #[must_use]
    pub fn only(self, tasks: Indices) -> Self {
        Self { wanted: Some(tasks), ..self }
    }

    /// Reads only the attempt with this number, of those tasks that have had it.
    #[must_use]
    pub fn of_attempt(self, attempt: u32) -> Self {
        Self { attempt: Some(attempt), ..self }
    }

    /// Of what each task has written so far, reads only this many lines at the end of each stream.
    #[must_use]
    pub fn last_lines(self, lines: usize) -> Self {
        Self { last_lines: Some(lines), ..self }
    }

    /// Holds a line back until its end has come, so that a sink can mix the output of several tasks.
    #[must_use]
    pub fn in_whole_lines(self) -> Self {
        Self { whole_lines: true, ..self }
    }

    /// Whether any output was lost before it could be read, or is mixed with that of an interrupted attempt.
    pub fn has_lost_output(&self) -> bool {
        self.has_lost_output
    }

    /// Reads all that the mode asks for, and gives the sink back.
    pub async fn read_to_end(mut self) -> Result<S, OutputError> {
        loop {
            let pass = self.pass().await?;
            if pass.complete || self.mode == ReadMode::Once {
                return Ok(self.sink);
            }
            self.rest().await?;
        }
    }

    /// Copies what is new from each task. To watch the job's progress as well, call this and [`Self::rest`] in turn.
    /// If either fails or is dropped before it has returned, the reader may repeat output.
    pub async fn pass(&mut self) -> Result<Pass, OutputError> {
        let mut filter = TaskFilter {
            tasks: self.wanted.clone(),
            attempted: self.wanted.is_none(),
            except: self.done.clone(),
            ..TaskFilter::default()
        };
        let mut finished = Vec::new();
        let mut state_on_first_page = None;
        let mut first_counts = None;
        self.last_pass_found_output = false;
        self.running.clear();
        loop {
            let page = self.client.keep_asking(Status { job: self.job.into(), filter: filter.clone() }).await?;
            // Every task has been seen at its end only if the job had ended before the first page.
            let job_had_ended = state_on_first_page.get_or_insert(page.job.state).is_final();
            let incidents = page.incidents.map(|incidents| *incidents).unwrap_or_default();
            let mut fetches_ahead = true;
            for (place, task) in page.tasks.iter().enumerate() {
                fetches_ahead = fetches_ahead && self.fetch_ahead(&page.tasks[place..]).await;
                self.copy_task(task, &incidents.latest_restarts).await?;
                if task.state.is_final() {
                    self.sink.finish(task.index).await?;
                    self.done.insert(task.index);
                }
            }
            self.fetched.clear();
            finished.extend(page.tasks.into_iter().filter(|task| task.state.is_final()));
            let Some(next) = page.next else {
                let wanted_are_done = self.wanted.as_ref().is_some_and(|wanted| wanted.is_subset(&self.done));
                let complete = job_had_ended || wanted_are_done;
                self.counts = first_counts.unwrap_or(page.job.counts);
                // All that a task writes from now on is new, also if it has yet to start.
                self.last_lines = None;
                return Ok(Pass { job: page.job, finished, complete, incidents, running: self.running.clone() });
            };
            first_counts.get_or_insert(page.job.counts);
            filter.from = next;
        }
    }

    /// Where the reading of a task begins.
    fn start_of(&self, task: &TaskView) -> Position {
        let by_mode = if self.mode == ReadMode::Attached { 1 } else { task.attempt.max(1) };
        Position::start_of(self.attempt.unwrap_or(by_mode))
    }

    async fn copy_task(&mut self, task: &TaskView, restarts: &[Restart]) -> Result<(), OutputError> {
        let mut position = match self.positions.remove(&task.index) {
            Some(position) => position,
            None => self.find_start(task).await?,
        };
        while position.attempt <= task.attempt.min(self.attempt.unwrap_or(u32::MAX)) {
            if position.may_have_more(task) || self.fetched.contains_key(&task.index) {
                self.copy_attempt(task, &mut position).await?;
            }
            if self.mode != ReadMode::Once && !position.has_attempt_ended(task) {
                self.running.push(Attempt { job: self.job, index: task.index, number: position.attempt });
                break;
            }
            position = self.leave_attempt(task, position, restarts).await?;
        }
        if !task.state.is_final() {
            self.positions.insert(task.index, position);
        }
        Ok(())
    }

    /// Passes on the last lines of an attempt of which nothing more is read, and returns the start of the next attempt.
    async fn leave_attempt(
        &mut self,
        task: &TaskView,
        mut position: Position,
        restarts: &[Restart],
    ) -> Result<Position, OutputError> {
        let known = position.is_to_be_repeated(task, restarts);
        let is_repeated = self.mode == ReadMode::Attached && known.unwrap_or(position.may_have_been_interrupted(task));
        let interruptions = position.interruptions + u32::from(known == Some(true));
        let mut next = Position { interruptions, ..Position::start_of(position.attempt + 1) };
        let mut last_line = Vec::new();
        if is_repeated {
            let passed_on = position.repeats.passed_on();
            if passed_on > 0 && !self.sink.start_over(task.index, passed_on) {
                next.repeats = position.repeats.for_rerun();
            }
        } else {
            match position.repeats.skip_known(mem::take(&mut position.stdout.partial_line)) {
                Ok(rest) if !position.repeats.is_behind() => last_line = rest,
                Ok(_) | Err(Diverged) => {
                    self.read_stdout_again(task.index, &mut position);
                    self.copy_attempt(task, &mut position).await?;
                    last_line = mem::take(&mut position.stdout.partial_line);
                }
            }
        }
        self.sink.write(task.index, Streams { stdout: last_line, stderr: position.stderr.partial_line }).await?;
        Ok(next)
    }

    /// The attempt has not repeated what an earlier one wrote, so what was skipped of it is needed after all.
    fn read_stdout_again(&mut self, index: TaskIndex, position: &mut Position) {
        self.report_gap(index, GapCause::Diverged);
        position.stdout = StreamPosition::default();
        position.repeats = Repeats::default();
    }

    /// Reads up to where the attempt had got at the first reply, so that a task that writes flat out starves no other.
    async fn copy_attempt(&mut self, task: &TaskView, position: &mut Position) -> Result<(), OutputError> {
        let mut goal = None;
        loop {
            let read = self.read_at(task.index, position);
            let Some(output) = self.fetch(task, position, read).await? else { return Ok(()) };
            let goal = *goal.get_or_insert(Streams { stdout: output.stdout.end, stderr: output.stderr.end });
            let found_output = !output.is_empty();
            self.last_pass_found_output |= found_output;
            self.pass_on(task.index, output, position).await?;
            let reached_goal = position.stdout.offset >= goal.stdout && position.stderr.offset >= goal.stderr;
            if reached_goal || !found_output {
                break;
            }
        }
        if let Some(written) = position.final_size(task)
            && written > position.bytes_read()
        {
            self.report_gap(task.index, GapCause::Deleted { bytes: written - position.bytes_read() });
        }
        Ok(())
    }

    async fn pass_on(&mut self, index: TaskIndex, output: Output, position: &mut Position) -> io::Result<()> {
        let stdout = self.advance(index, "stdout", output.stdout, &mut position.stdout);
        let stdout = position.repeats.skip_known(stdout).unwrap_or_else(|Diverged| {
            self.read_stdout_again(index, position);
            Vec::new()
        });
        let stderr = self.advance(index, "stderr", output.stderr, &mut position.stderr);
        self.sink.write(index, Streams { stdout, stderr }).await
    }

    /// Moves past a chunk, and returns the bytes that are ready for the sink.
    fn advance(
        &mut self,
        index: TaskIndex,
        stream: &'static str,
        chunk: Chunk,
        position: &mut StreamPosition,
    ) -> Vec<u8> {
        if chunk.offset > position.offset {
            self.report_gap(index, GapCause::Capped { stream, bytes: chunk.offset - position.offset });
        }
        position.offset = chunk.next;
        let unsent = &mut position.partial_line;
        unsent.extend(chunk.bytes);
        let end_of_last_line = unsent.iter().rposition(|byte| *byte == b'\n').map_or(0, |newline| newline + 1);
        // A line that is longer than a page is passed on in pieces, which bounds the memory that it takes.
        let holds_rest_back = self.whole_lines && unsent.len() - end_of_last_line < limits::PAGE_BYTES;
        if holds_rest_back { unsent.drain(..end_of_last_line).collect() } else { mem::take(unsent) }
    }

    fn report_gap(&mut self, index: TaskIndex, cause: GapCause) {
        let gap = Gap { job: self.job, index, cause };
        self.has_lost_output |= gap.bytes() > 0 || gap.cause == GapCause::Diverged;
        self.sink.gap(gap);
    }
}
