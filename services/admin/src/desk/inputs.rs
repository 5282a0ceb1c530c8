//! Nodes' requests for what their tasks were given. A node gets only that of its own containers.

use neap_ledger::Job;
use neap_messages::{
    Code, ContainerId, Launch, LinePage, NodeName, Piece, Refusal, TaskIndex,
    node::{FetchLines, FetchPiece},
};

use super::Desk;
use crate::uploads::Source;

impl Desk {
    pub(super) async fn lines(&self, node: NodeName, fetch: FetchLines) -> Result<LinePage, Refusal> {
        let look = |job: &Job, launch: &Launch, index| Some((Source::of_launch(job, launch)?, index));
        let (source, index) = self.input(&node, fetch.container, look).await?;
        Ok(LinePage::clone(&*self.uploads.page(&source, index).await?))
    }

    pub(super) async fn shipped(&self, node: NodeName, fetch: FetchPiece) -> Result<Piece, Refusal> {
        let (owner, ship) =
            self.input(&node, fetch.container, |job, launch, _| Some((job.owner.clone(), launch.ship?))).await?;
        self.uploads.piece(&owner, ship.upload, fetch.number).await
    }

    async fn input<T>(
        &self,
        node: &NodeName,
        id: ContainerId,
        look: impl FnOnce(&Job, &Launch, TaskIndex) -> Option<T>,
    ) -> Result<T, Refusal> {
        self.read(|books| {
            let found = books.ledger().containers().get(&id).filter(|container| container.node == *node).and_then(
                |container| {
                    let job = &books.ledger().jobs()[&container.attempt.job];
                    look(job, &job.asks[&container.ask].ask.launch, container.attempt.index)
                },
            );
            found.ok_or_else(|| Code::Denied.because(format!("container {id} has no such input for {node}")))
        })
        .await
    }
}
