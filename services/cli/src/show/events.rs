//! `neap events`.

use std::str::FromStr;

use clap::Args;
use neap_messages::{
    BadValue, EventSeq, JobRef, Millis, NodeName, Signal, Timestamp,
    admin::Events,
    capacity::Author,
    event::{Event, What},
    node::Comeback,
    queue::Queue,
    resize::SizeChange,
};

use crate::{
    failure::{Outcome, exit},
    global::Global,
    print::{json, line, note, plain},
    words::{cell, count},
};

#[derive(Args)]
pub struct EventsArgs {
    /// Only what came after this event number, in this last stretch of time (10m), or since this RFC 3339 time
    #[arg(long, value_name = "SEQ|T")]
    since: Option<Since>,
    /// Only events of this job
    #[arg(long)]
    job: Option<JobRef>,
    /// Only events of this node
    #[arg(long)]
    node: Option<NodeName>,
    /// Only events of this kind, such as task_evicted; may be repeated
    #[arg(long)]
    kind: Vec<String>,
    /// Go on printing new events
    #[arg(short, long)]
    follow: bool,
}

#[derive(Clone, Copy)]
enum Since {
    Event(EventSeq),
    Time(Timestamp),
}

impl FromStr for Since {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        if let Ok(seq) = text.parse() {
            return Ok(Self::Event(EventSeq(seq)));
        }
        if let Ok(time) = text.parse() {
            return Ok(Self::Time(Timestamp(time)));
        }
        if let Ok(ago) = text.parse::<Millis>()
            && let Ok(time) = neap_bus::wall().0.checked_sub(ago.duration())
        {
            return Ok(Self::Time(Timestamp(time)));
        }
        let advice = "give an event's number, a length of time like 10m, or a time like 2030-01-31T12:00:00Z";
        Err(BadValue::new(text, "a start", advice))
    }
}

pub async fn events(global: &Global, args: &EventsArgs) -> Outcome {
    let client = &global.connect().await?;
    let mut query =
        Events { job: args.job.clone(), node: args.node.clone(), kinds: args.kind.clone(), ..Events::default() };
    match args.since {
        Some(Since::Event(seq)) => query.from = seq.next(),
        Some(Since::Time(time)) => query.since = Some(time),
        None => {}
    }
    let mut reader = client.events(query).await?;
    while args.follow || !reader.has_caught_up() {
        let page = reader.next_page().await?;
        if page.missed > 0 {
            note(&format!("{} are no longer kept", count(page.missed, "event")));
        }
        for event in &page.events {
            if global.json {
                json(event);
            } else {
                line(&plain(&describe(event)));
            }
        }
    }
    Ok(exit::DONE)
}

fn describe(Event { seq, time, what }: &Event) -> String {
    let details = match what {
        What::LevelRaised { level, by: Some(by) } => format!("to level {level}, by {by}"),
        What::LevelRaised { level, by: None } => format!("to level {level}, as a new cluster"),
        What::LeaderElected { leader } => leader.to_string(),
        What::NodeJoined { node, capacity, isolation, after } => {
            let after = if *after == Comeback::Nothing { String::new() } else { format!(", after {after}") };
            format!("{node} with {capacity}, isolation {isolation}{after}")
        }
        What::StoreRolledBack { node } => format!("{node} has acted on changes that the journal lacks"),
        What::TaskAdopted { job, index, attempt, node } => format!("{job}/{index} attempt {attempt} on {node}"),
        What::NodeStopped { node } | What::NodeLost { node } | What::NodeTriedAgain { node } => node.to_string(),
        What::NodeForgotten { node, by: Some(by) } => format!("{node} by {by}"),
        What::NodeForgotten { node, by: None } => format!("{node}, which had been away for long"),
        What::NodePassedOver { job, node } => format!("{node} could not launch job {job}: `neap why {job}` says why"),
        What::NodeChanged { node, author, settings, grace, offered, capacity } => {
            let follows = if settings.follows() { ", follows foreign use" } else { "" };
            format!(
                "{node} offers {offered} (capacity {capacity}){follows}, grace {grace}, {}",
                describe_author(author)
            )
        }
        What::NodeChangeLost { node, author, .. } => {
            format!("{node}: another change won over that {}", describe_author(author))
        }
        What::CapacityChanged { node, why, capacity, .. } => format!("{node} has {capacity}: {why}"),
        What::ProtectionChanged { node, author, settings } => {
            format!("{node} has {settings}, {}", describe_author(author))
        }
        What::BackedOff { node, why, .. } => format!("{node}: {why}"),
        What::BackOffEnded { node, resource } => format!("{node}: tasks have their full use of {resource} again"),
        What::NodeFileBroken { node, why } | What::NodeSetAside { node, why } => format!("{node}: {why}"),
        What::HoldTaken { node, name, by, size, .. } | What::HoldEnded { node, name, by, size, .. } => {
            format!("{name} on {node}, {size}, by {by}")
        }
        What::NodeDraining { node, by, why, grace } => {
            format!("{node} by {by}, grace {grace}{}", because(why.as_ref()))
        }
        What::NodeResumed { node, by, why } => format!("{node} by {by}{}", because(why.as_ref())),
        What::TaskWarned { job, index, node, deadline, .. } => {
            format!("{job}/{index} leaves {node} at {:.3}", deadline.0)
        }
        What::TaskReprieved { job, index, node, .. } => format!("{job}/{index} stays on {node}"),
        What::ResizeRequested { job, index, by, size, withdrawn } => {
            let index = cell(index.map(|index| format!("/{index}")));
            let withdrawn = if *withdrawn { "withdrawn " } else { "" };
            let by = by.as_ref().map_or("its master", |by| by.as_str());
            format!("{job}{index} to {}, {withdrawn}by {by}", describe_size(size))
        }
        What::TaskResized { job, index, node, version, size, class, .. } => {
            format!("{job}/{index} on {node} has {size}, {class}, version {version}")
        }
        What::TaskPaused { job, index, node, deadline, .. } => {
            format!("{job}/{index} on {node}, until {:.3} at most", deadline.0)
        }
        What::ReservationMade { job, index, node, wants } => format!("{wants} on {node}, for {job}/{index}"),
        What::TaskUnpaused { job, index, node, .. } | What::ReservationEnded { job, index, node } => {
            format!("{job}/{index} on {node}")
        }
        What::JobSubmitted { job, name, owner, queue, tasks } => {
            let name = name.as_ref().map_or(String::new(), |name| format!(" ({name})"));
            format!("{job}{name} by {owner} to queue {queue}, {}", count(*tasks, "task"))
        }
        What::CancelRequested { job, by, tasks }
        | What::SuspendRequested { job, by, tasks }
        | What::ContinueRequested { job, by, tasks }
        | What::RequeueRequested { job, by, tasks } => format!("{job} by {by}, {}", count(*tasks, "task")),
        What::RetryRequested { job, by, tasks } => format!("{job} by {by}, {}", count(*tasks, "failed task")),
        What::JobRevived { job, tasks } => format!("{job}, {}", count(*tasks, "task")),
        What::JobUpdated { job, by, change } => format!("{job} by {by}: {change}"),
        What::MasterAttached { job, generation } => format!("{job}, generation {generation}"),
        What::QueueChanged { queue, by, settings: None } => format!("{queue} removed by {by}"),
        What::QueueChanged { queue, by, settings: Some(Queue { weight, min, max, .. }) } => {
            format!("{queue} by {by}: weight {weight}, minimum [{min}], maximum [{max}]")
        }
        What::QueueRulesChanged { queue, by, rules } => format!("{queue} by {by}: {rules}"),
        What::JobEnded { job, state, counts, note } => {
            format!("{job} {state} ({counts}){}", because(note.as_ref()))
        }
        What::TaskStarted { job, index, attempt, node, pid, class } => {
            format!("{job}/{index} attempt {attempt} on {node}, pid {pid}, {class}")
        }
        What::TaskEnded { job, index, attempt, node, reason, exit_code, signal } => {
            let status = match (exit_code, signal) {
                (Some(code), _) => format!(", code {code}"),
                (None, Some(signal)) => format!(", {}", Signal::describe(*signal)),
                (None, None) => String::new(),
            };
            format!("{job}/{index} attempt {attempt} on {node}: {reason}{status}")
        }
        What::TaskEvicted { job, index, node, why, .. } => {
            format!("{job}/{index} from {node}{}", because(why.as_ref()))
        }
        What::TaskRequeued { job, index, after: Millis(0) } => format!("{job}/{index}"),
        What::TaskRequeued { job, index, after } => format!("{job}/{index} after {after}"),
        What::Unknown => String::new(),
    };
    format!("{seq:>6}  {:.3}  {:<17}  {details}", time.0, what.topic().kind)
}

fn describe_size(size: &SizeChange) -> String {
    let parts = [
        size.cpu().map(|cpu| format!("CPU {cpu}")),
        size.mem().map(|mem| format!("memory {mem}")),
        size.class.map(|class| format!("class {class}")),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" and ")
}

fn describe_author(Author { via, by, why }: &Author) -> String {
    let by = by.as_ref().map_or(String::new(), |by| format!("by {by} "));
    format!("{by}through the {via}{}", because(why.as_ref()))
}

fn because(why: Option<&String>) -> String {
    why.map_or(String::new(), |why| format!(": {why}"))
}
