//! `neap run`: a job that behaves like a local command.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use neap_client::{Client, OutputError, OutputReader, Pass, ReadMode};
use neap_messages::{
    JobId, MasterKind, Reason, Refusal, State,
    admin::TaskFilter,
    view::{JobView, TaskView},
};
use neap_ops::Signals;
use tokio::{select, time::sleep};

use super::{
    options::JobArgs,
    submit::{self, Prepared},
    terminal::{self, Terminal},
};
use crate::{
    failure::{Outcome, exit},
    global::Global,
    print, show, words,
};

/// When to tell the user why nothing is happening.
const EXPLAIN_AFTER: Duration = Duration::from_secs(2);
const FAILURES_SHOWN: usize = 10;

pub async fn run(global: &Global, args: &JobArgs) -> Outcome {
    let Prepared { submission, is_array } = submit::prepare(global, args, true)?;
    let tasks = submission.spec().work.tasks.len();
    let may_have_several_tasks = tasks > 1 || submission.spec().master != MasterKind::Builtin;
    let client = &global.connect().await?;
    // From here on a signal is held until there is a job to cancel.
    let mut signals = Signals::new()?;
    let job = submit::send(client, submission).await?;

    let bar = if is_array { progress_bar(tasks) } else { ProgressBar::hidden() };
    let terminal = Terminal { bar, all_to_stderr: global.json };
    let mut reader = OutputReader::new(client, job, ReadMode::Attached, terminal.clone());
    if may_have_several_tasks {
        reader = reader.in_whole_lines();
    }
    let mut interrupted = None;
    let followed = select! {
        followed = follow(reader, &terminal, is_array) => followed,
        cancelled = cancel_on_signal(client, job, &mut signals, &mut interrupted) => cancelled.map_err(OutputError::from),
        never = client.keep_attached(job) => match never {},
    };
    if let Err(OutputError::CannotWrite(_)) = followed {
        cancel(client, job).await?;
    }
    let code = followed.or_else(terminal::stopped)?;
    if global.json {
        let filter = TaskFilter { limit: Some(show::TASKS_SHOWN), ..TaskFilter::default() };
        show::print_job_as_json(&client.tasks(job, filter).await?);
    }
    Ok(interrupted.map_or(code, |signal| 128 + signal))
}

fn progress_bar(tasks: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} in {elapsed}, {eta} left {wide_msg}");
    ProgressBar::new(tasks).with_style(style.expect("the template is valid"))
}

async fn follow(mut reader: OutputReader<Terminal>, terminal: &Terminal, is_array: bool) -> Result<u8, OutputError> {
    let bar = &terminal.bar;
    let began = Instant::now();
    let (mut explained, mut failures, mut code) = (false, 0, exit::FAILED);
    loop {
        let Pass { job, finished, complete, .. } = reader.pass().await?;
        // What becomes of a master's workers is for the master to judge.
        for task in finished.iter().filter(|task| job.master == MasterKind::Builtin || task.index.0 == 0) {
            code = exit_code(task);
            // A lone task's own exit code speaks for itself.
            let is_news = if is_array { task.state == State::Failed } else { task.reason != Some(Reason::Exited) };
            failures += usize::from(is_news);
            if is_news && failures <= FAILURES_SHOWN {
                terminal.note(&words::ending(job.id, task));
            }
        }
        if complete {
            bar.finish_and_clear();
            let code = conclude(&job, is_array, code);
            return Ok(if code == exit::DONE && reader.has_lost_output() { exit::BROKEN } else { code });
        }
        bar.set_position(job.counts.finished());
        bar.set_message(format!("({} running, {} failed)", job.counts.running, job.counts.failed));
        explained |= job.counts.pending < job.counts.total();
        if let Some(why) = job.waiting.filter(|_| !explained && began.elapsed() > EXPLAIN_AFTER) {
            terminal.note(&format!("job {} is waiting: {why:#}", job.id));
            explained = true;
        }
        reader.rest().await?;
    }
}

fn conclude(job: &JobView, is_array: bool, last_code: u8) -> u8 {
    if is_array || job.state == State::Cancelled || job.note.is_some() {
        print::note(&words::verdict(job));
    }
    match job.state {
        State::Succeeded => exit::DONE,
        _ if is_array || job.note.is_some() || last_code == exit::DONE => exit::FAILED,
        _ => last_code,
    }
}

fn exit_code(task: &TaskView) -> u8 {
    match (task.exit_code, task.signal) {
        (_, Some(signal)) => 128u8.saturating_add(signal as u8),
        // It was stopped, and took that well. It has not succeeded for all that.
        (Some(0), _) if task.state != State::Succeeded => exit::FAILED,
        (Some(code), _) => code as u8,
        (None, None) => exit::BROKEN,
    }
}

/// Returns only if `follow` does not see the cancelled job out: a second signal came, or nobody reads the output.
async fn cancel_on_signal(
    client: &Client,
    job: JobId,
    signals: &mut Signals,
    signal: &mut Option<u8>,
) -> Result<u8, Refusal> {
    *signal = Some(signals.next().await);
    cancel(client, job).await?;
    select! {
        _ = signals.next() => {}
        _ = async { (client.wait(job).await, sleep(Duration::from_secs(2)).await) } => {}
    }
    Ok(exit::FAILED)
}

async fn cancel(client: &Client, job: JobId) -> Result<(), Refusal> {
    let cancelled = client.cancel(job, None).await;
    cancelled.map(drop).map_err(|refusal| refusal.code.because(format!("job {job} could not be cancelled: {refusal}")))
}
