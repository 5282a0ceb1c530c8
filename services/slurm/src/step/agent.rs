//! Running a step's tasks on one node, as `srun` orders.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    env,
    fs::File,
    io::{self, IsTerminal},
    os::{fd::AsRawFd, unix::net::UnixStream as StdUnixStream},
    process::Stdio,
    rc::Rc,
    time::Duration,
};

use futures_util::future::join_all;
use rustix::{
    io::{FdFlags, fcntl_setfd},
    process::{Pid, Signal, kill_process, kill_process_group, set_parent_process_death_signal},
};
use serde_bytes::ByteBuf;
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    net::{UnixStream, unix::OwnedWriteHalf},
    process::{Child, ChildStdin, Command},
    select,
    sync::{mpsc, watch},
    task::{JoinHandle, spawn_local},
    time::timeout,
};

use super::protocol::{self, CHUNK_BYTES, Order, Report, Start, Stream, Task};
use crate::{
    failure::{DONE, FAILED, Outcome},
    job::{Status, folder::Folder},
    signals::{FOR_JOBS, Signals},
};

/// How many chunks of input a task may be behind the others, before they wait for it.
const INPUT_BEHIND: usize = 64;
const REPORTS_QUEUED: usize = 16;
/// A process that has left its task's group can keep the task's pipes open. Once the tasks have ended, a pipe that stays
/// silent for this long is given up.
const LAST_OUTPUT_WITHIN: Duration = Duration::from_secs(1);

/// The streams of a step's only task. `None` stands for `/dev/null`.
pub struct Direct {
    pub input: Option<File>,
    pub output: Option<File>,
    pub error: Option<File>,
}

impl Direct {
    /// Such a task stays in the terminal's foreground process group, and so gets its keys' signals by itself.
    pub fn has_terminal(&self) -> bool {
        self.input.as_ref().is_some_and(File::is_terminal)
    }
}

/// The agent on a node other than `srun`'s.
pub async fn serve_standard_streams() -> Outcome {
    // A signal to all the job's processes is the tasks' to answer. SIGHUP means that `srun` has gone.
    Signals::catch(&FOR_JOBS.into_iter().filter(|signal| *signal != libc::SIGHUP).collect::<Vec<_>>())?;
    if let Some(folder) = Folder::of_this_task() {
        folder.note_parent_as_keeper()?;
    }
    serve(tokio::io::stdin(), tokio::io::stdout(), None).await?;
    Ok(DONE)
}

/// Returns once all tasks have ended, or `srun` has gone.
pub async fn serve(
    mut orders: impl AsyncRead + Unpin,
    mut writer: impl AsyncWrite + Unpin,
    direct: Option<Direct>,
) -> io::Result<()> {
    let Order::Start(start) = protocol::read(&mut orders).await? else { return Err(io::ErrorKind::InvalidData.into()) };
    let (reports, mut to_send) = mpsc::channel(REPORTS_QUEUED);
    let (all_have_ended, _) = watch::channel(false);
    let mut tasks = Tasks {
        reports,
        all_have_ended,
        pids: Rc::default(),
        have_own_groups: true,
        inputs: Vec::new(),
        pmi: BTreeMap::new(),
    };
    let (exits, copiers) = tasks.start_all(&start, direct);

    let finish = {
        let (reports, all_have_ended) = (tasks.reports.clone(), tasks.all_have_ended.clone());
        async move {
            join_all(exits).await;
            all_have_ended.send_replace(true);
            join_all(copiers).await;
            _ = reports.send(Report::Done).await;
        }
    };
    spawn_local(finish);
    let send_reports = async {
        while let Some(report) = to_send.recv().await {
            protocol::write(&mut writer, &report).await?;
            if matches!(report, Report::Done) {
                break;
            }
        }
        Ok(())
    };
    let outcome = select! {
        sent = send_reports => sent,
        failed = tasks.obey(&mut orders) => failed,
    };
    if outcome.is_err() {
        tasks.signal(Signal::KILL);
    }
    outcome
}

struct Tasks {
    reports: mpsc::Sender<Report>,
    all_have_ended: watch::Sender<bool>,
    /// The process of each task that has not ended.
    pids: Rc<RefCell<BTreeMap<u32, Pid>>>,
    have_own_groups: bool,
    inputs: Vec<mpsc::Sender<ByteBuf>>,
    pmi: BTreeMap<u32, OwnedWriteHalf>,
}

impl Tasks {
    /// Returns what waits for each task's exit, and what copies each stream of output.
    fn start_all(&mut self, start: &Start, mut direct: Option<Direct>) -> (Vec<JoinHandle<()>>, Vec<JoinHandle<()>>) {
        self.have_own_groups = !direct.as_ref().is_some_and(Direct::has_terminal);
        let (mut exits, mut copiers) = (Vec::new(), Vec::new());
        for task in &start.tasks {
            let (id, reports) = (task.id, self.reports.clone());
            let mut child = self.start(start, task, direct.take());
            if let Ok(child) = &mut child {
                let pid = child.id().and_then(|pid| Pid::from_raw(pid as i32));
                self.pids.borrow_mut().extend(pid.map(|pid| (id, pid)));
                self.inputs.extend(child.stdin.take().map(feed));
                copiers.extend(child.stdout.take().map(|pipe| self.copy(pipe, id, Stream::Output)));
                copiers.extend(child.stderr.take().map(|pipe| self.copy(pipe, id, Stream::Error)));
            }
            let program = start.command[0].clone();
            let folder = start.folder.clone();
            let (pids, has_own_group) = (self.pids.clone(), self.have_own_groups);
            exits.push(spawn_local(async move {
                let status = match child {
                    Ok(mut child) => child.wait().await.map_or(Status::Exited(FAILED), Status::from),
                    Err(error) => {
                        let complaint = format!("srun: error: cannot run {program} in {}: {error}\n", folder.display());
                        _ = reports
                            .send(Report::Output { task: id, stream: Stream::Error, bytes: ByteBuf::from(complaint) })
                            .await;
                        // Slurm exits with the number of the error.
                        Status::Exited(error.raw_os_error().map_or(FAILED, |number| number as u8))
                    }
                };
                // Nothing of a task outlives it. Later its id could be another process's.
                let pid = pids.borrow_mut().remove(&id);
                if let (Some(group), true) = (pid, has_own_group) {
                    _ = kill_process_group(group, Signal::KILL);
                }
                _ = reports.send(Report::Exit { task: id, status }).await;
            }));
        }
        (exits, copiers)
    }

    fn start(&mut self, start: &Start, task: &Task, direct: Option<Direct>) -> io::Result<Child> {
        let mut command = Command::new(&start.command[0]);
        command.args(&start.command[1..]).current_dir(&start.folder).env_clear();
        command.envs(start.environment.iter().cloned()).envs(task.variables.iter().cloned()).env("PWD", &start.folder);
        use_own_nodes_variables(&mut command, start, task);
        if let Some(Direct { input, output, error }) = direct {
            let stdio = |file: Option<File>| file.map_or(Stdio::null(), Stdio::from);
            command.stdin(stdio(input)).stdout(stdio(output)).stderr(stdio(error));
        } else {
            command.stdin(if task.takes_input { Stdio::piped() } else { Stdio::null() });
            command.stdout(Stdio::piped()).stderr(Stdio::piped());
        }
        if self.have_own_groups {
            command.process_group(0);
        }
        let tasks_socket = if start.has_pmi { Some(self.open_pmi(task.id)?) } else { None };
        if let Some(socket) = &tasks_socket {
            command.env("PMI_FD", socket.as_raw_fd().to_string());
        }
        let prepare = move || {
            if let Some(socket) = &tasks_socket {
                fcntl_setfd(socket, FdFlags::empty())?;
            }
            Ok(set_parent_process_death_signal(Some(Signal::KILL))?)
        };
        // SAFETY: it makes only system calls, and allocates nothing.
        unsafe { command.pre_exec(prepare) };
        command.spawn()
    }

    /// Returns the task's end of the socket.
    fn open_pmi(&mut self, task: u32) -> io::Result<StdUnixStream> {
        let (own, tasks) = StdUnixStream::pair()?;
        own.set_nonblocking(true)?;
        let (reader, writer) = UnixStream::from_std(own)?.into_split();
        self.pmi.insert(task, writer);
        let reports = self.reports.clone();
        spawn_local(async move {
            let mut lines = BufReader::new(reader).lines();
            while let Ok(Some(line)) = lines.next_line().await {
                _ = reports.send(Report::Pmi { task, line }).await;
            }
        });
        Ok(tasks)
    }

    fn copy(&self, mut pipe: impl AsyncRead + Unpin + 'static, task: u32, stream: Stream) -> JoinHandle<()> {
        let reports = self.reports.clone();
        let mut all_have_ended = self.all_have_ended.subscribe();
        spawn_local(async move {
            let mut bytes = vec![0; CHUNK_BYTES];
            loop {
                let read = select! {
                    biased;
                    read = pipe.read(&mut bytes) => read,
                    _ = all_have_ended.wait_for(|have_ended| *have_ended) => {
                        timeout(LAST_OUTPUT_WITHIN, pipe.read(&mut bytes)).await.unwrap_or(Ok(0))
                    }
                };
                let Ok(length @ 1..) = read else { return };
                _ = reports.send(Report::Output { task, stream, bytes: ByteBuf::from(&bytes[..length]) }).await;
            }
        })
    }

    /// Returns only if `srun` has gone.
    async fn obey(&mut self, orders: &mut (impl AsyncRead + Unpin)) -> io::Result<()> {
        loop {
            match protocol::read(orders).await? {
                Order::Start(_) => return Err(io::ErrorKind::InvalidData.into()),
                Order::Input(bytes) if bytes.is_empty() => self.inputs.clear(),
                Order::Input(bytes) => {
                    let (inputs, reports) = (self.inputs.clone(), self.reports.clone());
                    // A task that reads slowly must not keep a signal waiting.
                    spawn_local(async move {
                        for input in inputs {
                            _ = input.send(bytes.clone()).await;
                        }
                        _ = reports.send(Report::InputTaken).await;
                    });
                }
                Order::Signal(number) => self.signal(Signal::from_named_raw(number).ok_or(io::ErrorKind::InvalidData)?),
                Order::Pmi { task, line } => {
                    if let Some(socket) = self.pmi.get_mut(&task) {
                        _ = socket.write_all(format!("{line}\n").as_bytes()).await;
                    }
                }
            }
        }
    }

    fn signal(&self, signal: Signal) {
        for &pid in self.pids.borrow().values() {
            _ = if self.have_own_groups { kill_process_group(pid, signal) } else { kill_process(pid, signal) };
        }
    }
}

/// Writes what is sent to the result. The task's input ends when that is dropped.
fn feed(mut pipe: ChildStdin) -> mpsc::Sender<ByteBuf> {
    let (input, mut chunks) = mpsc::channel::<ByteBuf>(INPUT_BEHIND);
    spawn_local(async move {
        while let Some(bytes) = chunks.recv().await
            && pipe.write_all(&bytes).await.is_ok()
        {}
    });
    input
}

/// The environment comes from `srun`, whose node has another login, other folders and other GPUs.
fn use_own_nodes_variables(command: &mut Command, start: &Start, task: &Task) {
    const DEVICES: &str = "CUDA_VISIBLE_DEVICES";
    let sent = |name: &str| start.environment.iter().find(|(other, _)| other == name).map(|(_, value)| value);
    if sent("NEAP_RANK") != env::var_os("NEAP_RANK").as_ref() {
        if sent("TMPDIR") == sent("NEAP_SCRATCH") {
            command.env_remove("TMPDIR").envs(env::var_os("TMPDIR").map(|folder| ("TMPDIR", folder)));
        }
        for (name, value) in env::vars_os() {
            let name = name.to_string_lossy();
            let is_neaps = name.starts_with("NEAP_") && !name.starts_with("NEAP_SLURM_");
            if is_neaps || name == DEVICES || name == "GLOO_SOCKET_IFNAME" {
                command.env(&*name, value);
            }
        }
    }
    if let (Some(positions), Ok(devices)) = (&task.gpus, env::var(DEVICES)) {
        let devices: Vec<&str> = devices.split(',').collect();
        let chosen: Vec<&str> =
            positions.iter().filter_map(|position| devices.get(*position as usize).copied()).collect();
        command.env(DEVICES, chosen.join(",")).env("SLURM_STEP_GPUS", chosen.join(","));
    }
}
