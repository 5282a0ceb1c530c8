//! `srun` while its step runs: passing output, input and PMI on, and deciding how the step has ended.

use std::{future::pending, io, time::Duration};

use libc::{SIGKILL, SIGPIPE, SIGTERM};
use neap_messages::{Millis, Signal};
use serde_bytes::ByteBuf;
use tokio::{
    fs::File,
    io::AsyncReadExt,
    select,
    sync::mpsc,
    time::{Instant, sleep_until},
};

use super::{
    Step,
    agent::Direct,
    environment,
    forwarding::Forwarder,
    link::{Link, News},
    pmi,
    protocol::{CHUNK_BYTES, Order, Report, Stream},
    streams::{Sinks, Source},
};
use crate::{
    failure::{FAILED, Failure},
    job::{Status, folder::Registration},
    print,
    submit::KILL_WAIT,
};

const NEWS_QUEUED: usize = 16;

struct Supervisor<'a> {
    step: &'a Step<'a>,
    links: &'a [Link],
    sinks: Sinks,
    pmi: pmi::Server,
    /// `None` once the input has ended.
    input: Option<File>,
    /// For each node, whether it has yet to take the last input, and whether it has yet to end.
    has_input: Vec<bool>,
    is_running: Vec<bool>,
    worst: Status,
    is_ending: bool,
    /// When the tasks get SIGTERM, or once they have had that, SIGKILL.
    deadline: Option<Instant>,
}

pub async fn run(step: &Step<'_>, registration: Registration) -> Result<Status, Failure> {
    if step.arguments.pty && !step.is_direct() {
        return Err(Failure::unsupported("--pty with --label, or on another node", "try `neap exec -it`"));
    }
    let mut forwarder = Forwarder::new(&step.job.folder, registration)?;
    let source = Source::open(step)?;
    let starts = (0..step.shares.len()).map(|node_id| environment::start_on(step, node_id, &source));
    let starts = starts.collect::<Result<Vec<_>, _>>()?;
    let sinks = Sinks::open(step)?;
    let mut input = source.file;
    let mut direct = None;
    if step.is_direct() {
        let (output, error) = (sinks.first_tasks_file(Stream::Output)?, sinks.first_tasks_file(Stream::Error)?);
        direct = Some(Direct { input: input.take(), output, error });
    }
    let shares_terminal = direct.as_ref().is_some_and(Direct::has_terminal);

    let (sender, mut news) = mpsc::channel(NEWS_QUEUED);
    let mut links = Vec::new();
    for (node_id, (share, start)) in step.shares.iter().zip(starts).enumerate() {
        let link = match &step.job.client {
            Some(client) if share.member != step.job.here => {
                Link::remote(node_id, sender.clone(), client.clone(), step.job.members[share.member].attempt)
            }
            _ => Link::local(node_id, sender.clone(), direct.take()),
        };
        link.send(Order::Start(Box::new(start)));
        links.push(link);
    }
    let time_limit = step.arguments.job.time.filter(|limit| *limit > Millis(0));
    let mut supervisor = Supervisor {
        step,
        sinks,
        pmi: pmi::Server::new(&step.shares.iter().map(|share| share.tasks.len() as u32).collect::<Vec<_>>()),
        input: input.map(File::from_std),
        has_input: vec![false; links.len()],
        is_running: vec![true; links.len()],
        links: &links,
        worst: Status::SUCCESS,
        is_ending: false,
        deadline: time_limit.and_then(|limit| Instant::now().checked_add(limit.duration())),
    };
    // Signals go on while the output is blocked.
    select! {
        status = supervisor.run(&mut news) => Ok(status),
        never = forwarder.run(&links, shares_terminal) => match never {},
    }
}

impl Supervisor<'_> {
    async fn run(&mut self, news: &mut mpsc::Receiver<News>) -> Status {
        let mut chunk = vec![0; CHUNK_BYTES];
        while self.is_running.contains(&true) {
            let wants_input = !self.has_input.contains(&true);
            select! {
                Some(news) = news.recv() => self.handle(news).await,
                read = read_from(self.input.as_mut(), &mut chunk), if wants_input => self.pass_input_on(read, &chunk),
                () = sleep_until_some(self.deadline) => self.pass_deadline(),
            }
        }
        if let Err(error) = self.sinks.finish().await {
            self.cannot_write(&error);
        }
        self.worst
    }

    async fn handle(&mut self, (node_id, report): News) {
        match report {
            Ok(Report::Output { task, stream, bytes }) => {
                if let Err(error) = self.sinks.write(task, stream, &bytes).await {
                    self.cannot_write(&error);
                }
            }
            Ok(Report::InputTaken) => self.has_input[node_id] = false,
            Ok(Report::Pmi { task, line }) => match self.pmi.handle(task, &line) {
                Ok(replies) => {
                    for (task, line) in replies {
                        self.links[self.step.node_id_of(task)].send(Order::Pmi { task, line });
                    }
                }
                Err(problem) => self.fail(&problem),
            },
            Ok(Report::Exit { task, status }) => self.note_exit(task, status),
            Ok(Report::Done) => self.note_end_of_node(node_id),
            Err(cause) => {
                self.note_end_of_node(node_id);
                self.fail(&format!("{}: {cause}", self.step.node_name(node_id)));
            }
        }
    }

    fn note_exit(&mut self, task: u32, status: Status) {
        self.worst = self.worst.max(status);
        let node = self.step.node_name(self.step.node_id_of(task));
        match status {
            Status::SUCCESS => {}
            Status::Exited(code) => print::error(&format!("{node}: task {task}: Exited with exit code {code}")),
            Status::Killed(signal) => {
                print::error(&format!("{node}: task {task}: Killed by {}", Signal::describe(signal)))
            }
        }
        if let Err(problem) = self.pmi.note_exit(task) {
            self.fail(&problem);
        } else if status != Status::SUCCESS && self.step.arguments.kill_on_bad_exit.is_some_and(|kills| kills > 0) {
            self.end_tasks();
        } else if let Some(seconds @ 1..) = self.step.arguments.wait {
            let latest = Instant::now() + Duration::from_secs(seconds.into());
            self.deadline = Some(self.deadline.map_or(latest, |deadline| deadline.min(latest)));
        }
    }

    fn note_end_of_node(&mut self, node_id: usize) {
        self.is_running[node_id] = false;
        self.has_input[node_id] = false;
    }

    fn pass_input_on(&mut self, read: io::Result<usize>, chunk: &[u8]) {
        let length = match read {
            Ok(length) => length,
            Err(error) => {
                // The tasks must not take what they have got for the whole input.
                self.input = None;
                return self.fail(&format!("cannot read the input: {error}"));
            }
        };
        for link in self.links {
            link.send(Order::Input(ByteBuf::from(&chunk[..length])));
        }
        if length == 0 {
            self.input = None;
        } else {
            self.has_input.clone_from(&self.is_running);
        }
    }

    fn signal(&self, signal: i32) {
        for link in self.links {
            link.send(Order::Signal(signal));
        }
    }

    fn pass_deadline(&mut self) {
        if self.is_ending {
            self.deadline = None;
            self.signal(SIGKILL);
        } else {
            self.fail(&format!("step {}.{} is out of time", self.step.job.plain_id(), self.step.id));
        }
    }

    /// A reader that closes the pipe early, such as `head`, gets an exit code but no message.
    fn cannot_write(&mut self, error: &io::Error) {
        if error.kind() == io::ErrorKind::BrokenPipe {
            self.worst = self.worst.max(Status::Killed(SIGPIPE));
            self.end_tasks();
        } else {
            self.fail(&format!("cannot write the output: {error}"));
        }
    }

    /// Only the first problem is reported, since the others follow from it.
    fn fail(&mut self, problem: &str) {
        self.worst = self.worst.max(Status::Exited(FAILED));
        if !self.is_ending {
            print::error(problem);
        }
        self.end_tasks();
    }

    fn end_tasks(&mut self) {
        if !self.is_ending {
            self.is_ending = true;
            self.deadline = Some(Instant::now() + KILL_WAIT.duration());
            self.signal(SIGTERM);
        }
    }
}

async fn read_from(input: Option<&mut File>, chunk: &mut [u8]) -> io::Result<usize> {
    match input {
        Some(input) => input.read(chunk).await,
        None => pending().await,
    }
}

async fn sleep_until_some(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => sleep_until(deadline).await,
        None => pending().await,
    }
}
