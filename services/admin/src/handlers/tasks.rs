//! Requests that tasks send through their nodes. [`neap_messages::task_login`] has the design.

use neap_messages::{
    Code, NodeName, Refusal, UserName,
    codec::Format,
    inbox::{Inbox, ReplyTo},
    subject::{Role, Sender},
    task_login::AsTask,
};

use super::{Asker, Handlers};
use crate::{Views, unread::Unread};

impl Handlers {
    /// Serves the request as if the job's owner had sent it, under that user's limits.
    pub(super) async fn serve_task(&self, node: Sender, reply: Option<ReplyTo>, request: AsTask) {
        let format = if request.is_json { Format::Json } else { Format::MessagePack };
        let mut asker = Asker { from: node, reply, task_format: Some(format) };
        let owner = self.owner_of_task(&asker.from.name.clone().into(), &request).await;
        let decode = |owner| Ok((owner, Unread::decode(&request.verb, Role::User, format, &request.body)?));
        match owner.and_then(decode) {
            Ok((owner, message)) => {
                asker.from = Sender { role: Role::User, name: owner.into() };
                self.serve_user(&asker, message).await;
            }
            Err(refusal) => self.answer::<()>(&asker, Err(refusal)),
        }
    }

    async fn owner_of_task(&self, node: &NodeName, AsTask { container, .. }: &AsTask) -> Result<UserName, Refusal> {
        let find = |views: &Views| {
            let ledger = views.ledger();
            match ledger.containers().get(container).filter(|container| container.node == *node) {
                Some(container) => Ok(ledger.jobs()[&container.attempt.job].owner.clone()),
                None => Err(Code::Denied.because("this task's attempt has ended, and its login with it")),
            }
        };
        // A task can start before this admin has read of its placement.
        self.read_without_delay(find).await
    }
}
