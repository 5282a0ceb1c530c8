//! From flags and a job file to a job in the cluster.

use std::path::{self, Path};

use neap_client::{Access, Client, Dependency, LineTasks, Submission, console::Wanted};
use neap_messages::{
    Ask, Code, Indices, JobId, JobSpec, Launch, Login, MasterKind, Recovery, Refusal, TaskIndex, limits,
    logs::folders_to_make, protection::Private, resize::SizeRange, subject::Role, upgrade,
};
use neap_ops::text_file;
use serde_json::json;

use super::{
    environment::environment,
    file,
    mistakes::likely_mistakes,
    options::{JobArgs, JobOptions},
    stdin,
};
use crate::{
    failure::{Failure, Outcome, exit},
    flags::pair,
    global::Global,
    print,
};

pub async fn submit(global: &Global, args: &JobArgs) -> Outcome {
    let prepared = prepare(global, args, Attachment::None).await?;
    let id = send(global, &global.connect().await?, prepared.submission).await?;
    if global.json {
        print::json(&json!({ "id": id }));
    } else {
        print::line(&id.to_string());
    }
    Ok(exit::DONE)
}

/// All that can be settled without the cluster.
pub struct Prepared {
    pub submission: Submission,
    /// Whether the user asked for an array, even one of a single task.
    pub is_array: bool,
    /// What this process has to pass on while the job runs, if anything.
    pub live: Option<Wanted>,
}

/// What this process does while the job runs.
#[derive(Clone, Copy, PartialEq)]
pub enum Attachment {
    None,
    /// It reads the job's output as it comes.
    Output,
    /// It does that through a terminal that the task has.
    Terminal,
}

pub async fn prepare(global: &Global, args: &JobArgs, attachment: Attachment) -> Result<Prepared, Failure> {
    let (mut options, command) = combine(args)?;
    let attached = attachment != Attachment::None;
    let wanted = Wanted { input: args.stdin, terminal: attachment == Attachment::Terminal };
    let mut launch = Launch { attached, ..options.launch(command)? };
    if let Some(term) = wanted.term() {
        launch.env.entry("TERM".into()).or_insert(term);
    }
    // A person's shell must not begin again from nothing, unless they have asked for that.
    if wanted.terminal {
        options.requeue.get_or_insert(false);
    }
    let mut submission = Submission::new(options.spec(launch));
    if let Some(file) = &options.each_line {
        let text = text_file::read(file, limits::LINES_BYTES)?;
        submission = submission.each_line(LineTasks::split(&text, file.display())?);
    }
    let is_stdin = |path: &Path| ["-", "/dev/stdin", "/dev/fd/0"].iter().any(|name| path == Path::new(name));
    let uses_stdin = args.file.iter().any(|file| file == "-") || options.each_line.as_deref().is_some_and(is_stdin);
    if args.stdin && uses_stdin {
        return Err(Failure::usage("-i needs standard input for the job, so - cannot stand for it as well"));
    }
    let is_live = wanted.terminal || (attached && submission.spec().is_one_command());
    let live_input = if is_live { wanted.live_input() } else { None };
    if let Some(input) = live_input {
        submission = submission.live_input(input);
    }
    if args.stdin && live_input.is_none() {
        let saved = stdin::save()?;
        let file = saved.path().join(upgrade::JobOptions::STDIN_FILE);
        submission = submission.ship(&[options.ship.clone(), vec![file]].concat())?.shipped_stdin();
    } else {
        submission = submission.ship(&options.ship)?;
    }
    if let Some(profile) = &options.profile {
        submission = submission.profile(profile.clone(), options.size.request());
    }
    if let Some(kind) = &options.kind {
        submission = submission.kind(kind.clone());
    }
    if options.promise_top {
        submission = submission.promise_top();
    }
    submission = options.add_conditions(submission);
    submission = options.gang.apply(submission)?;
    for capability in &options.require {
        submission = submission.require(capability.clone());
    }
    submission = submission.private(Private::new(options.private_shm, options.scratch));
    // Another cluster's nodes may have folders that this machine lacks.
    if global.target().is_local() {
        check_folders(&submission.spec().work.launch)?;
    }
    // An image's own command is no mistake of the user's.
    let warnings = likely_mistakes(&submission.spec().work.launch);
    submission = options.image.apply(submission, options.cwd.is_some(), global.target().is_local()).await?;
    submission.validate()?;
    for warning in warnings {
        print::warning(&print::plain(&warning));
    }
    // `submit` is often called in a `while read` loop, or by a program that has input of its own.
    if !args.stdin && !uses_stdin && (attached || !stdin::is_shared()) {
        stdin::warn_if_ignored("the job");
    }
    let is_array = options.array.is_some() || options.each_line.is_some();
    Ok(Prepared { submission, is_array, live: live_input.map(|_| wanted) })
}

pub async fn send(global: &Global, client: &Client, submission: Submission) -> Result<JobId, Failure> {
    let submitted = if submission.spec().master == MasterKind::Container {
        match client.submit(submission.clone().login(None)).await {
            // Until its upgrade from 0.1.0 is finished, a cluster cannot give the master a login of its own.
            Err(refusal) if refusal.code == Code::Conflict => {
                client.submit(submission.login(Some(login(global)?))).await?
            }
            submitted => submitted?,
        }
    } else {
        client.submit(submission).await?
    };
    for warning in &submitted.warnings {
        print::warning(warning);
    }
    Ok(submitted.id)
}

/// Returns the options and the command, from the flags and from the job file if there is one.
fn combine(args: &JobArgs) -> Result<(JobOptions, Vec<String>), Failure> {
    match &args.file[..] {
        [] => Ok((args.options.clone(), args.command.clone())),
        [path] if path == "-" || path.to_lowercase().ends_with(".toml") => Ok(combine_with_file(args, path)?),
        words => Err(Failure::usage(format!(
            "{:?} is not one job file, whose name ends in .toml: put -- before a command",
            words.join(" ")
        ))),
    }
}

fn combine_with_file(args: &JobArgs, path: &str) -> Result<(JobOptions, Vec<String>), Refusal> {
    let (file_options, mut command) = file::read(path.as_ref())?;
    let file_names_cwd = file_options.cwd.is_some();
    let options = args.options.clone().over(file_options);
    if !args.command.is_empty() {
        return Ok((options, args.command.clone()));
    }
    let Some(program) = command.first_mut() else {
        if options.image.is_given() {
            return Ok((options, command));
        }
        let advice = r#"add command = ["program", "argument"] above any [table]"#;
        return Err(Code::Invalid.because(format!("{path} names no program to run: {advice}")));
    };
    // A program's path is relative to the job file, unless the job has a working folder of its own.
    let has_own_folder = file_names_cwd || !options.ship.is_empty();
    // With an image, the word may be an argument for its entry point, and the job file's folder may not be there.
    if program.contains('/') && !has_own_folder && !options.image.is_given() {
        *program = absolute(&Path::new(path).with_file_name("").join(&program))?;
    }
    Ok((options, command))
}

/// Returns the submitter's credentials, for the job's master. The node adds the address at which it reaches the cluster.
fn login(global: &Global) -> Result<Login, Failure> {
    let access = global.target().access()?;
    if access.role == Some(Role::Operator) && !global.target().is_local() {
        print::warning("the master's node will have your operator's password; a user's login would be safer");
    }
    let access = Access { url: None, name: Some(access.sender().name), ..access };
    Ok(Login { credentials: Some(toml::to_string(&access).map_err(Failure::broken)?) })
}

impl JobOptions {
    /// Adds what the job waits for, and its warning.
    fn add_conditions(&self, mut submission: Submission) -> Submission {
        for (dependency, jobs) in [
            (Dependency::Success, &self.after),
            (Dependency::End, &self.after_any),
            (Dependency::Failure, &self.after_failure),
            (Dependency::EachTask, &self.after_each),
        ] {
            for job in jobs {
                submission = submission.depend(dependency, job.clone());
            }
        }
        if let Some(time) = self.not_before {
            submission = submission.not_before(time);
        }
        if let Some(warn) = self.warn {
            submission = submission.warn(warn);
        }
        if self.suspended { submission.suspended() } else { submission }
    }

    fn launch(&self, command: Vec<String>) -> Result<Launch, Refusal> {
        let mut env = environment(&self.env, self.env_all, self.image.is_given())?;
        for variable in self.size.stated_defaults() {
            env.insert(variable.into(), "1".into());
        }
        let folder = self.image.working_folder(self.cwd.as_deref().unwrap_or(Path::new(".")))?;
        let cwd = if self.ship.is_empty() { Some(absolute(&folder)?) } else { None };
        Ok(Launch {
            env,
            cwd,
            stdout: self.stdout.as_deref().map(absolute).transpose()?,
            stderr: self.stderr.as_deref().map(absolute).transpose()?,
            time_limit: self.time_limit,
            stop_timeout: self.stop_timeout.unwrap_or(Launch::default_stop_timeout()),
            cpu_cap: self.cpu_cap,
            on_resize: self.on_resize,
            on_node_lost: self.on_node_lost.unwrap_or_default(),
            ..Launch::new(command)
        })
    }

    fn spec(&self, launch: Launch) -> JobSpec {
        JobSpec {
            name: self.name.clone(),
            queue: self.queue.clone().unwrap_or_default(),
            priority: self.priority.unwrap_or(0),
            after: Vec::new(),
            master: if self.master { MasterKind::Container } else { MasterKind::Builtin },
            master_timeout: self.master_timeout.unwrap_or(JobSpec::default_master_timeout()),
            recovery: Recovery {
                retries: self.retries.unwrap_or(0),
                requeue: self.requeue.unwrap_or(true),
                service: self.service,
            },
            work: Ask {
                tasks: self.array.clone().unwrap_or(Indices::single(TaskIndex(0))),
                max_parallel: self.max_parallel,
                size: self.size.request().applied_to(&SizeRange::default()),
                node: self.node.clone(),
                node_labels: pair::table(&self.node_label, |value| value),
                launch: launch.into(),
            },
        }
    }
}

pub fn absolute(path: &Path) -> Result<String, Refusal> {
    let absolute =
        path::absolute(path).map_err(|error| Code::Invalid.because(format!("cannot find {path:?}: {error}")))?;
    absolute
        .into_os_string()
        .into_string()
        .map_err(|path| Code::Invalid.because(format!("the path {path:?} is not UTF-8 text")))
}

fn check_folders(launch: &Launch) -> Result<(), Refusal> {
    let working_folder = launch.cwd.as_deref().map(Path::new);
    let mut needed = Vec::from_iter(working_folder);
    for file in [&launch.stdout, &launch.stderr].into_iter().flatten() {
        let made = folders_to_make(file, working_folder);
        needed.extend(made.first().copied().unwrap_or(Path::new(file)).parent());
    }
    match needed.into_iter().find(|folder| !folder.is_dir()) {
        Some(missing) => {
            Err(Code::NotFound.because(format!("there is no folder {missing:?}: create it, or name another")))
        }
        None => Ok(()),
    }
}
