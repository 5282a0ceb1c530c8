//! A connection that speaks as one sender: typed send, request, reply and listen.

use std::{
    future::ready,
    sync::Arc,
    time::{Duration, Instant},
};

use async_nats::{Client, ConnectOptions, Event, Message, RequestErrorKind, ServerAddr, ServerError, Subscriber};
use futures_util::{FutureExt, Stream, StreamExt, future::select_all};
use neap_messages::{
    ClusterName, Code, Memory, PeerName, Refusal, Reply,
    codec::{self, Format},
    inbox::{Envelope, Inbox, ReplyTo, Request, check_size},
    subject::{Sender, Subjects},
};
use serde::Serialize;
use tokio::{select, sync::broadcast};
use tracing::{debug, info, warn};

use crate::{Access, tls};

/// Messages that may wait to be sent, and to be read from each subscription. More are dropped, as NATS itself may.
const BACKLOG: usize = 16_384;
/// Longer than admin ever holds a request.
pub const ANSWER_WITHIN: Duration = Duration::from_secs(4);
const SEND_AGAIN_AFTER: Duration = Duration::from_millis(1250);

#[derive(Clone)]
pub struct Bus {
    pub(crate) client: Client,
    pub(crate) cluster: ClusterName,
    url: Arc<str>,
    subjects: Arc<Subjects>,
    me: Sender,
    /// What the server says of each message that it would not pass on. It says so apart from the request, which times out.
    violations: broadcast::Sender<String>,
}

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("no NATS server is named: give --url, set NEAP_URL, or put `url` in the credentials file")]
    NoUrl,
    #[error("the NATS address is not valid: {0}")]
    BadUrl(std::io::Error),
    #[error("the `ca` of the credentials is not a certificate: {0}")]
    BadAuthority(String),
    #[error("access to NATS at {servers} was denied: it does not know the user and password of these credentials")]
    Denied { servers: String },
    #[error("cannot connect to NATS at {servers}: {cause}")]
    Failed { servers: String, cause: async_nats::ConnectError },
}

impl ConnectError {
    /// Whether waiting could help.
    pub fn is_transient(&self) -> bool {
        use async_nats::ConnectErrorKind::{Dns, Io, TimedOut};
        matches!(self, Self::Failed { cause, .. } if matches!(cause.kind(), Dns | Io | TimedOut))
    }
}

impl Bus {
    /// Tries once. After that the connection mends itself for as long as it takes.
    pub async fn connect(access: &Access, me: Sender) -> Result<Self, ConnectError> {
        Self::connect_with(ConnectOptions::new(), access, me).await
    }

    /// Returns at once, and connects when the server is there. Until then, messages wait or are dropped.
    pub async fn connect_later(access: &Access, me: Sender) -> Result<Self, ConnectError> {
        Self::connect_with(ConnectOptions::new().retry_on_initial_connect(), access, me).await
    }

    async fn connect_with(options: ConnectOptions, access: &Access, me: Sender) -> Result<Self, ConnectError> {
        let urls = access.url.as_deref().ok_or(ConnectError::NoUrl)?.split(',');
        let servers = urls.map(|url| url.trim().parse()).collect::<Result<Vec<ServerAddr>, _>>();
        let servers = servers.map_err(ConnectError::BadUrl)?;
        let subjects = Subjects::new(&access.cluster);
        let violations = broadcast::Sender::new(16);
        let heard = violations.clone();
        let mut options = options
            .name(format!("neap {me}"))
            .custom_inbox_prefix(subjects.inbox(&me))
            .client_capacity(BACKLOG)
            .subscription_capacity(BACKLOG)
            .connection_timeout(Duration::from_secs(2))
            // Three of these pass before a silent server is left, which must be well within the node timeout.
            .ping_interval(Duration::from_secs(1))
            .reconnect_delay_callback(|tries| Duration::from_millis(25 * tries.saturating_sub(1).min(20) as u64))
            .event_callback(move |event| {
                log(&event);
                if let Event::ServerError(ServerError::Other(error)) = event {
                    _ = heard.send(error.to_lowercase());
                }
                ready(())
            });
        if let Some(authority) = &access.ca {
            options = options
                .require_tls(true)
                .tls_client_config(tls::trusting(authority).map_err(ConnectError::BadAuthority)?);
        }
        if let (Some(user), Some(password)) = (&access.user, &access.password) {
            options = options.user_and_password(user.clone(), password.clone());
        }
        let public = |server: &ServerAddr| {
            let mut url = server.clone().into_inner();
            _ = url.set_username("").and(url.set_password(None));
            url.to_string()
        };
        let url = servers.iter().map(public).collect::<Vec<_>>().join(",");
        let client = options.connect(&servers).await.map_err(|cause| match cause.kind() {
            async_nats::ConnectErrorKind::AuthorizationViolation => ConnectError::Denied { servers: url.clone() },
            _ => ConnectError::Failed { servers: url.clone(), cause },
        })?;
        let (cluster, subjects) = (access.cluster.clone(), Arc::new(subjects));
        Ok(Self { client, cluster, url: url.into(), subjects, me, violations })
    }

    /// The release of the server that it is connected to.
    pub fn server_version(&self) -> String {
        self.client.server_info().version
    }

    /// Finds out whether the server lets this login publish on `subject`, by sending an empty message there.
    pub async fn may_publish(&self, subject: String) -> bool {
        let denied = self.denial(&subject);
        self.publish(subject.clone(), Vec::new());
        tokio::time::timeout(Duration::from_secs(1), denied).await.is_err()
    }

    /// Is ready once the server has refused a message on `subject` that was sent after this call.
    fn denial(&self, subject: &str) -> impl Future<Output = ()> + use<> {
        let (mut violations, quoted) =
            (self.violations.subscribe(), format!("publish to \"{}\"", subject.to_lowercase()));
        async move {
            loop {
                match violations.recv().await {
                    Ok(violation) if violation.contains(&quoted) => return,
                    Err(broadcast::error::RecvError::Closed) => std::future::pending().await,
                    Ok(_) | Err(broadcast::error::RecvError::Lagged(_)) => {}
                }
            }
        }
    }

    /// The servers' addresses, without any login that they were given with.
    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn me(&self) -> &Sender {
        &self.me
    }

    pub fn subjects(&self) -> &Subjects {
        &self.subjects
    }

    /// Sends without waiting, and in order. Like any message, it may be lost.
    pub fn send<I: Inbox>(&self, recipient: Option<&PeerName>, message: &I) {
        self.send_as(&self.me, recipient, message);
    }

    /// For a simulation, whose login may speak for anyone.
    pub fn send_as<I: Inbox>(&self, sender: &Sender, recipient: Option<&PeerName>, message: &I) {
        let subject = self.subjects.message(sender, I::OWNER, message.verb(), recipient);
        self.publish(subject, message.encode(Format::MessagePack));
    }

    pub fn reply<T: Serialize>(&self, to: &ReplyTo, result: Result<T, Refusal>) {
        let mut body = to.format.encode(&Reply::from(result));
        if body.len() > self.client.max_payload() {
            let refusal = format!("the reply takes {}, which is more than NATS allows", Memory(body.len() as u64));
            body = to.format.encode(&Reply::<T>::Error(Code::TooLarge.because(refusal)));
        }
        self.publish(to.subject.clone(), body);
    }

    pub fn publish(&self, subject: String, body: Vec<u8>) {
        // The future is ready at once unless the backlog is full. Tokio's fairness budget must not make it seem so.
        match tokio::task::unconstrained(self.client.publish(subject, body.into())).now_or_never() {
            Some(Ok(())) => {}
            Some(Err(error)) => warn!("cannot send a message: {error}"),
            None => debug!("dropped a message, because too many wait to be sent"),
        }
    }

    /// Waits until what was sent has left this process.
    pub async fn flush(&self) {
        _ = tokio::time::timeout(Duration::from_secs(1), self.client.flush()).await;
    }

    /// Asks once. Silence is a refusal with the code `Unavailable`.
    pub async fn request<R: Request>(
        &self,
        recipient: Option<&PeerName>,
        request: R,
        timeout: Duration,
    ) -> Result<R::Reply, Refusal> {
        let message: R::Inbox = request.into();
        let body = message.encode(Format::MessagePack);
        check_size(body.len())?;
        let subject = self.subjects.message(&self.me, R::Inbox::OWNER, message.verb(), recipient);
        let request = async_nats::Request::new().payload(body.into()).timeout(Some(timeout));
        let whom =
            || recipient.map_or(format!("the {}", R::Inbox::OWNER), |name| format!("{} {name}", R::Inbox::OWNER));
        // The client's own timeout starts only once the request is on its way.
        let denied = self.denial(&subject);
        let sent = select! {
            sent = tokio::time::timeout(timeout, self.client.send_request(subject, request)) => sent,
            () = denied => {
                let denial = format!("NATS does not let this login speak to {} as the {} of the cluster {}", whom(), self.me, self.cluster);
                return Err(Code::Denied.because(denial));
            }
        };
        let reply =
            sent.unwrap_or_else(|_| Err(RequestErrorKind::TimedOut.into())).map_err(|error| match error.kind() {
                RequestErrorKind::NoResponders => {
                    Code::Unavailable.because(format!("{} is not running in the cluster {}", whom(), self.cluster))
                }
                RequestErrorKind::TimedOut => Code::Unavailable.because(format!("{} does not answer", whom())),
                _ => Code::Unavailable.because(format!("cannot reach {}: {error}", whom())),
            })?;
        let garbled = |error| Code::Invalid.because(format!("cannot read the reply of {}: {error}", whom()));
        codec::decode::<Reply<R::Reply>>(&reply.payload).map_err(garbled)?.into()
    }

    /// For a request that is safe to repeat. It may have gone to an admin that hangs, so if there is no answer by the time
    /// that most have one, it is sent again. The first answer counts.
    pub async fn ask<R: Request + Clone>(&self, request: R) -> Result<R::Reply, Refusal> {
        let tries = (0..3).map(|earlier| {
            let (delay, request) = (SEND_AGAIN_AFTER * earlier, request.clone());
            Box::pin(async move {
                if earlier > 0 {
                    tokio::time::sleep(delay).await;
                }
                self.request(None, request, ANSWER_WITHIN - delay).await
            })
        });
        select_all(tries).await.0
    }

    /// Asks again for as long as the cluster cannot answer, or until `patience` has run out.
    pub async fn insist<R: Request + Clone>(&self, request: R, patience: Duration) -> Result<R::Reply, Refusal> {
        let began = Instant::now();
        loop {
            match self.ask(request.clone()).await {
                Err(refusal) if refusal.code.is_outage() && began.elapsed() < patience => {}
                answer => return answer,
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    /// Everything for this kind of service, or for `recipient` among them.
    pub async fn listen<I: Inbox>(&self, recipient: Option<&PeerName>) -> impl Stream<Item = Envelope<I>> + use<I> {
        self.open(self.subscribe(self.subjects.pattern(I::OWNER, "*", recipient)).await)
    }

    /// For a simulation: everything for any service of this kind, with the last token of its subject, which names that.
    pub async fn listen_for_all<I: Inbox>(&self) -> impl Stream<Item = (String, I)> + use<I> {
        let (bus, messages) = (self.clone(), self.subscribe(self.subjects.pattern(I::OWNER, "*.*", None)).await);
        messages.filter_map(move |message| {
            let recipient = message.subject.rsplit('.').next().map(String::from);
            ready(recipient.zip(bus.unwrap(&message).map(|envelope| envelope.message)))
        })
    }

    /// As [`Self::listen`], but each message goes to only one of the services that share the work.
    pub async fn share<I: Inbox>(&self) -> impl Stream<Item = Envelope<I>> + use<I> {
        let subscribed = self.client.queue_subscribe(self.subjects.pattern(I::OWNER, "*", None), I::OWNER.to_string());
        self.open(subscribed.await.expect("the connection lives as long as the bus"))
    }

    /// Copies of one kind of message that is meant for another service, which is also the one to refuse it.
    pub async fn overhear<I: Inbox>(&self, verb: &str) -> impl Stream<Item = Envelope<I>> + use<I> {
        let copies = self.subscribe(self.subjects.pattern(I::OWNER, verb, None)).await;
        self.open(copies.map(|message| Message { reply: None, ..message }))
    }

    pub(crate) async fn subscribe(&self, subject: String) -> Subscriber {
        self.client.subscribe(subject).await.expect("the connection lives as long as the bus")
    }

    fn open<I: Inbox, S: Stream<Item = Message>>(&self, messages: S) -> impl Stream<Item = Envelope<I>> + use<I, S> {
        let bus = self.clone();
        messages.filter_map(move |message| ready(bus.unwrap(&message)))
    }

    /// A message that cannot be taken is refused here, so that no core ever sees it.
    fn unwrap<I: Inbox>(&self, message: &Message) -> Option<Envelope<I>> {
        let Some((from, verb)) = self.subjects.parse(&message.subject) else {
            warn!("ignored a message on {:?}, which names no valid sender", message.subject.as_str());
            return None;
        };
        let content_type = message.headers.as_ref().and_then(|headers| headers.get("Content-Type"));
        let format = Format::of(content_type.map(|value| value.as_str()), &message.payload);
        let reply = message.reply.as_ref().map(|subject| ReplyTo { subject: subject.to_string(), format });
        if reply.as_ref().is_some_and(|reply| !self.subjects.may_reply(&from, &reply.subject)) {
            warn!("ignored a request from {from}: its reply subject must begin with {}", self.subjects.inbox(&from));
            return None;
        }
        match I::decode(verb, from.role, format, &message.payload) {
            Ok(message) => Some(Envelope { from, reply, message }),
            Err(refusal) => {
                warn!("refused a message from {from}: {refusal}");
                reply.inspect(|to| self.reply::<()>(to, Err(refusal)));
                None
            }
        }
    }
}

fn log(event: &Event) {
    match event {
        Event::Connected | Event::Draining | Event::Closed | Event::ClientError(_) => debug!("NATS: {event}"),
        Event::Disconnected | Event::LameDuckMode => info!("NATS: {event}"),
        Event::SlowConsumer(_) | Event::ServerError(_) => warn!("NATS: {event}"),
    }
}
