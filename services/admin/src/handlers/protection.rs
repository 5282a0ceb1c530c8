//! Requests that admin passes straight on to nodes: changing a node's protection, and killing cancelled tasks.

use futures_util::future::join_all;
use neap_bus::now;
use neap_messages::{
    Code, NodeName, Refusal, admin,
    command::Caller,
    inbox::{NodeInbox, Request, is_unknown_verb},
    node::{KillContainers, NodeState},
    protection::{Protect, ProtectNode, Protection},
};

use super::{Handlers, SERVICE_TIMEOUT};

impl Handlers {
    pub(super) async fn protect_node(&self, caller: &Caller, request: ProtectNode) -> Result<Protection, Refusal> {
        let ProtectNode { node, change, .. } = request;
        let state = self.read(|views| Ok(views.ledger().node(&node)?.state)).await?;
        if state != NodeState::Ready {
            let problem = format!("{node} is {state}, and keeps these settings itself: try again when it is back");
            return Err(Code::Conflict.because(problem));
        }
        self.throttle.borrow_mut().admit(&caller.name, now().mono)?;
        self.ask_node(&node, Protect::new(caller.name.clone(), change)).await
    }

    /// The cancel is journaled first, so it stands even if a node cannot be reached.
    pub(super) async fn force_cancel(
        &self,
        caller: &Caller,
        cancel: admin::Cancel,
    ) -> Result<admin::Cancelled, Refusal> {
        let tasks = cancel.tasks.clone();
        let cancelled = self.cancel(caller, cancel).await?;
        let by_node =
            self.read(|views| Ok(views.containers_by_node(views.ledger().job(cancelled.id)?, tasks.as_ref())));
        let kill = async |(node, containers)| self.ask_node(&node, KillContainers::new(containers)).await;
        for answer in join_all(by_node.await?.into_iter().map(kill)).await {
            if let Err(refusal) = answer {
                let problem =
                    format!("job {} is cancelled, but not all of it could be killed: {refusal}", cancelled.id);
                return Err(refusal.code.because(problem));
            }
        }
        Ok(cancelled)
    }

    pub(super) async fn ask_node<R>(&self, node: &NodeName, request: R) -> Result<R::Reply, Refusal>
    where
        R: Request<Inbox = NodeInbox> + Clone,
    {
        match self.bus.request(Some(&node.clone().into()), request.clone(), SERVICE_TIMEOUT).await {
            Err(refusal) if is_unknown_verb(&request.into(), &refusal) => {
                Err(Code::Conflict.because(format!("{node} runs neap 0.1.0, which cannot do that: upgrade it")))
            }
            answer => answer,
        }
    }
}
