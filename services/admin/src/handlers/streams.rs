//! Tasks' output and input, and commands inside them. Admin checks who asks, and passes the request on to the task's node.

use std::{collections::BTreeMap, future::pending, time::Duration};

use futures_util::{StreamExt, future::join_all, stream::FuturesUnordered};
use neap_bus::now;
use neap_messages::{
    Attempt, Code, Counts, JobId, Millis, NodeName, Refusal, Revision,
    admin::{self, LONGEST_WAIT},
    codec::Format,
    command::Caller,
    inbox::ToNode,
    limits,
    logs::{self, NodeReadLogs, Outputs, ReadLogs, TaskRead},
    streams::{NodeStreamRequest, StreamAction, StreamReply, StreamRequest},
    upgrade::Capability,
};
use tokio::{
    select,
    time::{sleep, timeout},
};
use tracing::info;

use super::{Handlers, SERVICE_TIMEOUT};
use crate::{
    Views,
    fitting::{JSON_EXPANSION, fit_output_for_json},
};

/// A node that cannot wait for output, as one of 0.1.0 cannot, is asked again after this long.
const POLL_AFTER: Duration = Duration::from_millis(100);

type ReadsByNode = BTreeMap<NodeName, Vec<logs::Read>>;

impl Handlers {
    pub(super) async fn logs(
        &self,
        caller: &Caller,
        logs: admin::Logs,
        format: Format,
    ) -> Result<logs::Output, Refusal> {
        let query = |views: &Views| {
            let job = views.find(caller, &logs.job)?;
            caller.must_own(job.id, &job.owner)?;
            views.locate(job, logs.index, logs.attempt)
        };
        let Some((node, attempt)) = self.read(query).await? else { return Ok(logs::Output::default()) };
        let read = logs::Read { attempt, cursor: logs.cursor };
        let mut output = self.bus.request(Some(&node.into()), read, SERVICE_TIMEOUT).await?;
        if format == Format::Json {
            fit_output_for_json(&mut output);
        }
        Ok(output)
    }

    /// Tells the nodes that run a job that someone is following its output.
    pub(super) async fn follow(
        &self,
        caller: &Caller,
        admin::Follow { job: id }: admin::Follow,
    ) -> Result<(), Refusal> {
        let pass_on = |views: &Views| {
            let job = views.ledger().job(id)?;
            caller.must_own(id, &job.owner)?;
            for node in views.hosts_of(job) {
                self.bus.send(Some(&node.clone().into()), &ToNode::from(logs::Following { job: id }));
            }
            Ok(())
        };
        self.read(pass_on).await
    }

    pub(super) async fn read_logs(
        &self,
        caller: &Caller,
        request: ReadLogs,
        format: Format,
    ) -> Result<Outputs, Refusal> {
        let ReadLogs { job, reads, wait_while, .. } = request;
        let limit = if wait_while.is_some() { ReadLogs::MAX_WATCHED } else { limits::PAGE_ITEMS };
        if reads.len() > limit {
            return Err(Code::TooLarge.because(format!("that request is limited to the logs of {limit} attempts")));
        }
        let by_node = self.read_without_delay(|views| locate_all(views, caller, job, &reads)).await?;
        let bytes = if format == Format::Json { ReadLogs::REPLY_BYTES / JSON_EXPANSION } else { ReadLogs::REPLY_BYTES };
        let Some(counts) = wait_while else { return Ok(self.read_from_all(&by_node, bytes).await) };
        let has_changed = |views: &Views| has_changed(views, job, counts, &reads);
        // This admin may only be behind the one from which the reader has the counts.
        if has_changed(&self.views.borrow()) && self.read(|views| Ok(has_changed(views))).await? {
            return Ok(Outputs::default());
        }
        let mut revision = self.revision.subscribe();
        select! {
            _ = revision.wait_for(|_: &Revision| has_changed(&self.views.borrow())) => Ok(Outputs::default()),
            outputs = timeout(LONGEST_WAIT.duration(), self.await_output(&by_node, bytes)) => Ok(outputs.unwrap_or_default()),
        }
    }

    async fn read_from_all(&self, by_node: &ReadsByNode, bytes: usize) -> Outputs {
        let ask = |(node, reads): (&NodeName, &Vec<logs::Read>)| {
            let request = NodeReadLogs::new(reads.clone(), bytes / by_node.len(), Millis(0));
            let node = node.clone().into();
            async move { self.bus.request(Some(&node), request, SERVICE_TIMEOUT).await }
        };
        let mut all = Outputs::default();
        for outputs in join_all(by_node.iter().map(ask)).await.into_iter().flatten() {
            all.tasks.extend(outputs.tasks);
        }
        all
    }

    async fn await_output(&self, by_node: &ReadsByNode, bytes: usize) -> Outputs {
        // Only the first answer of those that wait is used. So all nodes are read first, or the nearest would starve the rest.
        if by_node.len() > 1 {
            let mut outputs = self.read_from_all(by_node, bytes).await;
            outputs.tasks.retain(|(_, output)| !output.is_empty());
            if !outputs.tasks.is_empty() {
                return outputs;
            }
        }
        let mut answers = FuturesUnordered::new();
        for (node, reads) in by_node {
            let request = NodeReadLogs::new(reads.clone(), bytes, LONGEST_WAIT);
            let node = node.clone().into();
            answers.push(async move { self.bus.request(Some(&node), request, timeout_for_waiting()).await });
        }
        match answers.next().await {
            Some(Ok(outputs)) => outputs,
            Some(Err(_)) => {
                sleep(POLL_AFTER).await;
                Outputs::default()
            }
            None => pending().await,
        }
    }

    pub(super) async fn stream(
        &self,
        caller: &Caller,
        request: StreamRequest,
        format: Format,
    ) -> Result<StreamReply, Refusal> {
        request.validate()?;
        let Attempt { job: id, index, number } = request.attempt;
        let is_start = matches!(request.action, StreamAction::Start { .. });
        let find = |views: &Views| {
            let job = views.ledger().job(id)?;
            caller.must_own(id, &job.owner)?;
            let (name, _) =
                views.locate(job, index, Some(number))?.expect("an attempt that is named is found or refused");
            let node = views.ledger().node(&name)?;
            if !node.state.is_present() {
                return Err(Code::Conflict.because(format!("{name}, which had task {id}/{index}, is {}", node.state)));
            }
            if is_start && !node.capabilities.contains(&Capability::STREAMS) {
                let advice = "`neap upgrade status` says what is left to do";
                return Err(Code::Conflict.because(format!("{name} is too old to run a command in a task: {advice}")));
            }
            Ok((name, job.owner.clone()))
        };
        let (node, owner) = self.read_without_delay(find).await?;
        if is_start {
            self.throttle.borrow_mut().admit(&caller.name, now().mono)?;
            if caller.name != owner {
                info!("the operator {} runs a command in task {id}/{index} of {owner}", caller.name);
            }
        }
        let request = NodeStreamRequest::new(owner, request);
        let mut reply = self.bus.request(Some(&node.into()), request, timeout_for_waiting()).await?;
        if format == Format::Json {
            fit_output_for_json(&mut reply.output);
        }
        Ok(reply)
    }
}

fn timeout_for_waiting() -> Duration {
    LONGEST_WAIT.duration() + SERVICE_TIMEOUT
}

/// An attempt whose node is not known is left out.
fn locate_all(views: &Views, caller: &Caller, job: JobId, reads: &[TaskRead]) -> Result<ReadsByNode, Refusal> {
    let job = views.ledger().job(job)?;
    caller.must_own(job.id, &job.owner)?;
    let mut by_node = ReadsByNode::new();
    for read in reads {
        if let Ok(Some((node, attempt))) = views.locate(job, read.index, Some(read.attempt)) {
            by_node.entry(node).or_default().push(logs::Read { attempt, cursor: read.cursor });
        }
    }
    Ok(by_node)
}

/// Whether the job has other counts, or one of the attempts is not running.
fn has_changed(views: &Views, job: JobId, counts: Counts, reads: &[TaskRead]) -> bool {
    let Some(job) = views.ledger().jobs().get(&job) else { return true };
    let is_running = |read: &TaskRead| {
        job.container_of(read.index).is_some_and(|id| views.ledger().containers()[&id].attempt.number == read.attempt)
    };
    job.ended.is_some() || job.counts() != counts || !reads.iter().all(is_running)
}
