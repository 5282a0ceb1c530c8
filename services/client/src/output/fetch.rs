//! Asking for tasks' output: many logs in one request, one log by itself, and waiting for more.

use std::time::Instant;

use neap_messages::{
    Code, Millis, Reason, Refusal, TaskIndex,
    admin::{LONGEST_WAIT, Logs, Wait},
    inbox::{AdminInbox, is_unknown_verb},
    logs::{Cursor, Output, Outputs, ReadLogs, TaskRead},
    view::TaskView,
};

use super::{OutputError, OutputReader, ReadMode, position::Position};
use crate::sink::{GapCause, Sink};

/// An array's tasks can end by the thousand each second, and each end would otherwise begin a pass.
const ARRAY_PAUSE: Millis = Millis(20);
/// Where the nodes cannot be asked to wait, this is the pause after a pass that found output.
const BUSY_PAUSE: Millis = Millis(5);
/// After each pass that finds none, the pause grows by half, within these bounds.
const SHORTEST_IDLE_PAUSE: Millis = Millis(10);
const LONGEST_IDLE_PAUSE: Millis = Millis(200);

impl<S: Sink> OutputReader<S> {
    /// Copies output as it is written, until a task starts or ends, or a second has passed.
    pub async fn rest(&mut self) -> Result<(), OutputError> {
        if self.is_admin_old || self.running.len() > ReadLogs::MAX_WATCHED {
            self.pause = if self.last_pass_found_output {
                BUSY_PAUSE
            } else {
                Millis(self.pause.0 * 3 / 2).clamp(SHORTEST_IDLE_PAUSE, LONGEST_IDLE_PAUSE)
            };
            return Ok(self.pause_for(self.pause).await?);
        }
        if self.counts.total() > 1 {
            self.pause_for(ARRAY_PAUSE).await?;
        }
        let began = Instant::now();
        while began.elapsed() < LONGEST_WAIT.duration() {
            let next_read = |index| Some(self.read_at(index, self.positions.get(&index)?));
            let reads = self.running.iter().filter_map(|attempt| next_read(attempt.index));
            let request = ReadLogs::new(self.job, reads.collect(), Some(self.counts));
            let answer = self.client.keep_asking(request.clone()).await;
            let outputs = self.unless_unknown(request, answer)?;
            if outputs.tasks.is_empty() {
                break;
            }
            for (index, output) in outputs.tasks {
                let Some(mut position) = self.positions.remove(&index) else { continue };
                self.pass_on(index, output, &mut position).await?;
                self.positions.insert(index, position);
            }
        }
        Ok(())
    }

    /// The job's end cuts the pause short.
    async fn pause_for(&self, wait: Millis) -> Result<(), Refusal> {
        self.client.keep_asking(Wait { job: self.job.into(), wait }).await.map(drop)
    }

    fn unless_unknown(&mut self, request: ReadLogs, answer: Result<Outputs, Refusal>) -> Result<Outputs, Refusal> {
        match answer {
            Err(refusal) if is_unknown_verb::<AdminInbox>(&request.into(), &refusal) => {
                self.is_admin_old = true;
                Ok(Outputs::default())
            }
            answer => answer,
        }
    }

    pub(super) fn read_at(&self, index: TaskIndex, position: &Position) -> TaskRead {
        let cursor = Cursor { from: position.offsets(), tail: None, consume: self.mode == ReadMode::Attached };
        TaskRead::new(index, position.attempt, cursor)
    }

    /// The first request that a pass will make for this task, if it makes any.
    fn first_read(&self, task: &TaskView) -> Option<TaskRead> {
        match self.positions.get(&task.index) {
            Some(position) => position.may_have_more(task).then(|| self.read_at(task.index, position)),
            None => {
                let start = self.start_of(task);
                start.may_have_more(task).then(|| self.read_of_start(task.index, &start))
            }
        }
    }

    /// If the first of `tasks` needs a request, makes one for as many of them as a reply can hold. Returns false if that
    /// has not helped, as when its node is away or too old. Each log is then asked for by itself, which says why.
    pub(super) async fn fetch_ahead(&mut self, tasks: &[TaskView]) -> bool {
        let first = tasks[0].index;
        if self.is_admin_old || self.fetched.contains_key(&first) || self.first_read(&tasks[0]).is_none() {
            return true;
        }
        let unfetched = tasks.iter().filter(|task| !self.fetched.contains_key(&task.index));
        let reads: Vec<TaskRead> = unfetched.filter_map(|task| self.first_read(task)).collect();
        let request = ReadLogs::new(self.job, reads.clone(), None);
        let answer = self.client.ask_once(request.clone()).await;
        for (index, output) in self.unless_unknown(request, answer).unwrap_or_default().tasks {
            if let Ok(place) = reads.binary_search_by_key(&index, |read| read.index) {
                self.fetched.insert(index, (reads[place], output));
            }
        }
        self.fetched.contains_key(&first)
    }

    /// Returns `None` if the reader follows the job and the node cannot be reached. A later pass tries again, unless the
    /// attempt has ended.
    pub(super) async fn fetch(
        &mut self,
        task: &TaskView,
        position: &Position,
        read: TaskRead,
    ) -> Result<Option<Output>, Refusal> {
        if let Some((asked, output)) = self.fetched.remove(&task.index)
            && asked == read
        {
            return Ok(Some(output));
        }
        let request =
            Logs { job: self.job.into(), index: task.index, attempt: Some(read.attempt), cursor: read.cursor };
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
                    let is_result = position.attempt == task.attempt && task.state.is_final();
                    self.has_lost_output |= is_result && position.may_have_more(task);
                    self.report_gap(task.index, GapCause::Unreachable(refusal));
                }
                Ok(None)
            }
        }
    }
}
