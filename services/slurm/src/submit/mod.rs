//! From Slurm's options to a neap job.

mod dependency;
mod environment;
mod kind;
mod layout;
mod site;

use std::{
    env,
    fs::{self, OpenOptions},
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::{self, Path},
};

use jiff::ZonedDateTime;
use neap_client::{Client, Submission};
use neap_messages::{
    Ask, Indices, JobId, JobName, JobSpec, Launch, MasterKind, Memory, Millis, Recovery, Resources, Signal, TaskIndex,
    control::Warn, gang::Gang, resize::SizeRange, shorten, upgrade,
};

pub use self::{kind::snakemake_rule, site::feature};
use crate::{
    cluster,
    failure::Failure,
    job::{self, first_process::WARN_STEPS, folder::SCRIPT},
    options::{JobOptions, OpenMode},
    print,
    request::{self, Request},
    syntax::{
        array::Array,
        time::{self, Bare},
    },
};

/// The time between SIGTERM and SIGKILL, which is Slurm's `KillWait`.
pub const KILL_WAIT: Millis = Millis::secs(30);
/// With `fixed`, a job books all the memory that it asks for.
const SIZES_VARIABLE: &str = "NEAP_SLURM_SIZES";
/// Until its kind has been learnt, a task starts with this part of its top, within these bounds.
const FIRST_SIZE_DIVISOR: u64 = 16;
const SMALLEST_FIRST_SIZE: Memory = Memory::mib(32);
const LARGEST_FIRST_SIZE: Memory = Memory::mib(256);
const NAME_BYTES: usize = 1024;
const NEAP_NAME_BYTES: usize = 200;

/// What a job is to run.
pub enum Work {
    Batch(Batch),
    /// The one step that the calling `srun` starts in it, with this command.
    Step(Vec<String>),
}

pub struct Batch {
    pub script: Vec<u8>,
    /// `None` if it came from standard input or `--wrap`.
    pub path: Option<String>,
    /// The command of `--wrap`.
    pub wrapped: Option<String>,
    pub arguments: Vec<String>,
    pub array: Option<Array>,
    pub may_requeue: bool,
}

impl Work {
    fn batch(&self) -> Option<&Batch> {
        match self {
            Self::Batch(batch) => Some(batch),
            Self::Step(_) => None,
        }
    }

    fn array(&self) -> Option<&Array> {
        self.batch()?.array.as_ref()
    }

    fn default_name(&self) -> &str {
        match self {
            Self::Batch(Batch { wrapped: Some(_), .. }) => "wrap",
            Self::Batch(Batch { path: None, .. }) => "sbatch",
            Self::Batch(Batch { path: Some(path), .. }) => file_name(path),
            Self::Step(command) => file_name(&command[0]),
        }
    }
}

/// Returns the job's id, or `None` for `--test-only`.
pub async fn submit(client: &Client, options: &JobOptions, work: &Work) -> Result<Option<JobId>, Failure> {
    options.check()?;
    let place = site::choose(client, options).await?;
    let layout = layout::choose(options, &place)?;
    if layout.nodes > 1 && work.array().is_some() {
        return Err(Failure::unsupported("--array with several nodes", "submit a job for each index"));
    }
    let request = describe(options, work, layout)?;
    let sizes_are_fixed = sizes_are_fixed()?;
    let first_process = match work.batch() {
        Some(batch) => job::own_command(job::BATCH, &batch.arguments)?,
        None => job::own_command(job::HOLD, &[])?,
    };
    let launch = Launch {
        env: environment::for_job(options, &request, &place.queue, work.array())?,
        cwd: Some(request.folder.clone()),
        time_limit: options.time.filter(|limit| *limit > Millis(0)),
        stop_timeout: KILL_WAIT,
        ..Launch::new(first_process)
    };
    let warn = warn_before(options, &request, launch.time_limit);
    let spec = JobSpec {
        name: Some(neap_name(&request.name)),
        queue: place.queue,
        priority: options.nice.unwrap_or(0).saturating_neg(),
        recovery: Recovery { requeue: request.may_requeue, ..Recovery::default() },
        work: Ask {
            tasks: work.array().map_or_else(|| members(layout.nodes), |array| array.indices.clone()),
            max_parallel: work.array().and_then(|array| array.limit),
            size: size_range(layout.size(request.memory), sizes_are_fixed),
            node: None,
            node_labels: place.labels,
            launch: launch.into(),
        },
        after: Vec::new(),
        master: MasterKind::Builtin,
        master_timeout: JobSpec::default_master_timeout(),
    };
    let mut submission = Submission::new(spec)
        .promise_top()
        .kind(kind::of(options, work, &request.name))
        .annotate(request::annotation_key(), request.to_json());
    submission = ship_script(submission, work)?;
    submission = dependency::add(client, submission, options, &request.name).await?;
    // A tool's wrapper must live to write down the exit code 137, at which the tool tries again with more memory.
    if request.memory.is_some() {
        submission = submission.outlive_oom();
    }
    if layout.nodes > 1 {
        submission = submission.gang(Gang::new(true, true));
    }
    if place.choice.count() > 0 {
        submission = submission.nodes(place.choice);
    }
    if let Some(warn) = warn {
        submission = submission.warn(warn);
    }
    if options.hold {
        submission = submission.suspended();
    }
    if let Some(begin) = &options.begin {
        let time = time::moment(begin, &ZonedDateTime::now(), Bare::Next);
        submission =
            submission.not_before(time.map_err(|advice| Failure::bad_option(format!("--begin {begin}: {advice}")))?);
    }
    submission.validate()?;
    if options.test_only {
        print::note(&format!("the job would run on {} CPUs of {} nodes", layout.cpus(), layout.nodes));
        return Ok(None);
    }
    let submitted = client.submit(submission).await?;
    for warning in &submitted.warnings {
        print::warning(warning);
    }
    Ok(Some(submitted.id))
}

fn describe(options: &JobOptions, work: &Work, layout: request::Layout) -> Result<Request, Failure> {
    let batch = work.batch();
    let warning = options.signal.filter(|warning| !(warning.is_for_script && batch.is_some()));
    let mut request = Request {
        name: one_line(options.job_name.as_deref().filter(|name| !name.is_empty()).unwrap_or(work.default_name())),
        comment: options.comment.as_deref().map(one_line),
        account: options.account.as_deref().map(one_line),
        dependency: options.dependency.as_deref().map(one_line),
        constraint: options.constraint.as_deref().map(one_line),
        listed_nodes: options.nodelist.as_deref().map(one_line),
        is_batch: batch.is_some(),
        user: cluster::own_user()?.to_string(),
        is_array: work.array().is_some(),
        last_index: work.array().map(|array| TaskIndex(array.bounds().1)),
        layout,
        memory: options.memory(),
        folder: absolute(options.folder())?,
        step_warning: warning.map(|warning| warning.signal),
        ..Request::default()
    };
    if let Some(batch) = batch {
        request.may_requeue = batch.may_requeue;
        request.script = batch.path.as_deref().map(absolute).transpose()?;
        request.input = options.input.clone();
        request.output = options.output.clone();
        request.error = options.error.clone();
        request.appends = options.open_mode == Some(OpenMode::Append);
        warn_of_missing_folders(&request);
    }
    Ok(request)
}

/// As in Slurm, such a job is accepted, and fails without any output unless the folder is there by its start.
fn warn_of_missing_folders(request: &Request) {
    for pattern in [&request.output, &request.error].into_iter().flatten() {
        let path = Path::new(&request.folder).join(pattern);
        if let Some(folder) = path.parent().filter(|folder| !folder.is_dir() && !folder.to_string_lossy().contains('%'))
        {
            print::warning(&format!("there is no folder {folder:?}, and the job will fail if it cannot write there"));
            return;
        }
    }
}

fn sizes_are_fixed() -> Result<bool, Failure> {
    match env::var(SIZES_VARIABLE).unwrap_or_default().as_str() {
        "fixed" => Ok(true),
        "elastic" | "" => Ok(false),
        other => Err(Failure::new(format!("{SIZES_VARIABLE} is {other:?}: set it to fixed or elastic"))),
    }
}

/// `asked` has no memory if the job names none. It then gets neap's default.
fn size_range(asked: Resources, is_fixed: bool) -> SizeRange {
    let top = asked.mem;
    let (least, max_mem) = if top == Memory(0) {
        (SizeRange::default().least.mem, SizeRange::default().max_mem)
    } else if is_fixed || top <= SMALLEST_FIRST_SIZE {
        (top, None)
    } else {
        (Memory(top.0 / FIRST_SIZE_DIVISOR).clamp(SMALLEST_FIRST_SIZE, LARGEST_FIRST_SIZE), Some(top))
    };
    SizeRange { max_mem, ..Resources { mem: least, ..asked }.into() }
}

fn warn_before(options: &JobOptions, request: &Request, time_limit: Option<Millis>) -> Option<Warn> {
    let warning = options.signal?;
    let signal = if request.step_warning.is_some() { Signal::from_number(WARN_STEPS)? } else { warning.signal };
    let mut before = warning.before.max(Millis::secs(1));
    if let Some(limit) = time_limit.filter(|limit| before >= *limit) {
        before = Millis(limit.0 / 2);
        print::warning(&format!(
            "--signal would come before the job starts, so it comes {before} before the time limit"
        ));
    }
    let mut warn = Warn::new(signal, before);
    // A script answers the signal with `scontrol requeue`, which must not signal it again.
    warn.skips_requeue = true;
    Some(warn)
}

/// Every job ships files, since the folder in which they arrive is also the job's private [folder](job::folder). With a
/// shipped standard input, the task still starts in its own working folder.
fn ship_script(submission: Submission, work: &Work) -> Result<Submission, Failure> {
    let cannot = |error| Failure::cannot("copy the script to a temporary folder", error);
    let folder = tempfile::tempdir().map_err(cannot)?;
    let mut files = vec![folder.path().join(upgrade::JobOptions::STDIN_FILE)];
    fs::write(&files[0], "").map_err(cannot)?;
    if let Some(batch) = work.batch() {
        let path = folder.path().join(SCRIPT);
        let file = OpenOptions::new().write(true).create_new(true).mode(0o700).open(&path);
        file.and_then(|mut file| file.write_all(&batch.script)).map_err(cannot)?;
        files.push(path);
    }
    Ok(submission.ship(&files)?.shipped_stdin())
}

fn members(nodes: u32) -> Indices {
    (0..nodes).map(TaskIndex).collect()
}

/// The name that `neap ps` shows. It may not look like an id or a task.
pub fn neap_name(name: &str) -> JobName {
    let name = shorten(&one_line(name).replace('/', "_"), NEAP_NAME_BYTES);
    let with_prefix = || shorten(&format!("job {name}"), NEAP_NAME_BYTES).parse().expect("it begins with a word");
    name.parse().unwrap_or_else(|_| with_prefix())
}

/// Makes a text fit for a row of a table.
fn one_line(text: &str) -> String {
    shorten(&text.replace(char::is_control, " "), NAME_BYTES)
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn absolute(path: &str) -> Result<String, Failure> {
    let absolute = path::absolute(path).map_err(|error| Failure::cannot(format!("find {path:?}"), error))?;
    absolute.into_os_string().into_string().map_err(|path| Failure::new(format!("the path {path:?} is not UTF-8 text")))
}
