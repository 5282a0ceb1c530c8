//! Serving one request: the waiting and the I/O around a look at the [`Books`].

mod cluster;
mod inputs;
mod jobs;

use std::{cell::RefCell, net::SocketAddr, sync::LazyLock, time::Duration};

use neap_bus::{Bus, Fault, Journal, now, wall};
use neap_messages::{
    Code, EventSeq, Refusal, Revision, Token,
    admin::{self, LONGEST_WAIT},
    command::{Action, Caller, Command, Receipt},
    event::{Event, What},
    inbox::{Envelope, ToAdmin},
    shorten,
    subject::Role,
};
use tokio::{sync::watch, time::timeout};
use tracing::warn;

use crate::{Books, event_log::EventLog, throttle::Throttle, uploads::Uploads};

/// How long to wait for another service. After that the caller is told to ask again.
const PATIENCE: Duration = Duration::from_secs(1);

static KINDS: LazyLock<Vec<String>> = LazyLock::new(What::kinds);

pub struct Desk {
    pub books: RefCell<Books>,
    pub throttle: RefCell<Throttle>,
    pub bus: Bus,
    pub journal: Journal,
    pub events: EventLog,
    pub uploads: Uploads,
    /// The revision that the books have reached.
    pub revision: watch::Sender<Revision>,
    pub stored_event: watch::Receiver<EventSeq>,
    pub dashboard: Option<SocketAddr>,
}

pub fn unavailable(fault: Fault) -> Refusal {
    Code::Unavailable.because(fault.to_string())
}

impl Desk {
    pub async fn serve(&self, Envelope { from, reply, message }: Envelope<ToAdmin>) {
        let named = &Caller { name: from.name.clone().into(), operator: from.role == Role::Operator };
        let caller = if from.role == Role::Monitor { &Caller::monitor() } else { named };
        let sender = from.clone();
        macro_rules! answer {
            ($served:expr) => {{
                match (&reply, $served.await) {
                    (Some(to), result) => self.bus.reply(to, result),
                    (None, Err(refusal)) => warn!("refused a message from {sender}, who wants no reply: {refusal}"),
                    (None, Ok(_)) => {}
                }
            }};
        }
        match message {
            ToAdmin::Ping(_) => answer!(self.ping(named)),
            ToAdmin::Overview(_) => answer!(self.read(|books| Ok(books.overview()))),
            ToAdmin::Submit(submit) => answer!(self.submit(caller, submit)),
            ToAdmin::Upload(upload) => answer!(self.uploads.put(&caller.name, upload)),
            ToAdmin::Cancel(cancel) => answer!(self.cancel(caller, cancel)),
            ToAdmin::Resize(resize) => answer!(self.resize(caller, resize)),
            ToAdmin::ResizeSelf(resize) => answer!(self.resize_self(from.name.into(), resize.0)),
            ToAdmin::Jobs(jobs) => answer!(self.read(|books| Ok(books.jobs(caller, &jobs)))),
            ToAdmin::Status(status) => answer!(self.status(caller, status)),
            ToAdmin::Wait(wait) => answer!(self.wait(caller, wait)),
            ToAdmin::Logs(logs) => answer!(self.logs(caller, logs)),
            ToAdmin::Follow(follow) => answer!(self.follow(caller, follow)),
            ToAdmin::Nodes(nodes) => answer!(self.read(|books| Ok(books.nodes(&nodes)))),
            ToAdmin::ShowNode(show) => answer!(self.node(&show.node)),
            ToAdmin::SetNode(set) => answer!(self.set_node(caller, set)),
            ToAdmin::Drain(admin::Drain { request, node, grace, why }) => {
                answer!(self.on_node(caller, request, &node, Action::Drain { node: node.clone(), grace, why }));
            }
            ToAdmin::Resume(admin::Resume { request, node, why }) => {
                answer!(self.on_node(caller, request, &node, Action::Resume { node: node.clone(), why }));
            }
            ToAdmin::Ship(ship) => answer!(self.uploads.put_piece(&caller.name, ship)),
            ToAdmin::Retry(retry) => answer!(self.retry(caller, retry)),
            ToAdmin::Attach(attach) => answer!(self.attach(caller, attach)),
            ToAdmin::Order(orders) => answer!(self.act(caller, None, Action::Order(orders))),
            ToAdmin::Queues(queues) => answer!(self.read(|books| Ok(books.queues(queues.from.as_ref())))),
            ToAdmin::SetQueue(set) => answer!(self.set_queue(caller, set)),
            ToAdmin::RemoveQueue(admin::RemoveQueue { request, queue }) => {
                answer!(self.act(caller, request, Action::SetQueue { queue, change: None }));
            }
            ToAdmin::Profiles(_) => {
                answer!(self.read(|books| Ok(admin::ProfileList { profiles: books.ledger().profiles().clone() })));
            }
            ToAdmin::SetProfile(admin::SetProfile { request, profile, size }) => {
                answer!(self.act(caller, request, Action::SetProfile { profile, size: Some(size) }));
            }
            ToAdmin::RemoveProfile(admin::RemoveProfile { request, profile }) => {
                answer!(self.act(caller, request, Action::SetProfile { profile, size: None }));
            }
            ToAdmin::Asks(asks) => answer!(self.asks(asks)),
            ToAdmin::Shipped(fetch) => answer!(self.shipped(from.name.into(), fetch)),
            ToAdmin::Events(events) => answer!(self.events(caller, events)),
            ToAdmin::Lines(fetch) => answer!(self.lines(from.name.into(), fetch)),
        }
    }

    /// Looks at the books once they have all that was stored before this call, so callers read their own writes.
    pub async fn read<T>(&self, look: impl FnOnce(&Books) -> Result<T, Refusal>) -> Result<T, Refusal> {
        let stored = self.journal.revision().await.map_err(unavailable)?;
        let mut revision = self.revision.subscribe();
        if timeout(PATIENCE, revision.wait_for(|reached| *reached >= stored)).await.is_err() {
            return Err(Code::Unavailable.because("the admin service is still reading the journal"));
        }
        look(&self.books.borrow())
    }

    async fn command(&self, caller: &Caller, request: Option<Token>, action: Action) -> Result<Receipt, Refusal> {
        // A master that was turned away would be taken for gone.
        if !matches!(action, Action::Ping | Action::Attach(_) | Action::Order(_)) {
            self.throttle.borrow_mut().admit(&caller.name, now().mono)?;
        }
        let command = Command { request: request.unwrap_or_else(Token::random), caller: caller.clone(), action };
        self.bus.request(None, command, PATIENCE).await
    }

    async fn act(&self, caller: &Caller, request: Option<Token>, action: Action) -> Result<(), Refusal> {
        self.command(caller, request, action).await.map(drop)
    }

    async fn ping(&self, caller: &Caller) -> Result<admin::Pong, Refusal> {
        self.command(caller, None, Action::Ping).await?;
        let replicas = self.journal.replicas().await.map_err(unavailable)?;
        let dashboard = self.dashboard.map(|address| format!("http://{address}/"));
        Ok(admin::Pong { version: env!("CARGO_PKG_VERSION").into(), time: wall(), replicas, dashboard })
    }

    async fn events(&self, caller: &Caller, query: admin::Events) -> Result<admin::EventPage, Refusal> {
        if let Some(kind) = query.kinds.iter().find(|kind| !KINDS.contains(kind)) {
            let (kind, known) = (shorten(kind, 80), KINDS.join(", "));
            return Err(Code::Invalid.because(format!("{kind:?} is no kind of event: choose from {known}")));
        }
        let look = |books: &Books| {
            let job = query.job.as_ref().map(|job| books.find(caller, job).map(|job| job.id)).transpose()?;
            query.node.as_ref().map(|node| books.ledger().node(node)).transpose()?;
            Ok((job, books.ledger().last_event()))
        };
        let (job, happened) = self.read(look).await?;
        let mut stored = self.stored_event.clone();
        if timeout(PATIENCE, stored.wait_for(|stored| *stored >= happened)).await.is_err() {
            return Err(Code::Unavailable.because("the latest events are still being stored"));
        }
        let from = query.from.max(EventSeq(1));
        _ = timeout(query.wait.min(LONGEST_WAIT).duration(), stored.wait_for(|stored| *stored >= from)).await;
        let latest = *stored.borrow();

        let reached = |event: &Event| event.seq >= from && query.since.is_none_or(|since| event.time >= since);
        let wanted = |event: &Event| {
            let topic = event.what.topic();
            (query.kinds.is_empty() || query.kinds.iter().any(|kind| kind == topic.kind))
                && (job.is_none() || topic.job == job)
                && (query.node.is_none() || topic.node == query.node.as_ref())
        };
        let scan = self.events.scan(reached, wanted).await.map_err(unavailable)?;
        let missed = scan.oldest_kept.unwrap_or(latest.next()).0.saturating_sub(from.0);
        let next = scan.through.unwrap_or(latest).next().max(from);
        Ok(admin::EventPage { events: scan.events, next, latest, missed })
    }
}
