//! From flags and a job file to a job in the cluster.

use std::{
    collections::BTreeMap,
    env,
    path::{self, Path},
};

use neap_client::{Access, Client, LineTasks, Submission};
use neap_messages::{
    Ask, Code, Indices, JobId, JobSpec, Launch, Login, MasterKind, Recovery, Refusal, TaskIndex, limits,
    resize::SizeRange, subject::Role,
};
use neap_ops::text_file;
use serde_json::json;

use super::{
    file,
    options::{JobArgs, JobOptions},
};
use crate::{
    failure::{Failure, Outcome, exit},
    flags::pair,
    global::Global,
    print,
};

pub async fn submit(global: &Global, args: &JobArgs) -> Outcome {
    let prepared = prepare(global, args, false)?;
    let id = send(&global.connect().await?, prepared.submission).await?;
    print::line(&if global.json { json!({ "id": id }).to_string() } else { id.to_string() });
    Ok(exit::DONE)
}

/// All that can be settled without the cluster.
pub struct Prepared {
    pub submission: Submission,
    /// Whether the user asked for an array, even one of a single task.
    pub is_array: bool,
}

/// `attached` says that this process will read the job's output as it comes.
pub fn prepare(global: &Global, args: &JobArgs, attached: bool) -> Result<Prepared, Failure> {
    let (options, command) = combine(args)?;
    let login = if options.master { Some(login(global)?) } else { None };
    let launch = Launch { login, attached, ..options.launch(command)? };
    let mut submission = Submission::new(options.spec(launch));
    if let Some(file) = &options.each_line {
        let text = text_file::read(file, limits::LINES_BYTES)?;
        submission = submission.each_line(LineTasks::split(&text, file.display())?);
    }
    submission = submission.ship(&options.ship)?;
    if let Some(profile) = &options.profile {
        submission = submission.profile(profile.clone(), options.size.request());
    }
    for job in &options.after {
        submission = submission.after(job.clone());
    }
    for capability in &options.require {
        submission = submission.require(capability.clone());
    }
    // Another cluster's nodes may have folders that this machine lacks.
    if global.target().is_local() {
        check_folders(&submission.spec().work.launch)?;
    }
    submission.spec().validate()?;
    Ok(Prepared { submission, is_array: options.array.is_some() || options.each_line.is_some() })
}

pub async fn send(client: &Client, submission: Submission) -> Result<JobId, Refusal> {
    let submitted = client.submit(submission).await?;
    for warning in &submitted.warnings {
        print::warning(warning);
    }
    Ok(submitted.id)
}

fn combine(JobArgs { file, command, options }: &JobArgs) -> Result<(JobOptions, Vec<String>), Failure> {
    match &file[..] {
        [] => Ok((options.clone(), command.clone())),
        [path] if path == "-" || path.to_lowercase().ends_with(".toml") => {
            let (keys, mut written) = file::read(path.as_ref())?;
            if command.is_empty() && written.is_empty() {
                let advice = r#"add command = ["program", "argument"] above any [table]"#;
                return Err(Code::Invalid.because(format!("{path} names no program to run: {advice}")).into());
            }
            let (has_cwd, options) = (keys.cwd.is_some(), options.clone().over(keys));
            if let Some(program) =
                written.first_mut().filter(|it| it.contains('/') && !has_cwd && options.ship.is_empty())
            {
                *program = absolute(&Path::new(path).with_file_name("").join(&program))?;
            }
            Ok((options, if command.is_empty() { written } else { command.clone() }))
        }
        words => Err(Failure::usage(format!(
            "{:?} is not one job file, whose name ends in .toml: put -- before a command",
            words.join(" ")
        ))),
    }
}

/// The submitter's own credentials. The node adds the address at which it reaches the cluster.
fn login(global: &Global) -> Result<Login, Failure> {
    let access = global.target().access()?;
    if access.role == Some(Role::Operator) && !global.target().is_local() {
        print::note("warning: the master's node will have your operator's password; a user's login would be safer");
    }
    let access = Access { url: None, name: Some(access.sender().name), ..access };
    Ok(Login { credentials: Some(toml::to_string(&access).map_err(Failure::broken)?) })
}

impl JobOptions {
    fn launch(&self, command: Vec<String>) -> Result<Launch, Refusal> {
        Ok(Launch {
            env: self.environment()?,
            cwd: self.ship.is_empty().then(|| absolute(self.cwd.as_deref().unwrap_or(".".as_ref()))).transpose()?,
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

    fn environment(&self) -> Result<BTreeMap<String, String>, Refusal> {
        let mut environment = BTreeMap::new();
        for (key, value) in env::vars_os().filter(|(key, _)| self.env_all || key == "PATH" || key == "LANG") {
            match key.to_str().zip(value.to_str()) {
                Some((key, value)) => _ = environment.insert(key.into(), value.into()),
                None => print::note(&format!("warning: the variable {key:?} is not UTF-8 text, and is left out")),
            }
        }
        for setting in &self.env {
            let (key, value) = match setting.split_once('=') {
                Some((key, value)) => (key, value.into()),
                None => (
                    setting.as_str(),
                    env::var(setting).map_err(|error| {
                        Code::Invalid
                            .because(format!("cannot pass {setting:?} on ({error}): write --env {setting}=VALUE"))
                    })?,
                ),
            };
            environment.insert(key.into(), value);
        }
        Ok(environment)
    }
}

fn absolute(path: &Path) -> Result<String, Refusal> {
    let absolute =
        path::absolute(path).map_err(|error| Code::Invalid.because(format!("cannot find {path:?}: {error}")))?;
    absolute
        .into_os_string()
        .into_string()
        .map_err(|path| Code::Invalid.because(format!("the path {path:?} is not UTF-8 text")))
}

fn check_folders(launch: &Launch) -> Result<(), Refusal> {
    let parents = [&launch.stdout, &launch.stderr].into_iter().flatten().filter_map(|file| Path::new(file).parent());
    let fixed = parents.filter(|folder| !folder.to_string_lossy().contains('{'));
    match launch.cwd.iter().map(Path::new).chain(fixed).find(|folder| !folder.is_dir()) {
        Some(missing) => {
            Err(Code::NotFound.because(format!("there is no folder {missing:?}: create it, or name another")))
        }
        None => Ok(()),
    }
}
