//! What the shell holds of a container, and how it starts, signals and reaps its processes.

use std::{sync::Arc, time::Duration};

use neap_keeper_core::{Input, Priority, Sample, Signal, Spawn, StartFailure, Totals};
use neap_messages::{ContainerId, Reason, Start, Timestamp, logs::Streams};
use rustix::process::{self, Pid, kill_process, test_kill_process};
use tokio::{
    io::unix::AsyncFd,
    sync::{mpsc, watch},
    task::{JoinHandle, spawn_local},
};

use super::{
    Event, Outcome, Shell,
    meter::Meter,
    output::{Output, Reader},
    priority,
    reaper::{self, WaitStatus},
    spawn::{Request, Role, Setup, gang},
    stdio::Stdio,
};
use crate::{
    clock::{now, wall},
    fault::{Doing, Fault},
    isolation::{Group, Init},
    proc_file,
};

const IDLE_SAMPLE_INTERVAL: Duration = Duration::from_secs(1);

pub struct Container {
    pub group: Arc<dyn Group>,
    pub init: Arc<Init>,
    /// What a further command in it is started with. A keeper that could not run any has not passed this on.
    pub setup: Option<Arc<Setup>>,
    /// Commands that may not have entered the group yet.
    pub starting_commands: Vec<Arc<Init>>,
    /// How many bytes its two logs have had.
    pub written: watch::Receiver<u64>,
    pub meter: Meter,
    /// Only an attached task has one.
    pub reader: Option<watch::Sender<Reader>>,
    pub wait_status: Option<WaitStatus>,
    pub progress: Progress,
    /// A new task gets it at its first sample, so that a very short one costs none.
    pub oom_watch: Option<JoinHandle<()>>,
    /// Whether its session is to yield, for as long as the kernel has yet to be told that.
    pub session_is_to_yield: Option<bool>,
}

/// How far the start has got. The worker's result and the init process's exit can come in either order.
pub enum Progress {
    Spawning {
        since: Timestamp,
    },
    /// The core is told of the failure once the init process has been reaped.
    Failed(StartFailure),
    /// The core knows how the start went.
    Told,
}

impl Container {
    pub fn signal(&self, signal: Signal) {
        // The init process may not have entered the group yet.
        let init = self.init.unreaped_pid();
        match signal {
            Signal::Terminate => {
                let mut processes = self.group.members();
                processes.extend(init.filter(|init| !processes.contains(init)));
                signal_each(&processes, process::Signal::TERM);
                signal_each(&processes, process::Signal::CONT);
            }
            Signal::Kill => {
                self.group.kill();
                signal_each(init.as_slice(), process::Signal::KILL);
            }
        }
    }

    pub fn send(&self, signal: neap_messages::Signal, every_process: bool) {
        let processes = if every_process { self.group.members() } else { Vec::from_iter(self.init.unreaped_pid()) };
        if let Some(signal) = process::Signal::from_named_raw(signal.number()) {
            signal_each(&processes, signal);
        }
    }

    /// Makes sure that no further command begins to run. Returns the processes for which it is too late.
    pub fn cancel_starting_commands(&self) -> Vec<Pid> {
        let too_late = self.starting_commands.iter().filter(|command| !command.cancel());
        too_late.filter_map(|command| command.unreaped_pid()).collect()
    }

    /// Returns whether there was any process to kill.
    pub fn kill_leftovers(&self) -> bool {
        let starting = self.cancel_starting_commands();
        signal_each(&starting, process::Signal::KILL);
        // One that this keeper may not signal, such as a setuid program, must not keep the container from ending.
        let any_is_left = self.group.members().into_iter().any(|pid| test_kill_process(pid).is_ok());
        self.group.kill();
        any_is_left || !starting.is_empty()
    }

    pub fn is_runnable(&self, most_threads: usize) -> bool {
        proc_file::is_any_runnable(&self.group.members(), most_threads)
    }

    pub fn set_priority(&mut self, priority: Priority) {
        for pid in self.group.members() {
            priority::apply(priority, pid);
        }
        self.session_is_to_yield = priority.idle;
        self.tell_session();
    }

    /// Until its exec, the init process may still be in the keeper's own session.
    fn tell_session(&mut self) {
        if let Some(is_idle) = self.session_is_to_yield
            && self.init.has_execed()
            && self.init.unreaped_pid().is_none_or(|leader| priority::set_for_session(leader, is_idle))
        {
            self.session_is_to_yield = None;
        }
    }

    pub fn start_oom_watch(&mut self, id: ContainerId, events: &mpsc::UnboundedSender<Event>) {
        if self.oom_watch.is_none() {
            self.oom_watch = Some(watch_for_oom(id, &*self.group, events.clone()));
        }
    }

    pub fn sample(&mut self, id: ContainerId, events: &mpsc::UnboundedSender<Event>) -> Sample {
        self.start_oom_watch(id, events);
        self.tell_session();
        self.meter.add(&*self.group, now().mono);
        // An out-of-memory alarm wakes the meter, so no kill is missed here.
        let mut out_of_memory = if self.meter.is_idle { None } else { self.group.out_of_memory() };
        // The core would kill the container. It learns of this from the totals instead.
        if out_of_memory == Some(Reason::Oom) && self.outlives_oom() {
            out_of_memory = None;
        }
        Sample {
            used: self.meter.used.clone(),
            peak: self.meter.peak.clone(),
            cpu_time: self.meter.cpu_time(),
            out_of_memory,
            is_idle: self.meter.is_idle,
            interval: if self.meter.is_idle { IDLE_SAMPLE_INTERVAL } else { self.group.sample_interval() },
        }
    }

    pub fn outlives_oom(&self) -> bool {
        self.setup.as_ref().is_some_and(|setup| setup.order.outlives_oom) && self.group.is_limited_by_kernel()
    }

    pub fn totals(&self) -> Totals {
        let wait_status = self.wait_status.as_ref().expect("the core asks only after the init process has exited");
        Totals {
            peak: self.meter.final_peak(wait_status, self.group.high_water(), now().mono),
            cpu_time: self.meter.final_cpu_time(&*self.group, wait_status),
            out_of_memory: self.group.out_of_memory(),
        }
    }
}

fn signal_each(processes: &[Pid], signal: process::Signal) {
    for pid in processes {
        _ = kill_process(*pid, signal);
    }
}

fn watch_for_oom(id: ContainerId, group: &dyn Group, events: mpsc::UnboundedSender<Event>) -> JoinHandle<()> {
    // SAFETY: an `OwnedFd` stays open, and the same, for as long as the `AsyncFd` owns it.
    let alarm = group.alarm().and_then(|alarm| unsafe { AsyncFd::register(alarm) }.ok());
    spawn_local(async move {
        let Some(alarm) = alarm else { return };
        while let Ok(mut ready) = alarm.readable().await {
            ready.clear_ready();
            _ = events.send(Event::OomAlarm(id));
        }
    })
}

impl Shell {
    /// A victim that is starved of CPU time still looks idle, and the core must hear of it so that it can hurry it.
    pub(super) fn on_oom_alarm(&mut self, id: ContainerId) {
        if let Some(container) = self.containers.get_mut(&id) {
            container.meter.wake();
        }
        self.handle(Input::OomAlarm(id));
    }

    pub(super) fn spawn(&mut self, spawn: Spawn) -> Result<(), Fault> {
        let Spawn { mut order, record, limit, share, priority, yields, private, max_processes } = spawn;
        let id = order.id;
        gang::add_variables(&mut order, private, &self.settings.dir);
        let Stdio { keeper: ends, process: stdio } = Stdio::open(order.live_input)?;
        let (group, earlier_cpu_time) = match self.spares.take(limit) {
            Some(spare) => (spare.group, spare.cpu_time),
            None => (self.isolator.create(id, limit)?, Default::default()),
        };
        group.set_share(share.size, share.class)?;
        if share.cap.is_some() {
            group.set_cap(share.cap)?;
        }
        if order.outlives_oom {
            group.spare_others_at_oom()?;
        }
        let limit_for_account =
            self.isolator.process_limit(max_processes).filter(|limit| !group.set_process_limit(*limit));

        let reader = order.launch.attached.then(|| watch::Sender::new(Reader::new(now().mono, ends.is_terminal)));
        let init = Arc::new(Init::default());
        if let Some(input) = ends.input {
            self.sessions.add_task(&order, init.clone(), input, ends.is_terminal).doing("watch a pipe")?;
        }
        let output = Output::new(ends.output, Streams::default(), reader.as_ref());
        let written = output.written.subscribe();
        self.disk.capture(id, order.attempt, output);

        group.admit(&init);
        let setup = Arc::new(Setup { order, yields, private, limit_for_account });
        let request = Request {
            setup: setup.clone(),
            role: Role::Init { record: record.into() },
            entrance: group.entrance(),
            priority,
            stdio,
            process: init.clone(),
        };
        let container = Container {
            group,
            init,
            setup: Some(setup),
            starting_commands: Vec::new(),
            written,
            meter: Meter::new(earlier_cpu_time, now().mono),
            reader,
            wait_status: None,
            progress: Progress::Spawning { since: wall() },
            oom_watch: None,
            // A new session begins as an ordinary one.
            session_is_to_yield: priority.idle.filter(|is_idle| *is_idle),
        };
        self.containers.insert(id, container);
        let spawner = self.spawner.clone();
        self.on_worker(move || Outcome::Spawned(id, spawner.spawn(request)));
        Ok(())
    }

    /// The container is missing if its start was given up while the worker was stuck.
    pub(super) fn spawned(&mut self, id: ContainerId, result: Result<(), StartFailure>) {
        let Some(container) = self.containers.get_mut(&id) else { return };
        let Progress::Spawning { since } = container.progress else { return };
        match result {
            Ok(()) => {
                let pid = container.init.pid().expect("a start that succeeds leaves a process");
                container.init.note_exec();
                container.progress = Progress::Told;
                self.handle(Input::Started { id, start: Start { pid: pid.as_raw_pid().unsigned_abs(), time: since } });
            }
            Err(failure) => container.progress = Progress::Failed(failure),
        }
        self.tell_if_gone(id);
    }

    pub(super) fn reap_children(&mut self) {
        while let Some((pid, wait_status)) = reaper::reap() {
            let found = self.containers.iter_mut().find(|(_, container)| container.init.unreaped_pid() == Some(pid));
            if let Some((&id, container)) = found {
                container.init.note_reaped();
                container.wait_status = Some(wait_status);
                self.tell_if_gone(id);
            } else {
                self.note_if_command(pid, wait_status);
            }
        }
    }

    /// Tells the core that the init process is gone, once it has been reaped and the result of its start is in.
    fn tell_if_gone(&mut self, id: ContainerId) {
        let Some(container) = self.containers.get_mut(&id) else { return };
        if container.init.unreaped_pid().is_some() {
            return;
        }
        match std::mem::replace(&mut container.progress, Progress::Told) {
            spawning @ Progress::Spawning { .. } => container.progress = spawning,
            Progress::Failed(failure) => self.handle(Input::NotStarted { id, failure }),
            Progress::Told => {
                if let Some(WaitStatus { code, signal, .. }) = container.wait_status {
                    self.handle(Input::Exited { id, code, signal });
                }
            }
        }
    }
}
