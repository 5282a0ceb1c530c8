//! `sbatch`.

use std::{
    fs::File,
    io::{self, Read},
};

use clap::{CommandFactory, Parser};
use neap_client::{Client, Patience};
use neap_messages::{JobId, Memory};

use crate::{
    cluster,
    failure::{DONE, FAILED, Failure, Outcome},
    options::{self, JobOptions, directives, foreign},
    print,
    records::{JobState, Query, Record},
    submit::{Batch, Work, submit},
    syntax::{array::Array, job_id::Selection},
};

/// Slurm's default `max_script_size`.
const LARGEST_SCRIPT: Memory = Memory::mib(4);
/// What `--wait` exits with if the job ran out of memory.
const OUT_OF_MEMORY: u8 = 253;

const VARIABLES: [(&str, &str); 26] = [
    ("SBATCH_ACCOUNT", "--account="),
    ("SBATCH_ARRAY_INX", "--array="),
    ("SBATCH_CONSTRAINT", "--constraint="),
    ("SBATCH_CONTAINER", "--container="),
    ("SBATCH_CPUS_PER_GPU", "--cpus-per-gpu="),
    ("SBATCH_ERROR", "--error="),
    ("SBATCH_EXCLUSIVE", "--exclusive"),
    ("SBATCH_EXPORT", "--export="),
    ("SBATCH_GPUS", "--gpus="),
    ("SBATCH_GPUS_PER_NODE", "--gpus-per-node="),
    ("SBATCH_GPUS_PER_TASK", "--gpus-per-task="),
    ("SBATCH_GRES", "--gres="),
    ("SBATCH_INPUT", "--input="),
    ("SBATCH_JOB_NAME", "--job-name="),
    ("SBATCH_MEM_PER_CPU", "--mem-per-cpu="),
    ("SBATCH_MEM_PER_GPU", "--mem-per-gpu="),
    ("SBATCH_MEM_PER_NODE", "--mem="),
    ("SBATCH_NO_REQUEUE", "--no-requeue"),
    ("SBATCH_OPEN_MODE", "--open-mode="),
    ("SBATCH_OUTPUT", "--output="),
    ("SBATCH_PARTITION", "--partition="),
    ("SBATCH_QOS", "--qos="),
    ("SBATCH_REQUEUE", "--requeue"),
    ("SBATCH_SIGNAL", "--signal="),
    ("SBATCH_TIMELIMIT", "--time="),
    ("SBATCH_WAIT", "--wait"),
];

/// Submit a batch script to neap. Options may also be in #SBATCH lines before the script's first command.
#[derive(Parser)]
#[command(name = "sbatch")]
struct Arguments {
    #[command(flatten)]
    job: JobOptions,
    /// Run the script for each index, like 1-100, 1,5,9 or 0-99:10%4
    #[arg(short, long)]
    array: Option<Array>,
    /// Run this line of shell, and no script
    #[arg(long)]
    wrap: Option<String>,
    /// Print only the job's id
    #[arg(long)]
    parsable: bool,
    /// Wait for the job's end, and exit as it did
    #[arg(short = 'W', long)]
    wait: bool,
    /// Run the job again after an interruption, which is the default
    #[arg(long, overrides_with = "no_requeue")]
    requeue: bool,
    /// Fail the job after an interruption
    #[arg(long)]
    no_requeue: bool,
    /// The script and its arguments [default: standard input]
    #[arg(trailing_var_arg = true)]
    script: Vec<String>,
}

pub async fn run(command_line: &[String]) -> Outcome {
    let (typed, _) = options::parse::<Arguments>(Arguments::command(), command_line)?;
    let script = match (&typed.wrap, typed.script.first()) {
        (_, Some(word)) if word == ":" => return Err(foreign::heterogeneous_job()),
        (Some(_), Some(_)) => return Err(Failure::new("Script arguments not permitted with --wrap option")),
        (Some(line), None) => format!("#!/bin/sh\n{line}\n").into_bytes(),
        (None, path) => read_script(path)?,
    };
    let directives = if typed.wrap.is_some() { Default::default() } else { directives::read(&script)? };

    // The command line goes before variables, and those go before the script's own lines.
    let mut arguments = Vec::new();
    for directive in &directives.lines {
        check_line(directive)?;
        arguments.extend(directive.words.iter().cloned());
    }
    arguments.extend(options::from_variables(&VARIABLES));
    arguments.extend_from_slice(command_line);
    let (all, foreign) = options::parse::<Arguments>(Arguments::command(), &arguments)?;
    if all.job.quiet {
        print::be_quiet();
    }
    foreign.check()?;
    for warning in &directives.warnings {
        print::warning(warning);
    }

    let mut words = typed.script.into_iter();
    let path = words.next();
    let batch = Batch {
        script,
        path,
        wrapped: typed.wrap,
        arguments: words.collect(),
        array: all.array,
        may_requeue: !all.no_requeue,
    };
    let client = cluster::connect().await?;
    let Some(id) = submit(&client, &all.job, &Work::Batch(batch)).await? else { return Ok(DONE) };
    if all.parsable {
        print::line(&id.to_string());
    } else if !all.job.quiet {
        print::line(&format!("Submitted batch job {id}"));
    }
    if all.wait { wait(client, id).await } else { Ok(DONE) }
}

fn read_script(path: Option<&String>) -> Result<Vec<u8>, Failure> {
    let cannot = |error| Failure::new(format!("Unable to open file {}: {error}", path.map_or("-", String::as_str)));
    let source: Box<dyn Read> = match path {
        Some(path) => Box::new(File::open(path).map_err(cannot)?),
        None => Box::new(io::stdin()),
    };
    let mut script = Vec::new();
    source.take(LARGEST_SCRIPT.0 + 1).read_to_end(&mut script).map_err(cannot)?;
    if script.len() as u64 > LARGEST_SCRIPT.0 {
        return Err(Failure::new(format!(
            "a script is limited to {LARGEST_SCRIPT}: keep large input in a file of its own"
        )));
    }
    directives::check_script(&script)?;
    Ok(script)
}

/// Reads one line by itself, so that an error can name it.
fn check_line(directive: &directives::Directive) -> Result<(), Failure> {
    let at_line = |problem: &str| Failure::bad_option(format!("line {}: {problem}", directive.line));
    let parsed = options::parse::<Arguments>(Arguments::command(), &directive.words);
    let (alone, _) = parsed.map_err(|failure| at_line(&failure.message))?;
    match alone.script.first().map(String::as_str) {
        Some("hetjob" | "packjob") => Err(foreign::heterogeneous_job()),
        Some(word) => Err(at_line(&format!("Invalid directive found in batch script: {word:?}"))),
        None if directive.words.iter().any(|word| word == "--") => Err(at_line("-- is no option")),
        None => Ok(()),
    }
}

/// Returns the highest exit code among the job's tasks.
async fn wait(client: Client, job: JobId) -> Outcome {
    let client = client.with_patience(Patience::OUTAGE);
    client.wait(job).await?;
    let query = Query { jobs: vec![Selection { job, tasks: None, step: None }], ..Query::default() };
    let records = query.run(&client).await?;
    Ok(records.iter().map(exit_code).max().unwrap_or(FAILED))
}

fn exit_code(record: &Record) -> u8 {
    match (record.state, record.exit()) {
        (JobState::Completed, _) => DONE,
        (JobState::OutOfMemory, _) => OUT_OF_MEMORY,
        (_, (code, _)) => (code as u8).max(FAILED),
    }
}
