//! `neap top`.

use std::{
    io::{self, IsTerminal, Write},
    time::Duration,
};

use clap::Args;
use neap_client::Client;
use neap_messages::{
    Refusal, Resources,
    admin::{Jobs, Overview},
    view::{ClusterView, JobView, Levels, NodeView},
};
use neap_ops::Signals;
use rustix::termios::tcgetwinsize;
use tokio::{select, time::sleep};

use crate::{
    failure::{Outcome, exit},
    global::Global,
    print::{json, line, plain, tabulate},
    words::{cell, count, share, span, tally},
};

/// A screen of its own, with no cursor and no wrapping of lines; and back.
const ENTER: &str = "\x1b[?1049h\x1b[?25l\x1b[?7l";
const LEAVE: &str = "\x1b[?7h\x1b[?25h\x1b[?1049l";
const BAR: usize = 20;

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
    let draw = |text: &str| _ = write!(io::stdout(), "{text}").and_then(|()| io::stdout().flush());
    let redraw = async {
        loop {
            let rows =
                tcgetwinsize(io::stdout()).ok().map(|size| size.ws_row.into()).filter(|rows| *rows > 0).unwrap_or(24);
            let text = screen(client, rows).await.unwrap_or_else(|refusal| plain(&refusal.message));
            draw(&format!("\x1b[H{}\x1b[J", text.lines().take(rows).collect::<Vec<_>>().join("\x1b[K\n")));
            sleep(Duration::from_secs(1)).await;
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

async fn screen(client: &Client, rows: usize) -> Result<String, Refusal> {
    let ClusterView { nodes, levels, jobs, tasks, busiest } = client.ask(Overview {}).await?;
    let mut listed = client.ask(Jobs::default()).await?.jobs;
    listed.sort_by_key(|job| std::cmp::Reverse(job.counts.running));
    let states: Vec<String> = nodes.iter().map(|(state, count)| format!("{count} {state}")).collect();
    let Levels { physical, capacity, foreign, allocated, used, harvested } = levels;
    let summary = format!(
        "{} ({}); {} ({})\nallocated  {}\nused       {}, of which harvested {harvested}\nforeign    {}",
        count(nodes.values().sum(), "node"),
        states.join(", "),
        count(jobs, "job"),
        tally(&tasks),
        share(&allocated, &capacity),
        share(&used, &capacity),
        share(&foreign, &physical),
    );
    let nodes = busiest.iter().take(rows.saturating_sub(8) / 2).map(node_row);
    let nodes = tabulate(["NODE", "STATE", "TASKS", "CPUS (# used, = allocated)", "MEMORY"], nodes);
    let jobs = tabulate(["JOB", "NAME", "OWNER", "QUEUE", "TASKS", "AGE", "WAITING"], listed.iter().map(job_row));
    Ok([summary, nodes, jobs].join("\n\n"))
}

fn node_row(node: &NodeView) -> [String; 5] {
    let used = node.used.clone().unwrap_or_default();
    let bar = |axis: fn(&Resources) -> u64| {
        let cells = |amount| {
            ((axis(amount) as f64 / axis(&node.capacity).max(1) as f64 * BAR as f64).round() as usize).min(BAR)
        };
        format!("{:.<BAR$}", format!("{:=<1$}", "#".repeat(cells(&used)), cells(&node.allocated)))
    };
    [
        node.name.to_string(),
        node.state.to_string(),
        node.containers.to_string(),
        format!("{} {} of {}", bar(|amount| amount.cpu.0), used.cpu, node.capacity.cpu),
        format!("{} {} of {}", bar(|amount| amount.mem.0), used.mem, node.capacity.mem),
    ]
}

fn job_row(job: &JobView) -> [String; 7] {
    let JobView { id, name, owner, queue, counts, submitted, waiting, .. } = job;
    [
        id.to_string(),
        cell(name.as_ref()),
        owner.to_string(),
        queue.to_string(),
        tally(counts),
        span(*submitted, None),
        cell(waiting.as_ref()),
    ]
}
