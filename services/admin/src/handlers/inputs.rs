//! Nodes' requests for the inputs of their tasks: lines and shipped files. A node gets only the inputs of its own containers.

use neap_ledger::Job;
use neap_messages::{
    Code, ContainerId, Launch, LinePage, NodeName, Piece, Refusal, TaskIndex,
    node::{FetchLines, FetchPiece},
};

use super::Handlers;
use crate::uploads::LineSource;

impl Handlers {
    pub(super) async fn lines(&self, node: NodeName, fetch: FetchLines) -> Result<LinePage, Refusal> {
        let select = |job: &Job, launch: &Launch, index| Some((LineSource::of_launch(job, launch)?, index));
        let (source, index) = self.input(&node, fetch.container, select).await?;
        let page = self.uploads.page(&source, index).await?;
        Ok(LinePage::clone(&page))
    }

    pub(super) async fn shipped(&self, node: NodeName, fetch: FetchPiece) -> Result<Piece, Refusal> {
        let select = |job: &Job, launch: &Launch, _| Some((job.owner.clone(), launch.ship?));
        let (owner, ship) = self.input(&node, fetch.container, select).await?;
        self.uploads.piece(&owner, ship.upload, fetch.number).await
    }

    /// Checks that the container is on `node`, and lets `select` pick an input from the container's job.
    async fn input<T>(
        &self,
        node: &NodeName,
        id: ContainerId,
        select: impl FnOnce(&Job, &Launch, TaskIndex) -> Option<T>,
    ) -> Result<T, Refusal> {
        let denied = || Code::Denied.because(format!("the attempt with the id {id} has no such input for {node}"));
        self.read(|views| {
            let container = views.ledger().containers().get(&id).ok_or_else(denied)?;
            if container.node != *node {
                return Err(denied());
            }
            let job = &views.ledger().jobs()[&container.attempt.job];
            select(job, &job.asks[&container.ask].ask.launch, container.attempt.index).ok_or_else(denied)
        })
        .await
    }
}
