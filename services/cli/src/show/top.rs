//! `neap top`.

use std::{
    io::{self, IsTerminal, Write},
    time::Duration,
};

use clap::Args;
use neap_client::Client;
use neap_messages::{
    Refusal, State,
    admin::{JobPage, Jobs, Overview},
    search::{FindJobs, JobFilter},
    view::{ClusterView, JobView, Levels, NodeView},
};
use neap_ops::Signals;
use rustix::termios::tcgetwinsize;
use tokio::{select, time::sleep};

use crate::{
    failure::{Outcome, exit},
    global::Global,
    print::{json, line, plain, tabulate},
    words::{cell, count, hindrance, share, span},
};

/// Switches to the terminal's alternate screen, hides the cursor, and stops lines from wrapping.
const ENTER: &str = "\x1b[?1049h\x1b[?25l\x1b[?7l";
/// Undoes `ENTER`.
const LEAVE: &str = "\x1b[?7h\x1b[?25h\x1b[?1049l";
const CURSOR_HOME: &str = "\x1b[H";
const CLEAR_REST_OF_LINE: &str = "\x1b[K";
const CLEAR_REST_OF_SCREEN: &str = "\x1b[J";
const REDRAW_EVERY: Duration = Duration::from_secs(1);
/// The height of a terminal that does not tell its own.
const DEFAULT_ROWS: usize = 24;
/// The rows for the summary, the two tables' headers, and the count of jobs left out. Nodes get up to half of the rest.
const FIXED_ROWS: usize = 9;
const BAR_WIDTH: usize = 20;

#[derive(Args)]
pub struct TopArgs {
    /// Print it once, as when the output is not a terminal
    #[arg(long)]
    once: bool,
}

pub async fn top(global: &Global, args: &TopArgs) -> Outcome {
    let client = &global.connect().await?;
    if global.json {
        json(&client.ask(Overview {}).await?);
        return Ok(exit::DONE);
    }
    let first = screen(client, usize::MAX).await?;
    if args.once || !io::stdout().is_terminal() {
        line(&first);
        return Ok(exit::DONE);
    }
    let mut signals = Signals::new()?;
    let redraw = async {
        loop {
            let rows = terminal_rows();
            let text = screen(client, rows).await.unwrap_or_else(|refusal| plain(&refusal.message));
            let text = text.lines().take(rows).collect::<Vec<_>>().join(&format!("{CLEAR_REST_OF_LINE}\n"));
            draw(&format!("{CURSOR_HOME}{text}{CLEAR_REST_OF_SCREEN}"));
            sleep(REDRAW_EVERY).await;
        }
    };
    draw(ENTER);
    select! {
        _ = signals.next() => {}
        () = redraw => {}
    }
    draw(LEAVE);
    Ok(exit::DONE)
}

fn draw(text: &str) {
    _ = write!(io::stdout(), "{text}");
    _ = io::stdout().flush();
}

fn terminal_rows() -> usize {
    match tcgetwinsize(io::stdout()) {
        Ok(size) if size.ws_row > 0 => size.ws_row.into(),
        _ => DEFAULT_ROWS,
    }
}

async fn screen(client: &Client, rows: usize) -> Result<String, Refusal> {
    let ClusterView { nodes, levels, jobs, tasks, busiest } = client.ask(Overview {}).await?;
    let BusiestJobs { mut listed, is_complete } = busiest_jobs(client).await?;
    // Jobs may have come or gone since the overview was made.
    let jobs = if is_complete { listed.len() as u64 } else { jobs };
    let states: Vec<String> = nodes.iter().map(|(state, count)| format!("{count} {state}")).collect();
    let Levels { physical, capacity, foreign, allocated, used, harvested } = levels;
    let summary = format!(
        "{} ({}); {} ({})\nallocated  {}\nused       {}, of which harvested {harvested}\nforeign    {}",
        count(nodes.values().sum(), "node"),
        states.join(", "),
        count(jobs, "job"),
        tasks,
        share(&allocated, &capacity),
        share(&used, &capacity),
        share(&foreign, &physical),
    );
    let table_rows = rows.saturating_sub(FIXED_ROWS);
    let node_rows = busiest.len().min(table_rows / 2);
    listed.truncate(table_rows - node_rows);
    let unlisted = jobs.saturating_sub(listed.len() as u64);
    let nodes = busiest.iter().take(node_rows).map(node_row);
    let nodes = tabulate(["NODE", "STATE", "TASKS", "CPUS (# used, = allocated)", "MEMORY"], nodes);
    let jobs = tabulate(["JOB", "NAME", "OWNER", "QUEUE", "TASKS", "AGE", "WAITING"], listed.iter().map(job_row));
    let mut text = [summary, nodes, jobs].join("\n\n");
    if unlisted > 0 {
        text += &format!("\nand {unlisted} more, which `neap ps` lists");
    }
    Ok(text)
}

struct BusiestJobs {
    listed: Vec<JobView>,
    /// Whether those are all the unfinished jobs.
    is_complete: bool,
}

/// A page of the oldest jobs, and a page of the running ones behind those. The jobs with the most running tasks come first.
async fn busiest_jobs(client: &Client) -> Result<BusiestJobs, Refusal> {
    let JobPage { mut jobs, next, .. } = client.ask(Jobs::default()).await?;
    let is_complete = next.is_none();
    if let Some(next) = next {
        let mut running = JobFilter::default();
        running.states = [State::Running].into();
        if let Some(page) = client.ask_if_known(FindJobs::new(running, next)).await? {
            jobs.extend(page.jobs);
        }
    }
    jobs.sort_by_key(|job| std::cmp::Reverse(job.counts.running));
    Ok(BusiestJobs { listed: jobs, is_complete })
}

fn node_row(node: &NodeView) -> [String; 5] {
    let used = node.used.clone().unwrap_or_default();
    let cpu_bar = bar(used.cpu.0, node.allocated.cpu.0, node.capacity.cpu.0);
    let mem_bar = bar(used.mem.0, node.allocated.mem.0, node.capacity.mem.0);
    [
        node.name.to_string(),
        node.state.to_string(),
        node.containers.to_string(),
        format!("{cpu_bar} {} of {}", used.cpu, node.capacity.cpu),
        format!("{mem_bar} {} of {}", used.mem, node.capacity.mem),
    ]
}

/// Draws use as `#`, the rest of what is allocated as `=`, and the rest of the capacity as `.`.
fn bar(used: u64, allocated: u64, capacity: u64) -> String {
    let width = |amount: u64| {
        let share = amount as f64 / capacity.max(1) as f64;
        ((share * BAR_WIDTH as f64).round() as usize).min(BAR_WIDTH)
    };
    let used = "#".repeat(width(used));
    let allocated = format!("{used:=<width$}", width = width(allocated));
    format!("{allocated:.<BAR_WIDTH$}")
}

fn job_row(job: &JobView) -> [String; 7] {
    let JobView { id, name, owner, queue, counts, submitted, .. } = job;
    [
        id.to_string(),
        cell(name.as_ref()),
        owner.to_string(),
        queue.to_string(),
        counts.to_string(),
        span(*submitted, None),
        hindrance(job),
    ]
}
