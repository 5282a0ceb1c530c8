//! A connection that speaks as one sender: typed send, request, reply and listen.

use std::{
    future::ready,
    sync::Arc,
    time::{Duration, Instant},
};

use async_nats::{
    AuthError, Client, ConnectOptions, Event, Message, RequestErrorKind, ServerAddr, ServerError, Subscriber,
    connection::State,
};
use futures_util::{FutureExt, Stream, StreamExt, future::select_all};
use neap_messages::{
    ClusterName, Code, Memory, PeerName, Refusal, Reply, Timestamp,
    codec::{self, Format},
    inbox::{Envelope, Inbox, ReplyTo, Request, check_size},
    subject::{Sender, Subjects},
};
use serde::Serialize;
use tokio::{select, sync::broadcast};
use tracing::{debug, info, warn};

use crate::{Access, tls::Trust};

/// How many messages may wait to be sent, and to be read from each subscription. More are dropped, as NATS itself may do.
const BACKLOG: usize = 16_384;
/// How long a client waits for an answer. It is longer than admin ever holds a request.
pub const ANSWER_WITHIN: Duration = Duration::from_secs(4);
/// [`Bus::ask`] sends this many copies of a request at most, [`SEND_AGAIN_AFTER`] apart.
const COPIES: u32 = 3;
const SEND_AGAIN_AFTER: Duration = Duration::from_millis(1250);
/// The pause of [`Bus::insist`] between tries.
const OUTAGE_PAUSE: Duration = Duration::from_millis(100);

/// How long each server gets to take a connection. It is short, so that a server that is down does not hold up the next.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// The same for the second try of [`Bus::connect_patiently`]. A connection that needed it also reconnects with it.
pub const SLOW_CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How often a login is tried before its denial is reported.
const LOGIN_TRIES: u32 = 3;
/// The client leaves a silent server after three pings, which must be well within the node timeout.
const PING_INTERVAL: Duration = Duration::from_secs(1);
/// Each failed try to reconnect makes the next pause longer by one step, up to the longest.
const RECONNECT_STEP: Duration = Duration::from_millis(25);
const LONGEST_RECONNECT_DELAY: Duration = Duration::from_millis(500);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);
/// A message that the server has not denied within this time is taken to be allowed.
const DENIAL_WITHIN: Duration = Duration::from_secs(1);
const VIOLATIONS_BUFFERED: usize = 16;

#[derive(Clone)]
pub struct Bus {
    pub(crate) client: Client,
    pub(crate) cluster: ClusterName,
    url: Arc<str>,
    subjects: Arc<Subjects>,
    me: Sender,
    /// The server's "permissions violation" errors, in lower case. NATS reports a denied message only to the event
    /// callback, and the request itself would just time out.
    violations: broadcast::Sender<String>,
    /// The address and login, with which single servers are visited.
    pub(crate) access: Arc<Access>,
    /// It is `None` unless the credentials or the addresses ask for TLS.
    pub(crate) trust: Option<Arc<Trust>>,
}

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("no NATS server is named: give --url, set NEAP_URL, or put `url` in the credentials file")]
    NoUrl,
    #[error("the NATS address is not valid: {0}")]
    BadUrl(std::io::Error),
    #[error("the `ca` of the credentials is not a certificate: {0}")]
    BadAuthority(String),
    #[error(
        "access to NATS at {servers} was denied: it does not know the user and password of these credentials, or their \
         JWT has expired or been revoked"
    )]
    Denied { servers: String },
    #[error("cannot connect to NATS at {servers}: {cause}")]
    Failed { servers: String, cause: async_nats::ConnectError },
}

impl ConnectError {
    pub(crate) fn new(servers: String, cause: async_nats::ConnectError) -> Self {
        match cause.kind() {
            async_nats::ConnectErrorKind::AuthorizationViolation => Self::Denied { servers },
            _ => Self::Failed { servers, cause },
        }
    }

    /// Whether a later try to connect could succeed.
    pub fn is_transient(&self) -> bool {
        use async_nats::ConnectErrorKind::{Dns, Io, TimedOut};
        matches!(self, Self::Failed { cause, .. } if matches!(cause.kind(), Dns | Io | TimedOut))
    }
}

impl Bus {
    /// Tries to connect once. If the connection breaks later, the client reconnects for as long as it takes.
    pub async fn connect(access: &Access, me: Sender) -> Result<Self, ConnectError> {
        Self::connect_within(CONNECT_TIMEOUT, access, me).await
    }

    async fn connect_within(timeout: Duration, access: &Access, me: Sender) -> Result<Self, ConnectError> {
        despite_reloads(|| Self::connect_with(ConnectOptions::new().connection_timeout(timeout), access, me.clone()))
            .await
    }

    /// Like [`Self::connect`], but a try that fails is followed by a longer one. On a busy machine, every handshake can
    /// take longer than the first try lasts.
    pub async fn connect_patiently(access: &Access, me: Sender) -> Result<Self, ConnectError> {
        match Self::connect(access, me.clone()).await {
            // The error is only the last server's. Another may have been slow, though that one refused.
            Err(error) if error.is_transient() => Self::connect_within(SLOW_CONNECT_TIMEOUT, access, me).await,
            connected => connected,
        }
    }

    /// Returns at once, and connects when the server is there. Until then, messages wait or are dropped.
    pub async fn connect_later(access: &Access, me: Sender) -> Result<Self, ConnectError> {
        let options = ConnectOptions::new().connection_timeout(CONNECT_TIMEOUT).retry_on_initial_connect();
        Self::connect_with(options, access, me).await
    }

    async fn connect_with(options: ConnectOptions, access: &Access, me: Sender) -> Result<Self, ConnectError> {
        let servers = servers(access)?;
        let subjects = Subjects::new(&access.cluster);
        let violations = broadcast::Sender::new(VIOLATIONS_BUFFERED);
        let report_violation = violations.clone();
        let options = options
            .name(format!("neap {me}"))
            .custom_inbox_prefix(subjects.inbox(&me))
            .client_capacity(BACKLOG)
            .subscription_capacity(BACKLOG)
            .ping_interval(PING_INTERVAL)
            .reconnect_delay_callback(reconnect_delay)
            .event_callback(move |event| {
                log(&event);
                if let Event::ServerError(ServerError::Other(error)) = event {
                    // Sending fails when no request is waiting, and then nobody needs to know.
                    _ = report_violation.send(error.to_lowercase());
                }
                ready(())
            });
        let trust = Trust::of(access, &servers).map_err(ConnectError::BadAuthority)?;
        let options = secured(options, access, trust.as_ref())?;
        let url = servers.iter().map(without_login).collect::<Vec<_>>().join(",");
        let client = options.connect(&servers).await.map_err(|cause| ConnectError::new(url.clone(), cause))?;
        Ok(Self {
            client,
            cluster: access.cluster.clone(),
            url: url.into(),
            subjects: Arc::new(subjects),
            me,
            violations,
            access: Arc::new(access.clone()),
            trust,
        })
    }

    /// The version of the NATS server at the other end of the connection.
    pub fn server_version(&self) -> String {
        self.client.server_info().version
    }

    /// When the login's JWT expires, if it has one that does.
    pub fn login_expires(&self) -> Option<Timestamp> {
        self.access.expires()
    }

    /// The size of the largest message that the server takes, headers included.
    pub fn max_payload(&self) -> usize {
        // The limit of an account or a user reaches the client only after the login, in a second `INFO`.
        self.client.max_payload().min(self.client.server_info().max_payload)
    }

    /// Finds out whether the server lets this login publish on `subject`, by sending an empty message there.
    pub async fn may_publish(&self, subject: String) -> bool {
        let denied = self.denial(&subject);
        self.publish(subject.clone(), Vec::new());
        tokio::time::timeout(DENIAL_WITHIN, denied).await.is_err()
    }

    /// Returns a future that completes once the server has refused a message on `subject` that was sent after this call.
    fn denial(&self, subject: &str) -> impl Future<Output = ()> + use<> {
        let mut violations = self.violations.subscribe();
        let quoted = format!("publish to \"{}\"", subject.to_lowercase());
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

    /// The host and the port of each server that was named.
    pub fn servers(&self) -> Vec<(String, u16)> {
        let servers = self.url.split(',').filter_map(|url| url.parse::<ServerAddr>().ok());
        servers.map(|server| (server.host().to_owned(), server.port())).collect()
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

    /// Sends under another sender's name. Simulated nodes use this, with a login that may speak for anyone.
    pub fn send_as<I: Inbox>(&self, sender: &Sender, recipient: Option<&PeerName>, message: &I) {
        let subject = self.subjects.message(sender, I::OWNER, message.verb(), recipient);
        self.publish(subject, message.encode(Format::MessagePack));
    }

    /// Answers a request in the format that it came in. A reply that is too large for NATS becomes a refusal.
    pub fn reply<T: Serialize>(&self, to: &ReplyTo, result: Result<T, Refusal>) {
        let mut body = to.format.encode(&Reply::from(result));
        if body.len() > self.client.max_payload() {
            let refusal = format!("the reply takes {}, which is more than NATS allows", Memory(body.len() as u64));
            body = to.format.encode(&Reply::<T>::Error(Code::TooLarge.because(refusal)));
        }
        self.publish(to.subject.clone(), body);
    }

    /// Sends raw bytes without waiting. The message is dropped if [`BACKLOG`] others wait to be sent.
    pub fn publish(&self, subject: String, body: Vec<u8>) {
        // The future is ready at once unless the backlog is full. Without `unconstrained`, tokio's cooperative budget could
        // also make it pending, and the message would be dropped for no reason.
        match tokio::task::unconstrained(self.client.publish(subject, body.into())).now_or_never() {
            Some(Ok(())) => {}
            Some(Err(error)) => warn!("cannot send a message: {error}"),
            None => debug!("dropped a message, because too many wait to be sent"),
        }
    }

    /// Waits until what was sent has left this process.
    pub async fn flush(&self) {
        _ = tokio::time::timeout(FLUSH_TIMEOUT, self.client.flush()).await;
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
        let whom = || match recipient {
            Some(name) => format!("{} {name}", R::Inbox::OWNER),
            None => format!("the {}", R::Inbox::OWNER),
        };
        let denied = self.denial(&subject);
        // The NATS client's own timeout starts only once the request is on its way, so a second one covers the wait to send.
        let answered = tokio::time::timeout(timeout, self.client.send_request(subject, request));
        let answer = select! {
            answer = answered => answer.unwrap_or_else(|_| Err(RequestErrorKind::TimedOut.into())),
            () = denied => {
                let denial = format!("NATS does not let this login speak to {} as the {} of the cluster {}", whom(), self.me, self.cluster);
                return Err(Code::Denied.because(denial));
            }
        };
        let reply = answer.map_err(|error| {
            Code::Unavailable.because(match error.kind() {
                RequestErrorKind::NoResponders => format!("{} is not running in the cluster {}", whom(), self.cluster),
                RequestErrorKind::TimedOut if self.client.connection_state() != State::Connected => {
                    format!("{} does not answer, since there is no connection to NATS at {}", whom(), self.url)
                }
                RequestErrorKind::TimedOut => format!("{} does not answer", whom()),
                _ => format!("cannot reach {}: {error}", whom()),
            })
        })?;
        let garbled = |error| Code::Invalid.because(format!("cannot read the reply of {}: {error}", whom()));
        codec::decode::<Reply<R::Reply>>(&reply.payload).map_err(garbled)?.into()
    }

    /// Sends a request that is safe to repeat, and hedges it. The first copy may have gone to an admin that hangs, so
    /// another copy follows if the answer is slow. The first answer counts.
    pub async fn ask<R: Request + Clone>(&self, request: R) -> Result<R::Reply, Refusal> {
        let copies = (0..COPIES).map(|copies_before| {
            let delay = SEND_AGAIN_AFTER * copies_before;
            let request = request.clone();
            Box::pin(async move {
                if copies_before > 0 {
                    tokio::time::sleep(delay).await;
                }
                self.request(None, request, ANSWER_WITHIN - delay).await
            })
        });
        let (first_answer, ..) = select_all(copies).await;
        first_answer
    }

    /// Repeats [`Self::ask`] for as long as the cluster cannot answer, or until `patience` has run out.
    pub async fn insist<R: Request + Clone>(&self, request: R, patience: Duration) -> Result<R::Reply, Refusal> {
        let began = Instant::now();
        loop {
            match self.ask(request.clone()).await {
                Err(refusal) if refusal.code.is_outage() && began.elapsed() < patience => {}
                answer => return answer,
            }
            tokio::time::sleep(OUTAGE_PAUSE).await;
        }
    }

    /// Subscribes to every message for this kind of service, or for the one service that is named `recipient`.
    pub async fn listen<I: Inbox>(&self, recipient: Option<&PeerName>) -> impl Stream<Item = Envelope<I>> + use<I> {
        self.decode_all(self.subscribe(self.subjects.pattern(I::OWNER, "*", recipient)).await)
    }

    /// Subscribes to the messages for all services of this kind, as a fleet of simulated nodes needs to. Each message comes
    /// with its recipient's name, which is the last token of its subject.
    pub async fn listen_for_all<I: Inbox>(&self) -> impl Stream<Item = (String, I)> + use<I> {
        let bus = self.clone();
        let messages = self.subscribe(self.subjects.pattern(I::OWNER, "*.*", None)).await;
        messages.filter_map(move |message| {
            let recipient = message.subject.rsplit('.').next().map(String::from);
            let decoded = bus.decode(&message).map(|envelope| envelope.message);
            ready(recipient.zip(decoded))
        })
    }

    /// Subscribes like [`Self::listen`], but in a NATS queue group: each message goes to only one instance of the service.
    pub async fn share<I: Inbox>(&self) -> impl Stream<Item = Envelope<I>> + use<I> {
        let subscribed = self.client.queue_subscribe(self.subjects.pattern(I::OWNER, "*", None), I::OWNER.to_string());
        self.decode_all(subscribed.await.expect("the connection lives as long as the bus"))
    }

    /// Subscribes to copies of one kind of message that is meant for another service. The copies have no reply subject,
    /// so only that other service answers or refuses them.
    pub async fn overhear<I: Inbox>(&self, verb: &str) -> impl Stream<Item = Envelope<I>> + use<I> {
        let copies = self.subscribe(self.subjects.pattern(I::OWNER, verb, None)).await;
        self.decode_all(copies.map(|message| Message { reply: None, ..message }))
    }

    pub(crate) async fn subscribe(&self, subject: String) -> Subscriber {
        self.client.subscribe(subject).await.expect("the connection lives as long as the bus")
    }

    fn decode_all<I: Inbox, S: Stream<Item = Message>>(
        &self,
        messages: S,
    ) -> impl Stream<Item = Envelope<I>> + use<I, S> {
        let bus = self.clone();
        messages.filter_map(move |message| ready(bus.decode(&message)))
    }

    /// Checks a message's sender and reply subject, and decodes its body. A message that fails is refused here, so that no
    /// core ever sees it.
    fn decode<I: Inbox>(&self, message: &Message) -> Option<Envelope<I>> {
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
                if let Some(to) = &reply {
                    self.reply::<()>(to, Err(refusal));
                }
                None
            }
        }
    }
}

/// A server that reloads its configuration checks every connection's login again, and so denies those that are still in
/// their handshake. A denial is therefore believed only when it is repeated.
pub(crate) async fn despite_reloads<T, F>(connect: impl Fn() -> F) -> Result<T, ConnectError>
where
    F: Future<Output = Result<T, ConnectError>>,
{
    for _ in 1..LOGIN_TRIES {
        match connect().await {
            Err(ConnectError::Denied { .. }) => debug!("NATS has denied the login; trying again"),
            outcome => return outcome,
        }
    }
    connect().await
}

pub(crate) fn servers(access: &Access) -> Result<Vec<ServerAddr>, ConnectError> {
    let urls = access.url.as_deref().ok_or(ConnectError::NoUrl)?;
    urls.split(',').map(|url| url.trim().parse().map_err(ConnectError::BadUrl)).collect()
}

/// Adds TLS and the login.
pub(crate) fn secured(
    mut options: ConnectOptions,
    access: &Access,
    trust: Option<&Arc<Trust>>,
) -> Result<ConnectOptions, ConnectError> {
    if let Some(trust) = trust {
        let config = trust.client_config().map_err(ConnectError::BadAuthority)?;
        options = options.require_tls(true).tls_client_config(config);
    }
    if let Some((jwt, key)) = access.jwt_and_key() {
        options = options.jwt(jwt.into(), move |challenge| ready(key.sign(&challenge).map_err(AuthError::new)));
    } else if let (Some(user), Some(password)) = (&access.user, &access.password) {
        options = options.user_and_password(user.clone(), password.clone());
    }
    Ok(options)
}

/// The pause before the client's `attempt`th try to reconnect. The first try is made at once.
fn reconnect_delay(attempt: usize) -> Duration {
    let failures = u32::try_from(attempt.saturating_sub(1)).unwrap_or(u32::MAX);
    RECONNECT_STEP.saturating_mul(failures).min(LONGEST_RECONNECT_DELAY)
}

/// A server's address with any user and password taken out, so that it can be shown.
fn without_login(server: &ServerAddr) -> String {
    let mut url = server.clone().into_inner();
    // Both calls fail only for a URL that cannot hold a login.
    _ = url.set_username("");
    _ = url.set_password(None);
    url.to_string()
}

fn log(event: &Event) {
    match event {
        Event::Connected | Event::Draining | Event::Closed | Event::ClientError(_) => debug!("NATS: {event}"),
        Event::Disconnected | Event::LameDuckMode => info!("NATS: {event}"),
        Event::SlowConsumer(_) | Event::ServerError(_) => warn!("NATS: {event}"),
    }
}
