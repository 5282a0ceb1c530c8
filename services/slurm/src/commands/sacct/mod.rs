//! `sacct`.

mod fields;

use std::env;

use clap::Parser;
use jiff::ZonedDateTime;
use neap_messages::Timestamp;

use self::fields::{FIELDS, Field, Row};
use crate::{
    cluster,
    failure::{DONE, Failure, Outcome},
    options::getopt,
    print,
    records::{Query, Record, States},
    syntax::{
        hostlist,
        job_id::{Selection, selections},
        time::{self, Bare},
    },
};

const DEFAULT_FORMAT: &str = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode";
const BRIEF_FORMAT: &str = "JobID,State,ExitCode";

/// List neap's jobs, as far as its history goes.
#[derive(Parser)]
#[command(name = "sacct")]
struct Arguments {
    /// Only these jobs
    #[arg(short, long)]
    jobs: Vec<String>,
    /// Only jobs with these names
    #[arg(long, value_delimiter = ',')]
    name: Vec<String>,
    /// Only jobs of these users [default: you]
    #[arg(short, long, alias = "uid", value_delimiter = ',')]
    user: Vec<String>,
    /// The jobs of all users
    #[arg(short, long)]
    allusers: bool,
    /// Only jobs in these states
    #[arg(short, long)]
    state: Option<States>,
    /// Only jobs in these queues
    #[arg(short = 'r', long, value_delimiter = ',')]
    partition: Vec<String>,
    /// Only jobs of these accounts
    #[arg(short = 'A', long, value_delimiter = ',')]
    accounts: Vec<String>,
    /// Only jobs on these nodes
    #[arg(short = 'N', long)]
    nodelist: Option<String>,
    /// Only jobs that had not ended by then [default: midnight, unless jobs are named]
    #[arg(short = 'S', long)]
    starttime: Option<String>,
    /// Only jobs that had been submitted by then
    #[arg(short = 'E', long)]
    endtime: Option<String>,
    /// Print no lines for steps
    #[arg(short = 'X', long)]
    allocations: bool,
    /// Give each task of an array a line
    #[arg(long)]
    array: bool,
    /// The columns, like JobID,State%20
    #[arg(short = 'o', long, alias = "fields")]
    format: Vec<String>,
    /// Print only ids, states and exit codes
    #[arg(short, long)]
    brief: bool,
    /// List the columns that there are
    #[arg(short = 'e', long)]
    helpformat: bool,
    /// Print no header
    #[arg(short, long)]
    noheader: bool,
    /// End each column with |
    #[arg(short, long, overrides_with = "parsable2")]
    parsable: bool,
    /// Put | between the columns
    #[arg(short = 'P', long)]
    parsable2: bool,
    /// Use this in place of |
    #[arg(long, default_value = "|")]
    delimiter: String,
    /// Print memory in this unit: K, M, G or T
    #[arg(long, value_parser = ["K", "M", "G", "T"], ignore_case = true)]
    units: Option<String>,
    /// A job has only one record, so this changes nothing
    #[arg(short = 'D', long, short_alias = 'L', aliases = ["allclusters", "local", "noconvert"])]
    duplicates: bool,
}

struct Column {
    field: &'static Field,
    /// Below 0, the text is aligned to the left.
    width: i16,
}

pub async fn run(command_line: &[String]) -> Outcome {
    let arguments: Arguments = getopt::parse(command_line)?;
    if arguments.helpformat {
        for field in &FIELDS {
            print::line(field.name);
        }
        return Ok(DONE);
    }
    let columns = columns(&arguments)?;
    let query = query(&arguments)?;
    let mut records = query.run(&cluster::connect().await?).await?;
    // The scheduler's clock may be ahead of this machine's, so "now" leaves nothing out.
    if let Some(end) = arguments.endtime.as_deref().filter(|end| !end.eq_ignore_ascii_case("now")) {
        let end = moment("--endtime", end)?;
        records.retain(|record| record.job.view.submitted.0.as_second() <= end.0.as_second());
    }

    let table = Table { columns, arguments: &arguments };
    let mut lines = if arguments.noheader { Vec::new() } else { table.header() };
    let unit = arguments.units.as_ref().and_then(|unit| unit.to_ascii_uppercase().chars().next());
    for record in &records {
        if arguments.allocations || is_wanted(&query.jobs, record, None) {
            lines.push(table.line_for(&Row { record, step: None, unit }));
        }
        for &step in fields::steps_of(record) {
            if !arguments.allocations && is_wanted(&query.jobs, record, Some(step)) {
                lines.push(table.line_for(&Row { record, step: Some(step), unit }));
            }
        }
    }
    print::lines(&lines);
    Ok(DONE)
}

/// Whether the line of this step is to be printed, or with `None` that of the job.
fn is_wanted(selections: &[Selection], record: &Record, step: Option<&str>) -> bool {
    let mut of_this_job = selections.iter().filter(|selection| selection.job == record.job.view.id);
    selections.is_empty() || of_this_job.any(|selection| selection.step.is_none() || selection.step.as_deref() == step)
}

fn moment(option: &str, text: &str) -> Result<Timestamp, Failure> {
    let moment = time::moment(text, &ZonedDateTime::now(), Bare::Today);
    moment.map_err(|advice| Failure::new(format!("Invalid time specification in {option} {text}: {advice}")))
}

fn query(arguments: &Arguments) -> Result<Query, Failure> {
    let names_jobs = !arguments.jobs.is_empty();
    let default_start = match (names_jobs, &arguments.state) {
        (true, _) => None,
        (false, Some(_)) => Some("now"),
        (false, None) => Some("today"),
    };
    let start = arguments.starttime.as_deref().or(default_start);
    let means_own_jobs = arguments.user.is_empty() && !arguments.allusers && !names_jobs;
    Ok(Query {
        jobs: selections(&arguments.jobs).map_err(Failure::new)?,
        users: cluster::users_named(&arguments.user, means_own_jobs)?,
        names: arguments.name.clone(),
        partitions: arguments.partition.clone(),
        accounts: arguments.accounts.clone(),
        nodes: hostlist::expand(arguments.nodelist.as_deref().unwrap_or_default()).map_err(Failure::new)?,
        states: arguments.state.clone().map(|states| states.0),
        active_since: start.map(|start| moment("--starttime", start)).transpose()?,
        lists_each_task: arguments.array,
        needs_only_states: false,
    })
}

fn columns(arguments: &Arguments) -> Result<Vec<Column>, Failure> {
    let mut lists = arguments.format.clone();
    if arguments.brief {
        lists.insert(0, BRIEF_FORMAT.into());
    }
    if lists.is_empty() {
        lists = Vec::from_iter(env::var("SACCT_FORMAT").ok());
    }
    let list = if lists.is_empty() { DEFAULT_FORMAT.into() } else { lists.join(",") };
    let mut columns = Vec::new();
    for entry in list.split([',', ' ']).filter(|entry| !entry.is_empty()) {
        let (name, width) = entry.split_once('%').unwrap_or((entry, ""));
        let name = name.to_ascii_lowercase();
        // A name may be shortened. The fields are in the order of their names, so a whole name comes before longer ones.
        let field = FIELDS.iter().find(|field| field.name.to_ascii_lowercase().starts_with(&name));
        let field = field
            .ok_or_else(|| Failure::unsupported(format!("the field {entry}"), "--helpformat lists those that are"))?;
        columns.push(Column { field, width: width.parse().ok().filter(|width| *width != 0).unwrap_or(field.width) });
    }
    Ok(columns)
}

struct Table<'a> {
    columns: Vec<Column>,
    arguments: &'a Arguments,
}

impl Table<'_> {
    fn is_parsable(&self) -> bool {
        self.arguments.parsable || self.arguments.parsable2
    }

    fn header(&self) -> Vec<String> {
        let mut lines = vec![self.line("", |column| column.field.name.into())];
        if !self.is_parsable() {
            lines.push(self.line("", |column| "-".repeat(column.width.unsigned_abs().into())));
        }
        lines
    }

    fn line_for(&self, row: &Row) -> String {
        self.line("+", |column| (column.field.text)(row))
    }

    /// A text that is too long for its column is cut, and then ends in `cut_mark`.
    fn line(&self, cut_mark: &str, text_of: impl Fn(&Column) -> String) -> String {
        if self.is_parsable() {
            let delimiter = &self.arguments.delimiter;
            let line = self.columns.iter().map(text_of).collect::<Vec<_>>().join(delimiter);
            return if self.arguments.parsable { line + delimiter } else { line };
        }
        let mut line = String::new();
        for column in &self.columns {
            let width = usize::from(column.width.unsigned_abs());
            let mut text = text_of(column);
            if text.chars().count() > width {
                text = text.chars().take(width - cut_mark.len()).collect::<String>() + cut_mark;
            }
            line += &if column.width < 0 { format!("{text:<width$} ") } else { format!("{text:>width$} ") };
        }
        line
    }
}
