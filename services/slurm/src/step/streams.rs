//! Where a step's input comes from, and where its output goes.
//!
//! `srun` opens all files itself, so they are on its own node.

use std::{
    collections::BTreeMap,
    fs::{File, OpenOptions},
    io,
    os::{fd::AsFd, unix::fs::OpenOptionsExt},
    path::{Path, PathBuf},
};

use tokio::io::AsyncWriteExt;

use super::{Step, protocol::Stream};
use crate::{
    commands::srun::Arguments,
    failure::Failure,
    options::{JobOptions, OpenMode},
    syntax::{
        digits,
        file_pattern::{self, Values},
    },
};

/// A longer line may be cut by another task's output.
const LONGEST_LINE: usize = 128 * 1024;

/// Several tasks, steps and jobs may write to one file, so every write goes to its end.
pub fn open_output(path: &Path, appends: bool) -> Result<File, Failure> {
    let flags = if appends { libc::O_APPEND } else { libc::O_APPEND | libc::O_TRUNC };
    let file = OpenOptions::new().write(true).create(true).custom_flags(flags).open(path);
    file.map_err(|error| Failure::cannot(format!("write to {path:?}"), error))
}

/// The value of `--input`, `--output` or `--error`.
enum Choice<'a> {
    /// `srun`'s own stream, for all tasks or for one.
    Own {
        only_task: Option<u32>,
    },
    None,
    File(&'a str),
}

impl<'a> Choice<'a> {
    fn of(option: Option<&'a String>) -> Self {
        match option.map_or("all", String::as_str) {
            word if word.eq_ignore_ascii_case("all") || word == "-" => Self::Own { only_task: None },
            word if word.eq_ignore_ascii_case("none") => Self::None,
            word => digits(word).map_or(Self::File(word), |task| Self::Own { only_task: Some(task) }),
        }
    }
}

pub fn reads_own_input(arguments: &Arguments) -> bool {
    matches!(Choice::of(arguments.job.input.as_ref()), Choice::Own { .. })
}

fn path_for(step: &Step, pattern: &str, task: u32) -> PathBuf {
    let node_id = step.node_id_of(task);
    let values =
        Values { node: step.node_name(node_id), node_id, step: Some(step.id), task, ..step.job.pattern_values() };
    Path::new(step.arguments.job.folder()).join(file_pattern::expand(pattern, &values))
}

/// The tasks' standard input.
pub struct Source {
    /// `None` if they get none.
    pub file: Option<File>,
    only_task: Option<u32>,
}

impl Source {
    pub fn open(step: &Step) -> Result<Self, Failure> {
        let JobOptions { input, output, error, .. } = &step.arguments.job;
        for option in [input, output, error] {
            if let Choice::Own { only_task: Some(task) } = Choice::of(option.as_ref())
                && task >= step.tasks()
            {
                return Err(Failure::new(format!(
                    "the step has no task {task}: for a file of that name, write ./{task}"
                )));
            }
        }
        let (file, only_task) = match Choice::of(step.arguments.job.input.as_ref()) {
            Choice::Own { only_task } => (Some(io::stdin().as_fd().try_clone_to_owned()?.into()), only_task),
            Choice::None => (None, None),
            Choice::File(pattern) => {
                let path = path_for(step, pattern, 0);
                if path != path_for(step, pattern, step.tasks() - 1) {
                    return Err(Failure::unsupported(
                        "--input with a file for each task",
                        "let each task open its own",
                    ));
                }
                (Some(File::open(&path).map_err(|error| Failure::cannot(format!("read {path:?}"), error))?), None)
            }
        };
        Ok(Self { file, only_task })
    }

    pub fn is_for(&self, task: u32) -> bool {
        self.file.is_some() && self.only_task.is_none_or(|only| only == task)
    }
}

/// The tasks' standard output and error.
pub struct Sinks {
    files: Vec<tokio::fs::File>,
    /// The position in `files` for each task's stream. One that is missing is dropped.
    positions: BTreeMap<(u32, Stream), usize>,
    /// What each has written since the end of its last line.
    unfinished: BTreeMap<(u32, Stream), Vec<u8>>,
    waits_for_lines: bool,
    /// The digits of the highest task, if each line is to begin with its task.
    label_width: Option<usize>,
}

impl Sinks {
    pub fn open(step: &Step) -> Result<Self, Failure> {
        let Arguments { job: options, label, unbuffered, .. } = step.arguments;
        let appends = options.open_mode == Some(OpenMode::Append);
        let output = Choice::of(options.output.as_ref());
        // Standard error follows standard output into a file.
        let error = Choice::of(options.error.as_ref().or(options.output.as_ref()));
        let mut files: Vec<File> =
            vec![io::stdout().as_fd().try_clone_to_owned()?.into(), io::stderr().as_fd().try_clone_to_owned()?.into()];
        let mut opened = BTreeMap::new();
        let mut positions = BTreeMap::new();
        for (own_position, (stream, choice)) in
            [(Stream::Output, output), (Stream::Error, error)].into_iter().enumerate()
        {
            for task in 0..step.tasks() {
                let position = match choice {
                    Choice::Own { only_task } if only_task.is_none_or(|only| only == task) => own_position,
                    Choice::Own { .. } | Choice::None => continue,
                    Choice::File(pattern) => {
                        let path = path_for(step, pattern, task);
                        if !opened.contains_key(&path) {
                            opened.insert(path.clone(), files.len());
                            files.push(open_output(&path, appends)?);
                        }
                        opened[&path]
                    }
                };
                positions.insert((task, stream), position);
            }
        }
        Ok(Self {
            files: files.into_iter().map(tokio::fs::File::from_std).collect(),
            positions,
            unfinished: BTreeMap::new(),
            waits_for_lines: *label || (step.tasks() > 1 && !unbuffered),
            label_width: label.then(|| (step.tasks() - 1).to_string().len()),
        })
    }

    /// The file of the first task's stream, for that task to write itself. `None` if the stream is dropped.
    pub fn first_tasks_file(&self, stream: Stream) -> io::Result<Option<File>> {
        let file = self.positions.get(&(0, stream)).map(|position| self.files[*position].as_fd().try_clone_to_owned());
        Ok(file.transpose()?.map(File::from))
    }

    pub async fn write(&mut self, task: u32, stream: Stream, bytes: &[u8]) -> io::Result<()> {
        let unfinished = self.unfinished.entry((task, stream)).or_default();
        unfinished.extend_from_slice(bytes);
        let whole = if self.waits_for_lines && unfinished.len() < LONGEST_LINE {
            unfinished.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1)
        } else {
            unfinished.len()
        };
        let lines: Vec<u8> = unfinished.drain(..whole).collect();
        self.write_lines(task, stream, &lines).await
    }

    /// Writes the last lines that have no end.
    pub async fn finish(&mut self) -> io::Result<()> {
        for ((task, stream), rest) in std::mem::take(&mut self.unfinished) {
            self.write_lines(task, stream, &rest).await?;
        }
        Ok(())
    }

    async fn write_lines(&mut self, task: u32, stream: Stream, lines: &[u8]) -> io::Result<()> {
        let Some(&position) = self.positions.get(&(task, stream)) else { return Ok(()) };
        if lines.is_empty() {
            return Ok(());
        }
        let label = self.label_width.map(|width| format!("{task:width$}: ")).unwrap_or_default();
        let mut bytes = Vec::new();
        for line in lines.split_inclusive(|byte| *byte == b'\n') {
            bytes.extend_from_slice(label.as_bytes());
            bytes.extend_from_slice(line);
        }
        // The next label must begin a line.
        if !label.is_empty() && !bytes.ends_with(b"\n") {
            bytes.push(b'\n');
        }
        self.files[position].write_all(&bytes).await?;
        self.files[position].flush().await
    }
}
