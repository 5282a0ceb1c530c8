//! The request handlers. They do the waiting and the I/O, and take every answer from the [`Views`] or the scheduler.

mod cluster;
mod controls;
mod events;
mod inputs;
mod jobs;
mod kinds;
mod metering;
mod protection;
mod streams;
mod tasks;
mod upgrade;

use std::{cell::RefCell, net::SocketAddr, time::Duration};

use neap_bus::{Bus, Fault, Journal, now, wall};
use neap_ledger::Ledger;
use neap_messages::{
    Code, Refusal, Reply, Revision, Token, admin,
    codec::Format,
    command::{Action, Caller, Command, Receipt},
    inbox::{AdminInbox, Envelope, Inbox, ReplyTo, Request, ToAdmin},
    master::Orders,
    subject::{Role, Sender},
    task_login::Relayed,
    upgrade::{ExtendedAction, ExtendedCommand},
};
use serde::Serialize;
use tokio::{sync::watch, time::timeout};
use tracing::warn;

use crate::{
    Fit, Views,
    event_log::{EventLog, Tail},
    throttle::Throttle,
    unread::Unread,
    uploads::Uploads,
};

/// How long to wait for another service. After that the caller is told to ask again.
const SERVICE_TIMEOUT: Duration = Duration::from_secs(1);
/// How long to wait for the scheduler's answer to a command. A client waits a little longer, and sends further copies meanwhile.
const SCHEDULER_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Handlers {
    pub views: RefCell<Views>,
    pub throttle: RefCell<Throttle>,
    pub bus: Bus,
    pub journal: Journal,
    pub events: EventLog,
    pub uploads: Uploads,
    /// The revision that the views have reached.
    pub revision: watch::Sender<Revision>,
    /// How far the event log is known to reach.
    pub stored_events: watch::Receiver<Tail>,
    /// The address that the dashboard listens on.
    pub dashboard: Option<SocketAddr>,
}

pub fn unavailable(fault: Fault) -> Refusal {
    Code::Unavailable.because(fault.to_string())
}

/// Who has sent a request, and where its answer goes.
struct Asker {
    from: Sender,
    reply: Option<ReplyTo>,
    /// Set if a node has passed the request on for a task: the format in which the task wants the answer.
    task_format: Option<Format>,
}

impl Handlers {
    pub async fn serve(&self, Envelope { from, reply, message }: Envelope<Unread>) {
        let asker = Asker { from, reply, task_format: None };
        // Nodes and planners are part of the cluster, and are not throttled.
        if !matches!(asker.from.role, Role::Node | Role::Planner) {
            return self.serve_user(&asker, message).await;
        }
        match message.read() {
            Ok(AdminInbox::AsTask(request)) => self.serve_task(asker.from, asker.reply, request).await,
            Ok(message) => self.dispatch(&asker, message).await,
            Err(refusal) => self.answer::<()>(&asker, Err(refusal)),
        }
    }

    async fn serve_user(&self, asker: &Asker, message: Unread) {
        let kind = metering::kind_of(message.verb());
        let serve = async {
            match message.read() {
                Ok(message) => self.dispatch(asker, message).await,
                Err(refusal) => self.answer::<()>(asker, Err(refusal)),
            }
        };
        if let Err(refusal) = self.metered(&asker.from.name.clone().into(), kind, serve).await {
            self.answer::<()>(asker, Err(refusal));
        }
    }

    fn answer<T: Serialize>(&self, asker: &Asker, result: Result<T, Refusal>) {
        match (&asker.reply, asker.task_format, result) {
            (Some(to), None, result) => self.bus.reply(to, result),
            (Some(to), Some(format), result) => {
                self.bus.reply(to, Ok(Relayed::new(format.encode(&Reply::from(result)))))
            }
            (None, _, Err(refusal)) => warn!("refused a message from {}, who wants no reply: {refusal}", asker.from),
            (None, _, Ok(_)) => {}
        }
    }

    async fn dispatch(&self, asker: &Asker, message: AdminInbox) {
        let from = asker.from.clone();
        let named = &Caller { name: from.name.clone().into(), operator: from.role == Role::Operator };
        // A monitor owns no job, even if it has the name of a user.
        let caller = if from.role == Role::Monitor { &Caller::monitor() } else { named };
        let format = asker.task_format.or(asker.reply.as_ref().map(|to| to.format)).unwrap_or(Format::MessagePack);
        macro_rules! answer {
            ($served:expr) => {
                self.answer(asker, $served.await)
            };
        }
        let message = match message {
            AdminInbox::Base(message) => message,
            AdminInbox::Submit(submit) => return answer!(self.submit_with_options(caller, submit)),
            AdminInbox::UpgradeStatus(status) => return answer!(self.upgrade_status(status.from)),
            AdminInbox::FinishUpgrade(finish) => return answer!(self.finish_upgrade(caller, finish)),
            AdminInbox::ForceCancel(cancel) => return answer!(self.force_cancel(caller, cancel.0)),
            AdminInbox::ProtectNode(protect) => return answer!(self.protect_node(caller, protect)),
            AdminInbox::ForgetNode(forget) => return answer!(self.forget_node(caller, forget)),
            AdminInbox::Kinds(kinds) => {
                return answer!(self.read(|views| Ok(views.kinds(caller, kinds.from.as_ref()))));
            }
            AdminInbox::FindJobs(find) => {
                return answer!(self.read(|views| Ok(views.find_jobs(caller, &find)?.fitted())));
            }
            AdminInbox::Usage(ask) => return answer!(self.read(|views| views.usage(caller, &ask))),
            AdminInbox::SetQueue(set) => return answer!(self.set_queue_with_rules(caller, set)),
            AdminInbox::Control(control) => return answer!(self.control(caller, control)),
            AdminInbox::Retry(retry) => return answer!(self.retry_with_size(caller, retry)),
            AdminInbox::Signal(signal) => return answer!(self.signal(caller, signal)),
            AdminInbox::ReadLogs(read) => return answer!(self.read_logs(caller, read, format)),
            AdminInbox::Stream(request) => return answer!(self.stream(caller, request, format)),
            AdminInbox::RegistryLogin(fetch) => return answer!(self.registry_login(from.name.into(), fetch)),
            AdminInbox::ForgetKind(forget) => return answer!(self.forget_kind(caller, forget)),
            _ => unreachable!("every verb of this version has a handler"),
        };
        match message {
            ToAdmin::Ping(_) => answer!(self.ping(named)),
            ToAdmin::Overview(_) => answer!(self.read(|views| Ok(views.overview().fitted()))),
            ToAdmin::Submit(submit) => answer!(self.submit(caller, submit)),
            ToAdmin::Upload(upload) => answer!(self.uploads.put(&caller.name, upload)),
            ToAdmin::Cancel(cancel) => answer!(self.cancel(caller, cancel)),
            ToAdmin::Resize(resize) => answer!(self.resize(caller, resize)),
            ToAdmin::ResizeSelf(resize) => answer!(self.resize_self(from.name.into(), resize.0)),
            ToAdmin::Jobs(jobs) => answer!(self.read(|views| Ok(views.jobs(caller, &jobs).fitted()))),
            ToAdmin::Status(status) => answer!(self.status(caller, status)),
            ToAdmin::Wait(wait) => answer!(self.wait(caller, wait)),
            ToAdmin::Logs(logs) => answer!(self.logs(caller, logs, format)),
            ToAdmin::Follow(follow) => answer!(self.follow(caller, follow)),
            ToAdmin::Nodes(nodes) => answer!(self.read(|views| Ok(views.nodes(&nodes).fitted()))),
            ToAdmin::ShowNode(show) => answer!(self.node(&show.node)),
            ToAdmin::SetNode(set) => answer!(self.set_node(caller, set)),
            ToAdmin::Drain(admin::Drain { request, node, grace, why }) => {
                answer!(self.command_on_node(caller, request, &node, Action::Drain { node: node.clone(), grace, why }));
            }
            ToAdmin::Resume(admin::Resume { request, node, why }) => {
                answer!(self.command_on_node(caller, request, &node, Action::Resume { node: node.clone(), why }));
            }
            ToAdmin::Ship(ship) => answer!(self.uploads.put_piece(&caller.name, ship)),
            ToAdmin::Retry(retry) => answer!(self.retry(caller, retry)),
            ToAdmin::Attach(attach) => answer!(self.attach(caller, attach)),
            ToAdmin::Order(orders) => answer!(self.order(caller, orders)),
            ToAdmin::Queues(queues) => answer!(self.read(|views| Ok(views.queues(queues.from.as_ref()).fitted()))),
            ToAdmin::SetQueue(set) => answer!(self.set_queue(caller, set)),
            ToAdmin::RemoveQueue(admin::RemoveQueue { request, queue }) => {
                answer!(self.command_without_receipt(caller, request, Action::SetQueue { queue, change: None }));
            }
            ToAdmin::Profiles(_) => {
                answer!(self.read(|views| Ok(admin::ProfileList { profiles: views.ledger().profiles().clone() })));
            }
            ToAdmin::SetProfile(admin::SetProfile { request, profile, size }) => {
                answer!(self.command_without_receipt(
                    caller,
                    request,
                    Action::SetProfile { profile, size: Some(size) }
                ));
            }
            ToAdmin::RemoveProfile(admin::RemoveProfile { request, profile }) => {
                answer!(self.command_without_receipt(caller, request, Action::SetProfile { profile, size: None }));
            }
            ToAdmin::Asks(asks) => answer!(self.asks(asks)),
            ToAdmin::Shipped(fetch) => answer!(self.shipped(from.name.into(), fetch)),
            ToAdmin::Events(events) => answer!(self.events(caller, events)),
            ToAdmin::Lines(fetch) => answer!(self.lines(from.name.into(), fetch)),
        }
    }

    /// Runs `query` once the views have every batch that was stored before this call, so callers read their own writes.
    pub async fn read<T>(&self, query: impl FnOnce(&Views) -> Result<T, Refusal>) -> Result<T, Refusal> {
        let stored = self.journal.revision().await.map_err(unavailable)?;
        self.read_from(stored, query).await
    }

    /// Runs `query` on the views as they are, and catches up with the journal only if it is refused. This is for a query
    /// that an older state answers just as well, and spares each keystroke a round trip to the store.
    async fn read_without_delay<T>(&self, query: impl Fn(&Views) -> Result<T, Refusal>) -> Result<T, Refusal> {
        let known = query(&self.views.borrow());
        if known.is_ok() { known } else { self.read(query).await }
    }

    /// Runs `query` once the views have the batch `stored`. Views that had it before can lack it again, since admin sometimes
    /// starts over from a snapshot.
    async fn read_from<T>(
        &self,
        stored: Revision,
        query: impl FnOnce(&Views) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let mut revision = self.revision.subscribe();
        if timeout(SERVICE_TIMEOUT, revision.wait_for(|reached| *reached >= stored)).await.is_err() {
            return Err(Code::Unavailable.because("the admin service is still reading the journal"));
        }
        query(&self.views.borrow())
    }

    /// Passes a command to the scheduler, if the caller's rate limit allows it.
    async fn command(&self, caller: &Caller, request: Option<Token>, action: Action) -> Result<Receipt, Refusal> {
        let request = request.unwrap_or_else(Token::random);
        let receipt_key = Ledger::receipt_key(request, caller, action.kind());
        self.pass_on(caller, receipt_key, Command { request, caller: caller.clone(), action }).await
    }

    /// As [`Self::command`], for an action that a scheduler of 0.1.0 does not know.
    async fn extended_command(
        &self,
        caller: &Caller,
        request: Option<Token>,
        action: ExtendedAction,
    ) -> Result<Receipt, Refusal> {
        let request = request.unwrap_or_else(Token::random);
        let receipt_key = Ledger::receipt_key(request, caller, action.kind());
        self.pass_on(caller, receipt_key, ExtendedCommand::new(request, caller.clone(), action)).await
    }

    /// A command that has got through is answered from the journal. So a repeat gets its answer even from a scheduler that
    /// is slower, every time, than admin waits.
    async fn pass_on(
        &self,
        caller: &Caller,
        receipt_key: Token,
        command: impl Request<Reply = Receipt>,
    ) -> Result<Receipt, Refusal> {
        let journaled = || self.views.borrow().ledger().receipt(receipt_key);
        if let Some(receipt) = journaled() {
            return Ok(receipt);
        }
        self.throttle.borrow_mut().admit(&caller.name, now().mono)?;
        match self.bus.request(None, command, SCHEDULER_TIMEOUT).await {
            Err(refusal) if refusal.code.is_outage() => journaled().ok_or(refusal),
            answer => answer,
        }
    }

    /// Passes on a request that the scheduler keeps no receipt for, and that does not count as a command. A master's requests
    /// are of this kind, because the scheduler would take a master that it did not hear from for dead.
    async fn tell_scheduler(&self, caller: &Caller, action: Action) -> Result<(), Refusal> {
        let command = Command { request: Token::random(), caller: caller.clone(), action };
        self.bus.request(None, command, SCHEDULER_TIMEOUT).await?;
        Ok(())
    }

    async fn order(&self, caller: &Caller, orders: Orders) -> Result<(), Refusal> {
        let count = u32::try_from(orders.orders.len()).expect("a message is far smaller than 4 GiB");
        self.throttle.borrow_mut().admit_orders(&caller.name, count, now().mono)?;
        self.tell_scheduler(caller, Action::Order(orders)).await
    }

    async fn command_without_receipt(
        &self,
        caller: &Caller,
        request: Option<Token>,
        action: Action,
    ) -> Result<(), Refusal> {
        self.command(caller, request, action).await?;
        Ok(())
    }

    async fn ping(&self, caller: &Caller) -> Result<admin::Pong, Refusal> {
        self.tell_scheduler(caller, Action::Ping).await?;
        let replicas = self.journal.replicas().await.map_err(unavailable)?;
        let dashboard = self.dashboard.map(|address| format!("http://{address}/"));
        Ok(admin::Pong { version: env!("CARGO_PKG_VERSION").into(), time: wall(), replicas, dashboard })
    }
}
