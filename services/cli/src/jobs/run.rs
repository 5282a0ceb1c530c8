//! `neap run`: a job that behaves like a local command.

use std::{convert::Infallible, future::pending, time::Duration};

use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use neap_client::{Client, OutputError, console::Console};
use neap_messages::{Attempt, Code, JobId, MasterKind, Refusal, admin::TaskFilter};
use neap_ops::Signals;
use tokio::{select, sync::watch, time::sleep};

use super::{
    follower::Follower,
    grouped::Grouped,
    options::JobArgs,
    submit::{self, Attachment, Prepared},
    terminal::{self, Terminal},
};
use crate::{
    failure::{Outcome, exit},
    global::Global,
    keyboard, show,
};

/// How long the last output of a cancelled job may take to be printed.
const LAST_OUTPUT_WITHIN: Duration = Duration::from_secs(2);

#[derive(Args)]
pub struct RunArgs {
    #[command(flatten)]
    job: JobArgs,
    /// Give the task a terminal; -it is for a shell
    #[arg(short = 't', long, conflicts_with_all = ["tag", "group"])]
    tty: bool,
    /// Begin each line with its task and a tab
    #[arg(long)]
    tag: bool,
    /// Print each task's output in one piece, when the task has ended
    #[arg(long)]
    group: bool,
}

pub async fn run(global: &Global, args: &RunArgs) -> Outcome {
    let attachment = if args.tty { Attachment::Terminal } else { Attachment::Output };
    let Prepared { submission, is_array, live } = submit::prepare(global, &args.job, attachment).await?;
    let tasks = submission.spec().work.tasks.len();
    let in_whole_lines = tasks > 1 || submission.spec().master != MasterKind::Builtin || args.tag;
    let client = &global.connect().await?;
    // From here on a signal is held until there is a job to cancel.
    let mut signals = Signals::new()?;
    keyboard::watch()?;
    let mut console = live.map(|wanted| Console::open(wanted, true)).transpose()?;
    let job = submit::send(global, client, submission).await?;

    let terminal = Terminal {
        bar: if is_array && !args.tty { progress_bar(tasks) } else { ProgressBar::hidden() },
        all_to_stderr: global.json,
        end_in_file: if in_whole_lines { None } else { terminal::end_of_stdout() },
        taggers: args.tag.then(|| terminal::taggers(job)),
    };
    let follower = Follower { client, job, terminal: &terminal, is_array, in_whole_lines, running: Default::default() };
    let follow = async {
        if args.group {
            follower.follow(Grouped::new(terminal.clone())).await
        } else {
            follower.follow(terminal.clone()).await
        }
    };
    let mut interrupted = None;
    let mut has_failed_to_feed = false;
    let followed = select! {
        followed = follow => followed,
        cancelled = cancel_on_signal(client, job, &mut signals, &mut interrupted) => cancelled.map_err(OutputError::from),
        Err(refusal) = serve_attempts(client, console.as_mut(), follower.running.subscribe()) => {
            has_failed_to_feed = true;
            Err(refusal.into())
        }
        never = client.keep_attached(job) => match never {},
    };
    drop(console);
    if has_failed_to_feed || matches!(followed, Err(OutputError::CannotWrite(_))) {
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

/// Connects the console to each attempt in turn. It returns only if an attempt cannot be given its input.
async fn serve_attempts(
    client: &Client,
    console: Option<&mut Console>,
    mut running: watch::Receiver<Option<Attempt>>,
) -> Result<Infallible, Refusal> {
    let Some(console) = console else { return pending().await };
    loop {
        let attempt = *running.borrow_and_update();
        if let Some(process) = attempt.map(|attempt| client.first_process(attempt)) {
            let refusal = select! {
                Err(refusal) = console.serve(&process) => refusal,
                _ = running.changed() => continue,
            };
            // The attempt has ended, or its node is lost.
            if !matches!(refusal.code, Code::NotFound | Code::Conflict) {
                return Err(refusal);
            }
        }
        _ = running.changed().await;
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
