//! Telling the schedulers which build a control service runs, and asking all of them at once.

use std::time::Duration;

use futures_util::StreamExt;
use neap_messages::{
    Refusal, Reply,
    codec::{self, Format},
    inbox::{Inbox, Request, SchedulerInbox},
    upgrade::{Announce, Build},
};
use tokio::time::{sleep, timeout};

use crate::Bus;

impl Bus {
    /// Announces this program's build, at once and then again and again, until the future is dropped.
    pub async fn keep_announcing(self) {
        let announcement = SchedulerInbox::from(Announce::of_service(Build::current()));
        loop {
            self.send(None, &announcement);
            sleep(Announce::SERVICE_INTERVAL).await;
        }
    }

    /// Sends one request that several services may answer, and returns every answer that comes within `window`.
    pub async fn request_all<R: Request>(&self, request: R, window: Duration) -> Vec<Result<R::Reply, Refusal>> {
        let message: R::Inbox = request.into();
        let subject = self.subjects().message(self.me(), R::Inbox::OWNER, message.verb(), None);
        let inbox = self.client.new_inbox();
        let mut replies = self.subscribe(inbox.clone()).await;
        let mut answers = Vec::new();
        let collect = async {
            let body = message.encode(Format::MessagePack);
            if self.client.publish_with_reply(subject, inbox, body.into()).await.is_err() {
                return;
            }
            while let Some(reply) = replies.next().await {
                // If nobody listens, the server itself answers, with an empty body.
                if let Ok(answer) = codec::decode::<Reply<R::Reply>>(&reply.payload) {
                    answers.push(answer.into());
                }
            }
        };
        _ = timeout(window, collect).await;
        answers
    }
}
