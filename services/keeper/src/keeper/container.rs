//! One container's life, from the choice of its group until that is empty.

use std::{
    convert::Infallible,
    fs,
    future::pending,
    io::{self, PipeReader, PipeWriter},
    os::{fd::OwnedFd, unix::process::ExitStatusExt},
    path::Path,
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use neap_messages::{
    Exit, Reason, Start,
    capacity::Yielding,
    limits,
    logs::Streams,
    node::{Status, Usage},
    shorten,
};
use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    io::unix::AsyncFd,
    select,
    time::{sleep, timeout},
};

use super::{
    Keeper,
    body::{Processes, write_size},
    controls::Controls,
    meter::Meter,
    output::Capture,
    reaper::Remains,
    spares::Seat,
    spawn::{Confinement, Failure},
};
use crate::clock::{now, wall};
use crate::{
    fault::{Doing, Fault},
    isolation::{First, Group},
    logs::LogWriter,
    protocol::Order,
};

/// The time that the kernel gets to act after an out-of-memory alarm, and the wait for the first sample.
const MOMENT: Duration = Duration::from_millis(20);

/// How long a task's other processes may outlast its first. The tail of a pipeline, as in `tee >(gzip)`, needs that.
const LINGER: Duration = Duration::from_secs(1);

/// Returns once nothing of the container is left.
pub async fn run(keeper: &Keeper, order: &Order, controls: &Controls) -> Status {
    let size_file = keeper.settings.dir.size_file(order.id);
    let life = async {
        // After a restore of the store, another job may have had this id.
        _ = fs::remove_dir_all(keeper.settings.dir.logs(order.attempt));
        write_size(&size_file, &order.grant.size)?;
        let limit = controls.sizer.borrow().limit();
        let fresh = || {
            keeper.isolator.create(order.id, limit).map(|group| Seat { group: group.into(), cpu_time: Duration::ZERO })
        };
        let Seat { group, cpu_time } = keeper.spares.borrow_mut().take(limit).map_or_else(fresh, Ok)?;
        _ = controls.group.set(Rc::downgrade(&group));
        let share = controls.share.get();
        group.set_share(share.size, share.class)?;
        share.cap.map_or(Ok(()), |cap| group.set_cap(Some(cap)))?;
        let life = Life { keeper, order, controls, group: &*group, size_file: &size_file, first: Arc::default() };
        let status = life.live(Meter::new(cpu_time)).await?;
        let is_untouched = !controls.was_resized.get()
            && controls.sizer.borrow().limit() == limit
            && controls.share.get().cap.is_none();
        if is_untouched && matches!(&status, Status::Ended { exit, .. } if exit.reason == Reason::Exited) {
            keeper.spares.borrow_mut().offer(group, limit);
        }
        Ok::<_, Fault>(status)
    };
    let mut status = life.await.unwrap_or_else(|fault| launch_failed(Failure::Node(fault)));
    _ = fs::remove_file(&size_file);
    controls.sizer.borrow().end(&mut status, &mut keeper.crowd.borrow_mut());
    status
}

fn launch_failed(failure: Failure) -> Status {
    match failure {
        Failure::Node(fault) => Status::Faulted { note: shorten(&fault.to_string(), limits::NOTE_BYTES) },
        Failure::Stopped(reason) => {
            let exit = Exit::new(reason, wall()).noting("it was stopped while its account was being looked up");
            Status::Ended { start: None, exit }
        }
        Failure::Task { code, note } => {
            Status::Ended { start: None, exit: Exit { code, ..Exit::new(Reason::LaunchFailed, wall()) }.noting(&note) }
        }
    }
}

struct Life<'a> {
    keeper: &'a Keeper,
    order: &'a Order,
    controls: &'a Controls,
    group: &'a dyn Group,
    size_file: &'a Path,
    first: Arc<First>,
}

impl Life<'_> {
    async fn live(&self, meter: Meter) -> Result<Status, Fault> {
        let pipe = || io::pipe().doing("create a pipe");
        let ((stdout, to_stdout), (stderr, to_stderr)) = (pipe()?, pipe()?);
        let mut stdout = self.capture(stdout, "stdout", |offsets| offsets.stdout)?;
        let mut stderr = self.capture(stderr, "stderr", |offsets| offsets.stderr)?;
        let lived = select! {
            lived = self.supervise(Streams { stdout: to_stdout, stderr: to_stderr }, meter) => lived,
            never = stdout.pump() => match never {},
            never = stderr.pump() => match never {},
        };
        let log_bytes = Some(stdout.finish() + stderr.finish());
        Ok(lived.map_or_else(launch_failed, |(start, exit)| Status::Ended {
            start: Some(start),
            exit: Exit { log_bytes, ..exit },
        }))
    }

    fn capture(
        &self,
        pipe: PipeReader,
        stream: &'static str,
        offset: fn(&Streams<u64>) -> u64,
    ) -> Result<Capture, Fault> {
        let settings = &self.keeper.settings;
        let log = LogWriter::new(settings.dir.logs(self.order.attempt), stream, settings.log_cap);
        let reader = self.order.launch.attached.then(|| self.controls.reader.subscribe());
        Capture::new(pipe, log, reader, offset).doing("watch a pipe")
    }

    /// Returns once the first process has been reaped.
    async fn run_first(&self, pipes: Streams<PipeWriter>) -> Result<(Start, Remains), Failure> {
        let Self { keeper, order, controls, group, first, .. } = self;
        let (time, reaped) = (wall(), keeper.reaper.watch(first.clone()));
        let confinement = Confinement {
            entrance: group.admit(first),
            standing: keeper.standing(controls.share.get().class),
            yields: keeper.reins.borrow().yielding != Yielding::Off,
        };
        let spawned = keeper.spawner.spawn(order, confinement, pipes, first.clone(), controls.stopped()).await;
        let Some(pid) = first.pid() else { return Err(spawned.expect_err("a start leaves a process")) };
        let start = Start { pid: pid.as_raw_pid().unsigned_abs(), time };
        if spawned.is_ok() {
            first.note_exec();
            keeper.update(order.id, Status::Running { start });
        }
        let remains = reaped.await;
        spawned.map(|()| (start, remains))
    }

    /// A task ends when its first process does. Whatever that leaves behind gets a moment to finish, and is then killed.
    async fn supervise(&self, pipes: Streams<PipeWriter>, mut meter: Meter) -> Result<(Start, Exit), Failure> {
        let first_and_rest = async {
            let (start, remains) = self.run_first(pipes).await?;
            let stopped = *self.controls.stop.borrow();
            // After a SIGTERM the rest have until the SIGKILL, since the first is often just a shell that dies at once.
            let grace = if stopped.is_some() { self.order.launch.stop_timeout.duration() } else { LINGER };
            let outstayed = timeout(grace, until(|| self.group.members().is_empty())).await.is_err();
            Ok((start, remains, stopped, outstayed))
        };
        let (start, remains, stopped, outstayed) = select! {
            biased;
            ended = first_and_rest => ended?,
            never = self.stop_when_told() => match never {},
            never = self.kill_when_lease_ends() => match never {},
            never = self.watch_use(&mut meter) => match never {},
        };
        if outstayed {
            until(|| !signal_each(self.group.members(), Signal::KILL)).await;
        }
        let (code, signal) = (remains.status.code(), remains.status.signal());
        let by_itself = if signal.is_some() { Reason::Signalled } else { Reason::Exited };
        let exit = Exit::new(stopped.or_else(|| self.group.starved()).unwrap_or(by_itself), wall());
        let note = match stopped {
            Some(_) => self.controls.note.take(),
            None => outstayed.then(|| "processes that it left running were killed".into()),
        };
        let peak = Some(meter.conclude(&remains, self.group.high_water()));
        let cpu_time = meter.cpu_time().max(remains.cpu_time).into();
        Ok((start, Exit { code, signal, note, peak, cpu_time, ..exit }))
    }

    async fn stop_when_told(&self) -> Infallible {
        let launch = &self.order.launch;
        select! {
            _ = self.controls.stopped() => {}
            () = sleep(launch.time_limit.map_or(Duration::MAX, |limit| limit.duration())) => {
                self.controls.stop(Reason::TimeLimit, None);
            }
        }
        until(|| self.first.pid().is_some()).await;
        self.signal(Signal::TERM);
        // A stopped process would not see the SIGTERM.
        self.signal(Signal::CONT);
        sleep(launch.stop_timeout.duration()).await;
        self.signal(Signal::KILL);
        pending().await
    }

    /// Tokio's clock stands still while the machine is suspended, so this looks at the lease's own clock often.
    async fn kill_when_lease_ends(&self) -> Infallible {
        while let Some(lease) = self.controls.lease.get() {
            if now().mono >= lease {
                self.controls
                    .stop(Reason::NodeLost, Some("its node could not reach the scheduler, and it was to stop then"));
                self.signal(Signal::KILL);
            }
            sleep(Duration::from_millis(250)).await;
        }
        pending().await
    }

    async fn watch_use(&self, meter: &mut Meter) -> Infallible {
        // Most very short tasks are over by now, and cost no sample and no alarm.
        _ = timeout(MOMENT, self.controls.nudge.notified()).await;
        let Self { keeper, controls, group, size_file, order: Order { id, launch, .. }, .. } = *self;
        let body = Processes { keeper, controls, launch, group, size_file, may_be_paused: false.into() };
        // SAFETY: an `OwnedFd` stays open, and the same, for as long as the `AsyncFd` owns it.
        let alarm = self.group.alarm().and_then(|alarm| unsafe { AsyncFd::register(alarm) }.ok());
        loop {
            meter.add(self.group.sample());
            self.controls.usage.replace(Some(Usage {
                id: self.order.id,
                used: meter.used.clone(),
                peak: meter.peak.clone(),
            }));
            if let Some(reason) = self.group.starved() {
                self.controls.stop(reason, None);
                self.signal(Signal::KILL);
            }
            let wanted = controls.sizer.borrow_mut().step(&meter.used, &body, &mut keeper.crowd.borrow_mut(), now());
            body.cap();
            keeper.sized(*id, controls.sizer.borrow().applied());
            let pace = wanted.map_or(group.pace(), |wanted| wanted.max(keeper.shortest_pace()).min(group.pace()));
            select! {
                () = sleep(pace) => {}
                () = controls.nudge.notified() => {}
                () = ringing(alarm.as_ref()) => sleep(MOMENT).await,
            }
        }
    }

    /// The first process may not have entered the group yet.
    fn signal(&self, signal: Signal) {
        let mut members = self.group.members();
        members.extend(self.first.alive().filter(|first| !members.contains(first)));
        signal_each(members, signal);
    }
}

async fn until(holds: impl Fn() -> bool) {
    let mut pause = Duration::from_millis(1);
    while !holds() {
        sleep(pause).await;
        pause = (2 * pause).min(Duration::from_millis(100));
    }
}

/// Says whether there was anyone to signal.
fn signal_each(processes: Vec<Pid>, signal: Signal) -> bool {
    processes.into_iter().filter(|pid| kill_process(*pid, signal).is_ok()).count() > 0
}

async fn ringing(alarm: Option<&AsyncFd<OwnedFd>>) {
    match alarm {
        Some(alarm) => _ = alarm.readable().await.map(|mut ready| ready.clear_ready()),
        None => pending().await,
    }
}
