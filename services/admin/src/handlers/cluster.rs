//! Requests about nodes and queues.

use neap_messages::{
    Code, NodeName, QueueName, Refusal, Token,
    admin::{self, LONGEST_WAIT},
    capacity::Impact,
    command::{Action, Caller},
    planner::{AskPage, Asks},
    queue::QueueView,
    queue_rules::SetQueueWithRules,
    upgrade::{ExtendedAction, Level},
    view::NodeView,
};
use tokio::time::timeout;

use super::Handlers;
use crate::Fit;

impl Handlers {
    pub(super) async fn node(&self, node: &NodeName) -> Result<NodeView, Refusal> {
        self.read(|views| Ok(views.node_view(views.ledger().node(node)?))).await
    }

    pub(super) async fn set_node(
        &self,
        caller: &Caller,
        admin::SetNode { request, node, change }: admin::SetNode,
    ) -> Result<Impact, Refusal> {
        let impact = self.read(|views| views.impact(&node, &change)).await?;
        if !change.dry_run {
            self.command(caller, request, Action::SetNode { node, change }).await?;
        }
        Ok(impact.fitted())
    }

    /// Sends a command about a node, and describes the node afterwards.
    pub(super) async fn command_on_node(
        &self,
        caller: &Caller,
        request: Option<Token>,
        node: &NodeName,
        action: Action,
    ) -> Result<NodeView, Refusal> {
        self.command(caller, request, action).await?;
        self.node(node).await
    }

    pub(super) async fn forget_node(&self, caller: &Caller, forget: admin::ForgetNode) -> Result<(), Refusal> {
        // The scheduler checks this too. But at too low a level it may be too old to know the verb, and so to say why.
        if self.level().await? < Level::TWO {
            return Err(Code::Conflict.because("no node can be forgotten before `neap upgrade finish`"));
        }
        self.extended_command(caller, forget.request, ExtendedAction::ForgetNode { node: forget.node }).await?;
        Ok(())
    }

    pub(super) async fn set_queue(&self, caller: &Caller, set: admin::SetQueue) -> Result<QueueView, Refusal> {
        let admin::SetQueue { request, queue, change } = set;
        self.command(caller, request, Action::SetQueue { queue: queue.clone(), change: Some(change) }).await?;
        self.queue(&queue).await
    }

    pub(super) async fn set_queue_with_rules(
        &self,
        caller: &Caller,
        set: SetQueueWithRules,
    ) -> Result<QueueView, Refusal> {
        // The scheduler checks this too. But at too low a level it may be too old to know the verb, and so to say why.
        self.read(|views| views.ledger().must_be_upgraded()).await?;
        let SetQueueWithRules { request, queue, rules, change, .. } = set;
        let action = ExtendedAction::SetQueue { queue: queue.clone(), change: change.into(), rules: rules.into() };
        self.extended_command(caller, request, action).await?;
        self.queue(&queue).await
    }

    async fn queue(&self, queue: &QueueName) -> Result<QueueView, Refusal> {
        let removed = || Code::Conflict.because(format!("{queue} has been removed since"));
        self.read(|views| views.queue_view(queue).ok_or_else(removed)).await
    }

    pub(super) async fn asks(&self, Asks { queue, from, after, wait }: Asks) -> Result<AskPage, Refusal> {
        let mut revision = self.revision.subscribe();
        _ = timeout(wait.min(LONGEST_WAIT).duration(), revision.wait_for(|revision| *revision > after)).await;
        self.read(|views| {
            views.ledger().must_have_queue(&queue)?;
            Ok(views.asks(&queue, from).fitted())
        })
        .await
    }
}
