//! Serving the logs of the node's tasks, and passing the requests of their streams on to the keeper.
//!
//! The agent keeps nothing of a stream, so it can be restarted in the middle of one.

use std::time::Duration;

use neap_bus::Bus;
use neap_keeper::{
    NodeDir,
    calls::{self, Call},
    logs,
};
use neap_messages::{
    Code, JobId, Millis, NodeName, Refusal, UserName,
    admin::LONGEST_WAIT,
    inbox::ReplyTo,
    logs::{NodeReadLogs, Outputs, Read},
    streams::NodeStreamRequest,
};
use tokio::{
    task::spawn_blocking,
    time::{sleep, timeout},
};

use super::quota::Quota;

/// Each request can hold a chunk in the agent and in the keeper.
const REQUESTS_PER_USER: usize = 512;
const WAITING_READS_PER_JOB: usize = 256;
/// How often a log is read if the keeper cannot say when it grows.
const POLL_EVERY: Duration = Duration::from_millis(50);

pub struct StreamServer {
    bus: Bus,
    node: NodeName,
    dir: NodeDir,
    requests: Quota<UserName>,
    waiting_reads: Quota<JobId>,
}

impl StreamServer {
    pub fn new(bus: Bus, node: NodeName, dir: NodeDir) -> Self {
        let requests = Quota::new(REQUESTS_PER_USER);
        Self { bus, node, dir, requests, waiting_reads: Quota::new(WAITING_READS_PER_JOB) }
    }

    pub fn read_log(&self, Read { attempt, cursor }: Read, to: ReplyTo) {
        let bus = self.bus.clone();
        let folder = self.dir.logs(attempt);
        let node = self.node.clone();
        spawn_blocking(move || {
            let unreadable = |error| Code::Invalid.because(format!("{node} cannot read {}: {error}", folder.display()));
            bus.reply(&to, logs::read(&folder, cursor).map_err(unreadable));
        });
    }

    pub fn read_logs(&mut self, request: NodeReadLogs, to: ReplyTo) {
        let bus = self.bus.clone();
        let dir = self.dir.clone();
        let (Some(first), Millis(1..)) = (request.reads.first(), request.wait) else {
            spawn_blocking(move || bus.reply(&to, Ok(logs::read_many(&dir, &request.reads, request.max_bytes))));
            return;
        };
        let Some(place) = self.waiting_reads.take(first.attempt.job) else { return self.refuse_as_busy(&to) };
        actix::spawn(async move {
            let outputs = timeout(request.wait.min(LONGEST_WAIT).duration(), await_output(&dir, &request)).await;
            bus.reply(&to, Ok(outputs.unwrap_or_default()));
            drop(place);
        });
    }

    pub fn pass_on(&mut self, request: NodeStreamRequest, to: ReplyTo) {
        let Some(place) = self.requests.take(request.owner.clone()) else { return self.refuse_as_busy(&to) };
        let bus = self.bus.clone();
        let dir = self.dir.clone();
        actix::spawn(async move {
            bus.reply(&to, calls::call(&dir, Call::Stream(request)).await);
            drop(place);
        });
    }

    fn refuse_as_busy(&self, to: &ReplyTo) {
        let busy: Refusal =
            Code::Unavailable.because(format!("{} serves too many of those requests already", self.node));
        self.bus.reply::<()>(to, Err(busy));
    }
}

async fn await_output(dir: &NodeDir, request: &NodeReadLogs) -> Outputs {
    loop {
        let read_so_far =
            |Read { attempt, cursor }: &Read| (*attempt, cursor.from.stdout.saturating_add(cursor.from.stderr));
        _ = calls::call(dir, Call::AwaitOutput(request.reads.iter().map(read_so_far).collect())).await;
        let dir = dir.clone();
        let request = request.clone();
        let read = spawn_blocking(move || logs::read_many(&dir, &request.reads, request.max_bytes));
        let mut outputs = read.await.expect("reading logs does not panic");
        outputs.tasks.retain(|(_, output)| !output.is_empty());
        if !outputs.tasks.is_empty() {
            return outputs;
        }
        // The keeper is of 0.1.0 or is away, or it could not store the output.
        sleep(POLL_EVERY).await;
    }
}
