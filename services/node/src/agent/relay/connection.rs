//! One task's connection: its login, its subscriptions, and passing its requests on to admin.

use std::{cell::RefCell, collections::BTreeMap, rc::Rc, time::Duration};

use neap_bus::ANSWER_WITHIN;
use neap_messages::{
    Code, ContainerId, EventSeq, Millis, Refusal, Reply, UserName,
    admin::{EventPage, Events, LONGEST_WAIT},
    codec::{self, Format},
    subject::Role,
    task_login::{AsTask, TaskLogin},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, BufReader},
    net::{
        TcpStream,
        tcp::{OwnedReadHalf, OwnedWriteHalf},
    },
    select,
    sync::{Mutex, oneshot},
    time::{sleep, timeout},
};

use super::{
    OwnerOf, Relay,
    wire::{self, Connect, Operation},
};

const LOG_IN_WITHIN: Duration = Duration::from_secs(5);
/// A client that takes longer to send a message, or to read one, is dropped, as by a NATS server.
const TRANSFER_WITHIN: Duration = Duration::from_secs(60);
const SUBSCRIPTIONS: usize = 256;
/// How often a connection looks whether its task has ended, or has subscribed to events.
const LOOK_EVERY: Duration = Duration::from_secs(1);

type Reader = BufReader<OwnedReadHalf>;

struct Connection {
    relay: Rc<Relay>,
    container: ContainerId,
    owner: UserName,
    /// `None` once a write has failed.
    writer: Mutex<Option<OwnedWriteHalf>>,
    subscriptions: RefCell<BTreeMap<String, Subscription>>,
    /// The next event to publish. `None` until the task subscribes to any.
    next_event: RefCell<Option<EventSeq>>,
}

struct Subscription {
    pattern: String,
    delivered: u64,
    ends_after: Option<u64>,
}

/// Until the client has logged in, the connection is closed if the other end of `stranger` is dropped.
pub(super) async fn serve(relay: Rc<Relay>, socket: TcpStream, mut stranger: oneshot::Receiver<()>) -> Option<()> {
    socket.set_nodelay(true).ok()?;
    let (reader, mut writer) = socket.into_split();
    let mut reader = BufReader::new(reader);
    writer.write_all(&wire::greeting()).await.ok()?;
    let first = select! {
        biased;
        first = timeout(LOG_IN_WITHIN, wire::read_operation(&mut reader)) => first.ok()??,
        _ = &mut stranger => return None,
    };
    let Operation::Connect(connect) = first else { return None };
    let (container, owner) = match log_in(&relay, &connect).await {
        Ok(task) => task,
        Err(refusal) if refusal.code == Code::Denied => {
            return writer.write_all(&wire::error("Authorization Violation")).await.ok();
        }
        // A client gives up at that error, but connects again if the connection is merely closed.
        Err(_) => return None,
    };
    let _place = relay.connections.borrow_mut().take(owner.clone())?;
    drop(stranger);
    let writer = Mutex::new(Some(writer));
    let connection = Rc::new(Connection {
        relay,
        container,
        owner,
        writer,
        subscriptions: RefCell::default(),
        next_event: RefCell::default(),
    });
    select! {
        ended = connection.obey(&mut reader, connect.verbose) => ended,
        ended = connection.publish_events() => ended,
    }
}

async fn log_in(relay: &Relay, connect: &Connect) -> Result<(ContainerId, UserName), Refusal> {
    let denied = || Code::Denied.because("that is not the login of a task");
    let container = connect.user.as_deref().and_then(TaskLogin::container_of).ok_or_else(denied)?;
    let answer = relay.agent.send(OwnerOf(container)).await;
    let owner = answer.map_err(|error| Code::Unavailable.because(error.to_string()))??;
    if !relay.logins.is_password(container, &owner, connect.pass.as_deref().unwrap_or_default()) {
        return Err(denied());
    }
    Ok((container, owner))
}

impl Connection {
    /// Returns when the client has gone, or has broken the protocol.
    async fn obey(self: &Rc<Self>, reader: &mut Reader, is_verbose: bool) -> Option<()> {
        let mut wants_ok = is_verbose;
        loop {
            if wants_ok {
                self.write(b"+OK\r\n").await?;
            }
            let operation = wire::read_operation(reader).await?;
            wants_ok = is_verbose && !matches!(operation, Operation::Ping | Operation::Pong);
            match operation {
                Operation::Ping => self.write(b"PONG\r\n").await?,
                Operation::Connect(_) | Operation::Pong => {}
                Operation::Subscribe { pattern, id } => self.subscribe(pattern, id).await?,
                Operation::Unsubscribe { id, after } => {
                    let mut subscriptions = self.subscriptions.borrow_mut();
                    if let Some(subscription) = subscriptions.get_mut(&id) {
                        subscription.ends_after = Some(after.unwrap_or(0));
                    }
                    subscriptions.retain(|_, subscription| !subscription.has_ended());
                }
                Operation::Publish { subject, reply, header_bytes, total_bytes } => {
                    let permit = self.relay.requests_of(&self.owner).acquire_owned().await.ok()?;
                    let mut message = vec![0; total_bytes + b"\r\n".len()];
                    timeout(TRANSFER_WITHIN, reader.read_exact(&mut message)).await.ok()?.ok()?;
                    let body = message[header_bytes..total_bytes].to_vec();
                    let format = Format::of(wire::content_type(&message[..header_bytes]), &body);
                    let connection = self.clone();
                    actix::spawn(async move {
                        connection.pass_on(&subject, reply, format, body).await;
                        drop(permit);
                    });
                }
            }
        }
    }

    async fn subscribe(&self, pattern: String, id: String) -> Option<()> {
        if self.subscriptions.borrow().len() >= SUBSCRIPTIONS {
            return self.write(&wire::error("Maximum Subscriptions Exceeded")).await;
        }
        // The client's next line may cause an event, so the place in the events is fixed before that is read.
        let all_events = self.relay.bus.subjects().below("events");
        if pattern.starts_with(all_events.trim_end_matches('>')) && self.next_event.borrow().is_none() {
            let page = self.events_from(EventSeq(u64::MAX), Millis(0)).await.ok()?;
            self.next_event.replace(Some(page.latest.next()));
        }
        self.subscriptions.borrow_mut().insert(id, Subscription { pattern, delivered: 0, ends_after: None });
        Some(())
    }

    async fn pass_on(&self, subject: &str, reply: Option<String>, format: Format, body: Vec<u8>) -> Option<()> {
        let subjects = self.relay.bus.subjects();
        let to_admin = subjects
            .parse(subject)
            .filter(|(sender, verb)| subjects.message(sender, Role::Admin, verb, None) == subject);
        let Some((_, verb)) = to_admin else {
            return self.write(&wire::error(&format!("Permissions Violation for Publish to \"{subject}\""))).await;
        };
        let answer =
            self.ask(verb, format, body).await.unwrap_or_else(|refusal| format.encode(&Reply::<()>::Error(refusal)));
        self.deliver(&reply?, &answer).await
    }

    async fn ask(&self, verb: &str, format: Format, body: Vec<u8>) -> Result<Vec<u8>, Refusal> {
        let request = AsTask::new(self.container, verb.into(), format == Format::Json, body);
        match self.relay.bus.request(None, request, ANSWER_WITHIN).await {
            Ok(relayed) => Ok(relayed.body),
            Err(refusal) if refusal.code == Code::NotFound => {
                Err(Code::Unavailable.because("an admin runs neap 0.1.0, which cannot serve a task: upgrade it"))
            }
            Err(refusal) => Err(refusal),
        }
    }

    /// A node may not subscribe to the live events, so they are asked for. Returns when the task has ended.
    async fn publish_events(&self) -> Option<()> {
        loop {
            self.relay.agent.send(OwnerOf(self.container)).await.ok()?.ok()?;
            let next = *self.next_event.borrow();
            let page = match next {
                Some(next) => self.events_from(next, LONGEST_WAIT).await.ok(),
                None => None,
            };
            let Some(page) = page else {
                sleep(LOOK_EVERY).await;
                continue;
            };
            self.next_event.replace(Some(page.next));
            for event in &page.events {
                let topic = event.what.topic();
                let line = [Format::Json.encode(event), b"\n".into()].concat();
                self.deliver(&self.relay.bus.subjects().event(topic.kind, topic.job, topic.node), &line).await?;
            }
        }
    }

    async fn events_from(&self, from: EventSeq, wait: Millis) -> Result<EventPage, Refusal> {
        let reply =
            self.ask("events", Format::MessagePack, codec::encode(&Events { from, wait, ..Events::default() })).await?;
        codec::decode::<Reply<EventPage>>(&reply).map_err(|error| Code::Invalid.because(error.to_string()))?.into()
    }

    async fn deliver(&self, subject: &str, body: &[u8]) -> Option<()> {
        let mut ids = Vec::new();
        self.subscriptions.borrow_mut().retain(|id, subscription| {
            if wire::matches(&subscription.pattern, subject) {
                subscription.delivered += 1;
                ids.push(id.clone());
            }
            !subscription.has_ended()
        });
        for id in ids {
            self.write(&wire::message(subject, &id, body)).await?;
        }
        Some(())
    }

    async fn write(&self, bytes: &[u8]) -> Option<()> {
        let mut slot = self.writer.lock().await;
        // After a write that was given up, the stream is in the middle of a message. Dropping the writer closes it.
        let mut writer = slot.take()?;
        timeout(TRANSFER_WITHIN, writer.write_all(bytes)).await.ok()?.ok()?;
        *slot = Some(writer);
        Some(())
    }
}

impl Subscription {
    fn has_ended(&self) -> bool {
        self.ends_after.is_some_and(|last| self.delivered >= last)
    }
}
