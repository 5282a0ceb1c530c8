//! Nodes' requests for the inputs of their tasks: lines, shipped files and logins for registries. A node gets
//! only the inputs of its own containers.

use bytes::Bytes;
use neap_messages::{
    Code, ContainerId, Launch, LinePage, NodeName, Refusal, Shipment, TaskIndex, Token,
    image::FetchRegistryLogin,
    node::{FetchLines, FetchPiece},
};

use super::Handlers;
use crate::{
    Views,
    uploads::{Reader, SharedPiece},
};

/// What says where a container's inputs are.
struct Task {
    reader: Reader,
    launch: Launch,
    index: TaskIndex,
    registry_login: Option<Token>,
}

impl Handlers {
    pub(super) async fn lines(&self, node: NodeName, fetch: FetchLines) -> Result<LinePage, Refusal> {
        let task = self.task_on(&node, fetch.container).await?;
        let lines = task.launch.lines.as_ref().ok_or_else(|| denied(&node, fetch.container))?;
        self.uploads.page(&task.reader, lines, task.index).await
    }

    pub(super) async fn shipped(&self, node: NodeName, fetch: FetchPiece) -> Result<SharedPiece<Bytes>, Refusal> {
        let task = self.task_on(&node, fetch.container).await?;
        let shipment = task.launch.ship.ok_or_else(|| denied(&node, fetch.container))?;
        self.uploads.piece(&task.reader, shipment, fetch.number).await
    }

    pub(super) async fn registry_login(
        &self,
        node: NodeName,
        fetch: FetchRegistryLogin,
    ) -> Result<SharedPiece<Bytes>, Refusal> {
        let task = self.task_on(&node, fetch.container).await?;
        let upload = task.registry_login.ok_or_else(|| denied(&node, fetch.container))?;
        self.uploads.piece(&task.reader, Shipment { upload, pieces: 1 }, 0).await
    }

    /// A node asks for thousands of pieces, so the views are brought up to date only if they lack the container.
    async fn task_on(&self, node: &NodeName, id: ContainerId) -> Result<Task, Refusal> {
        if let Ok(task) = find_task(&self.views.borrow(), node, id) {
            return Ok(task);
        }
        self.read(|views| find_task(views, node, id)).await
    }
}

fn find_task(views: &Views, node: &NodeName, id: ContainerId) -> Result<Task, Refusal> {
    let ledger = views.ledger();
    // A stale server can make the views seem up to date when they are not.
    if id > ledger.last_container() {
        return Err(Code::Unavailable.because(format!("admin has not heard of the attempt with the id {id} yet")));
    }
    let container = ledger.containers().get(&id).filter(|container| container.node == *node);
    let container = container.ok_or_else(|| denied(node, id))?;
    let job = &ledger.jobs()[&container.attempt.job];
    let launch = job.asks[&container.ask].ask.launch.without_env();
    let registry_login = job.options.image.as_ref().and_then(|image| image.login);
    Ok(Task { reader: Reader::of(job), launch, index: container.attempt.index, registry_login })
}

fn denied(node: &NodeName, id: ContainerId) -> Refusal {
    Code::Denied.because(format!("the attempt with the id {id} has no such input for {node}"))
}
