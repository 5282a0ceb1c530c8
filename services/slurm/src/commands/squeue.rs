//! `squeue`.

use clap::Parser;
use neap_messages::{Timestamp, view::Waiting};

use super::or_null;
use crate::{
    cluster,
    failure::{DONE, Failure, Outcome},
    options::{from_variables, getopt},
    print,
    records::{JobState, MIN_JOB_AGE, Query, Record, States},
    syntax::{
        format::{Field, Format},
        hostlist,
        job_id::selections,
        size::show_memory,
        time::{self, show_moment, show_short},
    },
};

const DEFAULT_FORMAT: &str = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R";
const LONG_FORMAT: &str = "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R";
const START_FORMAT: &str = "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R";
const NONE: &str = "N/A";
/// The letters of the fields that a job's view is enough for.
const STATE_LETTERS: &str = "AFijPrtTu";

const VARIABLES: [(&str, &str); 5] = [
    ("SQUEUE_FORMAT", "--format="),
    ("SQUEUE_FORMAT2", "--Format="),
    ("SQUEUE_PARTITION", "--partition="),
    ("SQUEUE_SORT", "--sort="),
    ("SQUEUE_STATES", "--states="),
];

static FIELDS: [Field<Record>; 40] = [
    Field::new('a', "Account", "ACCOUNT", Record::account),
    Field::new('A', "JobID", "JOBID", |record| record.plain_id().to_string()),
    Field::new('b', "tres-per-node", "TRES_PER_NODE", gpus),
    Field::new('B', "BatchHost", "EXEC_HOST", |record| record.nodes.first().map_or("n/a".into(), ToString::to_string)),
    Field::new('c', "MinCPUs", "MIN_CPUS", |record| record.request().layout.cpus_per_node.to_string()),
    Field::new('C', "NumCPUs", "CPUS", |record| record.request().layout.cpus().to_string()),
    Field::new('D', "NumNodes", "NODES", |record| record.request().layout.nodes.to_string()),
    Field::new('e', "EndTime", "END_TIME", |record| show_moment(record.expected_end(), NONE)),
    Field::new('E', "Dependency", "DEPENDENCY", |record| or_null(record.unmet_dependency().as_ref())),
    Field::new('f', "Feature", "FEATURES", |record| or_null(record.request().constraint.as_ref())),
    Field::new('F', "ArrayJobID", "ARRAY_JOB_ID", |record| record.job.view.id.to_string()),
    Field::new('i', "JobArrayID", "JOBID", Record::id),
    Field::new('j', "Name", "NAME", |record| record.request().name.clone()),
    Field::new('k', "Comment", "COMMENT", |record| or_null(record.request().comment.as_ref())),
    Field::new('K', "ArrayTaskID", "ARRAY_TASK_ID", |record| record.array_indices().unwrap_or(NONE.into())),
    Field::new('l', "TimeLimit", "TIME_LIMIT", |record| record.limit_seconds().map_or("UNLIMITED".into(), show_short)),
    Field::new('L', "TimeLeft", "TIME_LEFT", time_left),
    Field::new('m', "MinMemory", "MIN_MEMORY", memory),
    Field::new('M', "TimeUsed", "TIME", |record| show_short(record.elapsed_seconds())),
    Field::new('n', "ReqNodes", "REQ_NODES", |record| record.request().listed_nodes.clone().unwrap_or_default()),
    Field::new('N', "NodeList", "NODELIST", Record::node_list),
    Field::new('o', "Command", "COMMAND", |record| or_null(record.request().script.as_ref())),
    Field::new('P', "Partition", "PARTITION", |record| record.job.view.queue.to_string()),
    Field::new('q', "QOS", "QOS", |_| "normal".into()),
    Field::new('Q', "PriorityLong", "PRIORITY", |record| record.job.view.priority.to_string()),
    Field::new('r', "Reason", "REASON", |record| record.reason().into()),
    Field::new('R', "ReasonList", "NODELIST(REASON)", nodes_or_reason),
    Field::new('S', "StartTime", "START_TIME", |record| show_moment(expected_start(record), NONE)),
    Field::new('t', "StateCompact", "ST", |record| record.state.short_name().into()),
    Field::new('T', "State", "STATE", |record| record.state.name().into()),
    Field::new('u', "UserName", "USER", |record| record.job.view.owner.to_string()),
    Field::new('U', "UserID", "UID", |record| cluster::uid_of(&record.job.view.owner).to_string()),
    Field::new('V', "SubmitTime", "SUBMIT_TIME", |record| show_moment(Some(record.job.view.submitted), NONE)),
    Field::new('Y', "SchedNodes", "SCHEDNODES", |_| or_null(None)),
    Field::new('Z', "WorkDir", "WORK_DIR", |record| record.request().folder.clone()),
    Field::new(' ', "exit_code", "EXIT_CODE", wait_status),
    Field::new(' ', "NumTasks", "TASKS", |record| record.request().layout.tasks.to_string()),
    Field::new(' ', "cpus-per-task", "CPUS_PER_TASK", |record| record.request().layout.cpus_per_task.to_string()),
    Field::new(' ', "StdErr", "STDERR", |record| record.output_path(true)),
    Field::new(' ', "StdOut", "STDOUT", |record| record.output_path(false)),
];

/// List neap's jobs that wait or run.
#[derive(Parser)]
#[command(name = "squeue")]
struct Arguments {
    /// Only these jobs
    #[arg(short, long, num_args = 0..=1)]
    jobs: Vec<String>,
    /// Only jobs in these states, or `all`
    #[arg(short = 't', long)]
    states: Option<States>,
    /// Only jobs of these users
    #[arg(short, long, alias = "users", value_delimiter = ',')]
    user: Vec<String>,
    /// Only your jobs
    #[arg(long)]
    me: bool,
    /// Only jobs with these names
    #[arg(short, long, value_delimiter = ',')]
    name: Vec<String>,
    /// Only jobs in these queues
    #[arg(short, long, value_delimiter = ',')]
    partition: Vec<String>,
    /// Only jobs of these accounts
    #[arg(short = 'A', long, value_delimiter = ',')]
    account: Vec<String>,
    /// Only jobs on these nodes
    #[arg(short = 'w', long)]
    nodelist: Option<String>,
    /// Give each task of an array a line
    #[arg(short = 'r', long)]
    array: bool,
    /// The columns, like '%.18i %t'
    #[arg(short = 'o', long, overrides_with = "format_names")]
    format: Option<String>,
    /// The columns, like JobID:.18,StateCompact
    #[arg(short = 'O', long = "Format")]
    format_names: Option<String>,
    /// The order, as letters of --format, each with - for a falling one
    #[arg(short = 'S', long)]
    sort: Option<String>,
    /// Print more columns
    #[arg(short, long)]
    long: bool,
    /// List the pending jobs, with their start if that is known
    #[arg(long)]
    start: bool,
    /// Print no header
    #[arg(short = 'h', long)]
    noheader: bool,
    /// No queue is hidden, so this changes nothing
    #[arg(short, long, aliases = ["hide", "local", "noconvert", "only-job-state"])]
    all: bool,
    /// The same as --jobs
    ids: Vec<String>,
}

pub async fn run(command_line: &[String]) -> Outcome {
    let arguments: Arguments = getopt::parse(&[from_variables(&VARIABLES), command_line.to_vec()].concat())?;
    let format = match (&arguments.format, &arguments.format_names) {
        (Some(letters), _) => Format::with_letters(letters, &FIELDS)?,
        (None, Some(names)) => Format::with_names(names, &FIELDS)?,
        (None, None) if arguments.start => Format::with_letters(START_FORMAT, &FIELDS)?,
        (None, None) => Format::with_letters(if arguments.long { LONG_FORMAT } else { DEFAULT_FORMAT }, &FIELDS)?,
    };
    let unfinished = vec![JobState::Pending, JobState::Running, JobState::Suspended];
    let default_states = if arguments.start { vec![JobState::Pending] } else { unfinished };
    let query = Query {
        jobs: selections(&[&arguments.jobs[..], &arguments.ids[..]].concat()).map_err(Failure::new)?,
        users: cluster::users_named(&arguments.user, arguments.me)?,
        names: arguments.name,
        partitions: arguments.partition,
        accounts: arguments.account,
        nodes: hostlist::expand(&arguments.nodelist.unwrap_or_default()).map_err(Failure::new)?,
        states: Some(arguments.states.map_or(default_states, |states| states.0)),
        active_since: Some(Timestamp(time::now().0 - MIN_JOB_AGE.duration())),
        lists_each_task: arguments.array,
        needs_only_states: arguments.sort.is_none()
            && format.fields().all(|field| STATE_LETTERS.contains(field.letter)),
    };
    let client = cluster::connect().await?;
    let mut records = query.run(&client).await?;
    if let ([only], []) = (&query.jobs[..], &records[..]) {
        client.job(only.job).await.map_err(|refusal| Failure::new(format!("Invalid job id specified: {refusal}")))?;
    }
    sort(&mut records, arguments.sort.as_deref().unwrap_or("P,t"))?;
    if arguments.long && !arguments.noheader {
        print::line(&time::show_now());
    }
    format.print(&records, !arguments.noheader);
    Ok(DONE)
}

/// The records come in the order of their ids, which decides where the keys do not.
fn sort(records: &mut [Record], keys: &str) -> Result<(), Failure> {
    for key in keys.rsplit(',') {
        let letter = key.trim_start_matches(['+', '-']);
        // Slurm's priority is mostly the order of submission.
        if letter == "p" {
            continue;
        }
        let field = FIELDS.iter().find(|field| letter == field.letter.to_string());
        let field = field.ok_or_else(|| Failure::unsupported(format!("--sort {key}"), "it has no such field"))?;
        let is_falling = key.starts_with('-');
        if is_falling {
            records.reverse();
        }
        records.sort_by_cached_key(|record| (sort_number(field, record), (field.text)(record)));
        if is_falling {
            records.reverse();
        }
    }
    Ok(())
}

/// Ids, counts and lengths of time do not sort as text.
fn sort_number(field: &Field<Record>, record: &Record) -> (i64, Option<u32>) {
    let number = match field.letter {
        'i' => return (record.job.view.id.0 as i64, record.array_index().map(|index| index.0)),
        'l' => record.limit_seconds().map_or(i64::MAX, |seconds| seconds as i64),
        'M' => record.elapsed_seconds() as i64,
        'm' => record.memory_per_node().0 as i64,
        _ => (field.text)(record).parse().unwrap_or(0),
    };
    (number, None)
}

fn nodes_or_reason(record: &Record) -> String {
    let shows_reason = matches!(record.state, JobState::Pending | JobState::Failed | JobState::Timeout);
    if shows_reason { format!("({})", record.reason()) } else { record.node_list() }
}

fn expected_start(record: &Record) -> Option<Timestamp> {
    match &record.job.view.waiting {
        _ if record.state != JobState::Pending => record.started(),
        Some(Waiting::NotBefore { time }) => Some(*time),
        Some(Waiting::Gang(shortage)) => shortage.starts_by,
        _ => None,
    }
}

fn time_left(record: &Record) -> String {
    record
        .limit_seconds()
        .map_or("UNLIMITED".into(), |limit| show_short(limit.saturating_sub(record.elapsed_seconds())))
}

/// As `waitpid` gives it.
fn wait_status(record: &Record) -> String {
    let (code, signal) = record.exit();
    (code << 8 | signal).to_string()
}

fn memory(record: &Record) -> String {
    show_memory(record.request().memory.map(|memory| memory.amount()).unwrap_or_default())
}

fn gpus(record: &Record) -> String {
    match record.request().layout.gpus_per_node {
        0 => NONE.into(),
        count => format!("gres:gpu:{count}"),
    }
}
