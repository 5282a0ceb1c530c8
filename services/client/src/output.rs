//! Reading a job's output from its nodes, as it is written.

use std::{collections::BTreeMap, io, mem};

use neap_messages::{
    Code, Indices, JobId, Millis, Reason, Refusal, State, TaskIndex,
    admin::{Logs, Status, TaskFilter, Wait},
    incidents::{Incidents, Restart},
    limits,
    logs::{Chunk, Cursor, Output, Streams},
    view::{JobView, TaskView},
};

use crate::{
    client::Client,
    repeats::{Diverged, Repeats},
    sink::{Gap, GapCause, Sink},
};

/// The pause after a pass that found output.
const BUSY_PAUSE: Millis = Millis(5);
/// After each pass that finds none, the pause grows by half, within these bounds.
const SHORTEST_IDLE_PAUSE: Millis = Millis(10);
const LONGEST_IDLE_PAUSE: Millis = Millis(200);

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
    sink: S,
    /// The tasks that have ended and have been read to their end.
    done: Indices,
    positions: BTreeMap<TaskIndex, Position>,
    has_lost_output: bool,
    last_pass_found_output: bool,
    pause: Millis,
}

/// How far a task's output has been read.
#[derive(Default)]
struct Position {
    attempt: u32,
    stdout: StreamPosition,
    stderr: StreamPosition,
    repeats: Repeats,
    /// How many of the earlier attempts are known to have been interrupted.
    interruptions: u32,
}

#[derive(Default)]
struct StreamPosition {
    offset: u64,
    /// The start of a line whose end has not come yet.
    partial_line: Vec<u8>,
}

impl Position {
    fn start_of(attempt: u32) -> Self {
        Self { attempt, ..Self::default() }
    }

    fn has_attempt_ended(&self, task: &TaskView) -> bool {
        self.attempt < task.attempt || task.state != State::Running || task.ended.is_some()
    }

    /// Whether the attempt was interrupted, and the task runs again. `None` if it is too long ago to tell.
    fn is_to_be_repeated(&self, task: &TaskView, restarts: &[Restart]) -> Option<bool> {
        if self.attempt == task.attempt {
            return Some(task.reason.is_some_and(Reason::is_interruption) && !task.state.is_final());
        }
        let restart = restarts.iter().find(|restart| restart.index == task.index && restart.attempt == self.attempt)?;
        Some(restart.reason.is_interruption())
    }

    /// Whether the task has had an interruption that is not among the known ones. Any earlier attempt may be that one.
    fn may_have_been_interrupted(&self, task: &TaskView) -> bool {
        let latest_has_ended = task.state != State::Running || task.ended.is_some();
        let latest_has_succeeded = task.reason == Some(Reason::Exited) && task.exit_code == Some(0);
        let latest_has_failed =
            latest_has_ended && !task.reason.is_some_and(Reason::is_interruption) && !latest_has_succeeded;
        let earlier_failures = task.failures.saturating_sub(latest_has_failed.into());
        (task.attempt - 1).saturating_sub(earlier_failures) > self.interruptions
    }

    /// How much the attempt wrote in all. Only the latest attempt's figure is known, and only once it has ended.
    fn final_size(&self, task: &TaskView) -> Option<u64> {
        if self.attempt == task.attempt && self.has_attempt_ended(task) { task.log_bytes } else { None }
    }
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
            sink,
            done: Indices::default(),
            positions: BTreeMap::new(),
            has_lost_output: false,
            last_pass_found_output: false,
            pause: Millis(0),
        }
    }

    /// Reads only these tasks.
    #[must_use]
    pub fn only(self, tasks: Indices) -> Self {
        Self { wanted: Some(tasks), ..self }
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
    pub async fn pass(&mut self) -> Result<Pass, OutputError> {
        let mut filter = TaskFilter {
            tasks: self.wanted.clone(),
            attempted: self.wanted.is_none(),
            except: self.done.clone(),
            ..TaskFilter::default()
        };
        let mut finished = Vec::new();
        let mut state_on_first_page = None;
        self.last_pass_found_output = false;
        loop {
            let page = self.client.keep_asking(Status { job: self.job.into(), filter: filter.clone() }).await?;
            // Every task has been seen at its end only if the job had ended before the first page.
            let job_had_ended = state_on_first_page.get_or_insert(page.job.state).is_final();
            let incidents = page.incidents.map(|incidents| *incidents).unwrap_or_default();
            for task in page.tasks {
                self.copy_task(&task, &incidents.latest_restarts).await?;
                if task.state.is_final() {
                    self.done.insert(task.index);
                    finished.push(task);
                }
            }
            let Some(next) = page.next else {
                let wanted_are_done = self.wanted.as_ref().is_some_and(|wanted| wanted.is_subset(&self.done));
                return Ok(Pass { job: page.job, finished, complete: job_had_ended || wanted_are_done, incidents });
            };
            filter.from = next;
        }
    }

    /// Waits a little, and longer the quieter the job is. The job's end cuts the wait short.
    pub async fn rest(&mut self) -> Result<(), Refusal> {
        self.pause = if self.last_pass_found_output {
            BUSY_PAUSE
        } else {
            Millis(self.pause.0 * 3 / 2).clamp(SHORTEST_IDLE_PAUSE, LONGEST_IDLE_PAUSE)
        };
        self.client.keep_asking(Wait { job: self.job.into(), wait: self.pause }).await?;
        Ok(())
    }

    async fn copy_task(&mut self, task: &TaskView, restarts: &[Restart]) -> Result<(), OutputError> {
        let first_attempt = if self.mode == ReadMode::Attached { 1 } else { task.attempt.max(1) };
        let mut position = self.positions.remove(&task.index).unwrap_or(Position::start_of(first_attempt));
        while position.attempt <= task.attempt {
            if position.final_size(task) != Some(0) {
                self.copy_attempt(task, &mut position).await?;
            }
            if self.mode != ReadMode::Once && !position.has_attempt_ended(task) {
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
            let Some(Output { stdout, stderr }) = self.fetch(task, position).await? else { return Ok(()) };
            let goal = *goal.get_or_insert(Streams { stdout: stdout.end, stderr: stderr.end });
            let found_output = !stdout.bytes.is_empty() || !stderr.bytes.is_empty();
            self.last_pass_found_output |= found_output;
            let stdout = self.advance(task.index, "stdout", stdout, &mut position.stdout);
            let stdout = position.repeats.skip_known(stdout).unwrap_or_else(|Diverged| {
                self.read_stdout_again(task.index, position);
                Vec::new()
            });
            let stderr = self.advance(task.index, "stderr", stderr, &mut position.stderr);
            self.sink.write(task.index, Streams { stdout, stderr }).await?;
            let reached_goal = position.stdout.offset >= goal.stdout && position.stderr.offset >= goal.stderr;
            if reached_goal || !found_output {
                break;
            }
        }
        let read = position.stdout.offset + position.stderr.offset;
        if let Some(written) = position.final_size(task)
            && written > read
        {
            self.report_gap(task.index, GapCause::Deleted { bytes: written - read });
        }
        Ok(())
    }

    /// Returns `None` if the reader follows the job and the node cannot be reached. A later pass tries again, unless the
    /// attempt has ended.
    async fn fetch(&mut self, task: &TaskView, position: &Position) -> Result<Option<Output>, Refusal> {
        let from = Streams { stdout: position.stdout.offset, stderr: position.stderr.offset };
        let cursor = Cursor { from, tail: None, consume: self.mode == ReadMode::Attached };
        let request = Logs { job: self.job.into(), index: task.index, attempt: Some(position.attempt), cursor };

        let has_ended = position.has_attempt_ended(task);
        let is_last_chance = has_ended || self.mode == ReadMode::Once;
        let node_is_lost = has_ended && task.reason == Some(Reason::NodeLost);
        let answer = if is_last_chance && !node_is_lost {
            self.client.ask(request).await
        } else {
            self.client.ask_once(request).await
        };
        match answer {
            Ok(output) => Ok(Some(output)),
            Err(refusal) if self.mode == ReadMode::Once || refusal.code == Code::Denied => Err(refusal),
            Err(refusal) => {
                if has_ended {
                    let read = position.stdout.offset + position.stderr.offset;
                    let is_result = position.attempt == task.attempt && task.state.is_final();
                    self.has_lost_output |= is_result && position.final_size(task) != Some(read);
                    self.report_gap(task.index, GapCause::Unreachable(refusal));
                }
                Ok(None)
            }
        }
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
