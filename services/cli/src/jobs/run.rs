//! `neap run`: a job that behaves like a local command.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use neap_client::{Client, OutputError, OutputReader, Pass, ReadMode};
use neap_messages::{
    JobId, MasterKind, Reason, Refusal, State, TaskIndex,
    admin::TaskFilter,
    view::{JobView, TaskView},
};
use neap_ops::Signals;
use tokio::{select, time::sleep};

use super::{
    news::News,
    options::JobArgs,
    submit::{self, Prepared},
    terminal::{self, Terminal},
};
use crate::{
    failure::{Outcome, exit},
    global::Global,
    keyboard, print, show, words,
};

/// If no task has started after this long, or tasks are held back, the user is told why.
const EXPLAIN_AFTER: Duration = Duration::from_secs(2);
/// This many failures are shown, and as many successes that have a note.
const ENDINGS_SHOWN: usize = 10;
/// How long the last output of a cancelled job may take to be printed.
const LAST_OUTPUT_WITHIN: Duration = Duration::from_secs(2);

pub async fn run(global: &Global, args: &JobArgs) -> Outcome {
    let Prepared { submission, is_array } = submit::prepare(global, args, true)?;
    let tasks = submission.spec().work.tasks.len();
    let may_have_several_tasks = tasks > 1 || submission.spec().master != MasterKind::Builtin;
    let client = &global.connect().await?;
    // From here on a signal is held until there is a job to cancel.
    let mut signals = Signals::new()?;
    keyboard::watch()?;
    let job = submit::send(global, client, submission).await?;

    let bar = if is_array { progress_bar(tasks) } else { ProgressBar::hidden() };
    let end_in_file = if may_have_several_tasks { None } else { terminal::end_of_stdout() };
    let terminal = Terminal { bar, all_to_stderr: global.json, end_in_file };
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
    Ok(interrupted.map_or(code, exit::killed_by))
}

fn progress_bar(tasks: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} in {elapsed}, {eta} left {wide_msg}");
    ProgressBar::new(tasks).with_style(style.expect("the template is valid"))
}

async fn follow(mut reader: OutputReader<Terminal>, terminal: &Terminal, is_array: bool) -> Result<u8, OutputError> {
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
        let Pass { job, finished, complete, .. } = pass;
        for task in &finished {
            // A job's own master, which is task 0, judges what becomes of its workers.
            if job.master != MasterKind::Builtin && task.index != TaskIndex(0) {
                continue;
            }
            code = exit_code(task);
            // If a lone task simply exited, its exit code says enough.
            let needs_note = if is_array { task.state == State::Failed } else { task.reason != Some(Reason::Exited) };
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
            terminal.note(&format!("job {} is waiting: {why:#}", job.id));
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
        (_, Some(signal)) => exit::killed_by(signal as u8),
        // A task that exits with 0 when it is told to stop has still not succeeded.
        (Some(0), _) if task.state != State::Succeeded => exit::FAILED,
        (Some(code), _) => code as u8,
        (None, None) => exit::BROKEN,
    }
}

/// Cancels the job at the first signal. Normally `follow` then returns first. This returns if a second signal comes, or if
/// `follow` is blocked because nobody reads the output.
async fn cancel_on_signal(
    client: &Client,
    job: JobId,
    signals: &mut Signals,
    signal: &mut Option<u8>,
) -> Result<u8, Refusal> {
    *signal = Some(signals.next().await);
    cancel(client, job).await?;
    let job_has_ended = async {
        _ = client.wait(job).await;
        sleep(LAST_OUTPUT_WITHIN).await;
    };
    select! {
        _ = signals.next() => {}
        () = job_has_ended => {}
    }
    Ok(exit::FAILED)
}

async fn cancel(client: &Client, job: JobId) -> Result<(), Refusal> {
    match client.cancel(job, None).await {
        Ok(_) => Ok(()),
        Err(refusal) => Err(refusal.code.because(format!("job {job} could not be cancelled: {refusal}"))),
    }
}
