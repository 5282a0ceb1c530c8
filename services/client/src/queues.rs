//! Changing queues.

use neap_messages::{
    Code, QueueName, Refusal, Token,
    admin::SetQueue,
    queue::{QueueChange, QueueView},
    queue_rules::{RulesChange, SetQueueWithRules},
};

use crate::client::Client;

impl Client {
    /// Changes a queue's settings and rules together, and creates the queue if need be. Only an operator may.
    pub async fn set_queue(
        &self,
        queue: QueueName,
        change: QueueChange,
        rules: RulesChange,
    ) -> Result<QueueView, Refusal> {
        let request = Some(Token::random());
        if rules == RulesChange::default() {
            return self.ask(SetQueue { request, queue, change }).await;
        }
        let view = self.ask_if_known(SetQueueWithRules::new(request, queue, change, rules)).await?;
        view.ok_or_else(|| Code::Conflict.because("an admin runs 0.1.0, whose queues have no rules: upgrade it"))
    }
}
