//! The admin actor. It feeds the journal and the heartbeats to the views, and starts a handler for each request.

mod backup;

use std::{cell::RefCell, path::PathBuf, rc::Rc, sync::Arc, time::Duration};

use actix::prelude::*;
use futures_util::{Stream, StreamExt, stream};
use neap_bus::{Bus, Fault, Journal, Store, fatal, now};
use neap_messages::{
    Code, EventSeq,
    inbox::{Envelope, ToScheduler},
    journal::Entry,
};
use tokio::{
    net::TcpListener,
    sync::{Notify, Semaphore, mpsc, watch},
};
use tracing::warn;

use crate::{
    Settings, ToStore, Views, event_log::EventLog, event_writer::EventWriter, handlers::Handlers, throttle::Throttle,
    unread::Unread, uploads::Uploads, web::Dashboard,
};

const MAX_CONCURRENT_REQUESTS: usize = 4096;
/// Admin stops reading the journal while the event writer is this many entries behind.
const MAX_WRITER_LAG: usize = 1024;
const TICK: Duration = Duration::from_secs(1);
const SWEEP_EVERY: Duration = Duration::from_secs(600);

pub struct AdminActor {
    handlers: Rc<Handlers>,
    /// Each request holds one permit while it is being served.
    request_permits: Arc<Semaphore>,
    dashboard: Option<Rc<Dashboard>>,
}

/// A journal entry for which the event writer's queue has room.
struct AdmittedEntry {
    entry: Entry,
    writer_slot: mpsc::OwnedPermit<ToStore>,
}

impl AdminActor {
    /// `store_dir` is where NATS keeps its store, if it does so on this host. The metrics tell how full that disk is.
    pub async fn launch(
        bus: Bus,
        store: Store,
        settings: Settings,
        dashboard: Option<TcpListener>,
        store_dir: Option<PathBuf>,
    ) -> Addr<Self> {
        let requests = bus.share::<Unread>().await;
        let heartbeats = bus.overhear::<ToScheduler>("heartbeat").await;
        let (to_writer, writer_queue) = mpsc::channel(MAX_WRITER_LAG);
        let replay = Rc::new(Notify::new());
        let entries = follow_with_replays(store.journal.clone(), replay.clone()).then(move |entry| {
            let slot = to_writer.clone().reserve_owned();
            async { AdmittedEntry { entry, writer_slot: slot.await.expect("the event writer runs as long as admin") } }
        });
        let events = EventLog(store.events);
        let writer = EventWriter::new(bus.clone(), events.clone(), store.snapshots, replay);
        let stored_events = writer.watch_stored();
        actix::spawn(writer.run(writer_queue));
        actix::spawn(bus.clone().keep_announcing());

        let handlers = Rc::new(Handlers {
            throttle: RefCell::new(Throttle::new(settings.command_rate)),
            views: RefCell::new(Views::new(settings)),
            bus,
            journal: store.journal,
            events,
            uploads: Uploads::new(store.uploads),
            revision: watch::Sender::default(),
            stored_events,
            dashboard: dashboard.as_ref().and_then(|listener| listener.local_addr().ok()),
        });
        let dashboard = dashboard.map(|listener| Dashboard::start(handlers.clone(), listener, store_dir));
        Self::create(|ctx| {
            ctx.add_stream(entries);
            ctx.add_stream(requests);
            ctx.add_stream(heartbeats);
            ctx.run_interval(TICK, |this, _| {
                this.handlers.views.borrow_mut().tick(now());
                this.handlers.throttle.borrow_mut().forget_idle(now().mono);
            });
            ctx.run_interval(SWEEP_EVERY, |this, _| {
                actix::spawn(sweep_uploads(this.handlers.clone()));
            });
            Self { handlers, request_permits: Arc::new(Semaphore::new(MAX_CONCURRENT_REQUESTS)), dashboard }
        })
    }

    /// Deletes the stored events that come after `last`, because the journal has lost their batches. They would hide the new
    /// events that get their numbers. No admin may run meanwhile. It returns whether there were any.
    pub async fn drop_events_after(store: &Store, last: EventSeq) -> Result<bool, Fault> {
        let log = EventLog(store.events.clone());
        let tail = log.tail().await?;
        if tail.last_event <= last {
            return Ok(false);
        }
        if let Some(first) = log.first_after(tail, last).await? {
            store.delete_events_from(first).await?;
        }
        let tail = log.tail().await?;
        if tail.last_event > last {
            return Err(store.events.fault("delete from", "NATS has kept some of the messages"));
        }
        // The event writer would long doubt a stream whose last messages cannot be read. Readers skip a repeated message.
        if let Some(number) = tail.last_readable
            && let Some((_, message)) = store.events.get_from(number).await?
        {
            store.events.put(tail.next_message, message).await?;
        }
        Ok(true)
    }
}

/// Follows the journal, and starts again from the newest snapshot each time that `replay` is notified.
fn follow_with_replays(journal: Journal, replay: Rc<Notify>) -> impl Stream<Item = Entry> {
    let follow_once = move || {
        let replay = replay.clone();
        journal.follow().take_until(async move { replay.notified().await })
    };
    stream::repeat_with(follow_once).flatten()
}

/// Deletes the uploads that no job needs.
async fn sweep_uploads(handlers: Rc<Handlers>) {
    // Views that lack a part of the journal would claim too little.
    let claimed = handlers.read(|views| Ok(views.is_caught_up().then(|| Uploads::claimed(views.ledger())))).await;
    if let Ok(Some(claimed)) = claimed
        && handlers.journal.damage().is_none()
        && let Err(fault) = handlers.uploads.sweep(&claimed).await
    {
        warn!("{fault}");
    }
}

impl Actor for AdminActor {
    type Context = Context<Self>;
}

impl StreamHandler<AdmittedEntry> for AdminActor {
    fn handle(&mut self, AdmittedEntry { entry, writer_slot }: AdmittedEntry, _: &mut Context<Self>) {
        let mut views = self.handlers.views.borrow_mut();
        let to_store = views.follow(&entry).unwrap_or_else(|error| fatal(error));
        self.handlers.revision.send_replace(views.replica().revision());
        if let Some(dashboard) = &self.dashboard {
            dashboard.observe(&entry, &to_store.events, &views);
        }
        if !to_store.is_empty() {
            writer_slot.send(to_store);
        }
    }
}

impl StreamHandler<Envelope<Unread>> for AdminActor {
    fn handle(&mut self, request: Envelope<Unread>, _: &mut Context<Self>) {
        if let Some(damage) = self.handlers.journal.damage()
            && let Some(to) = &request.reply
        {
            self.handlers.bus.reply::<()>(to, Err(Code::Unavailable.because(damage)));
        } else if let Ok(permit) = self.request_permits.clone().try_acquire_owned() {
            let handlers = self.handlers.clone();
            actix::spawn(async move {
                handlers.serve(request).await;
                drop(permit);
            });
        } else if let Some(to) = &request.reply {
            let busy = format!("the admin service is busy with its limit of {MAX_CONCURRENT_REQUESTS} requests");
            self.handlers.bus.reply::<()>(to, Err(Code::Unavailable.because(busy)));
        }
    }
}

impl StreamHandler<Envelope<ToScheduler>> for AdminActor {
    fn handle(&mut self, envelope: Envelope<ToScheduler>, _: &mut Context<Self>) {
        if let ToScheduler::Heartbeat(heartbeat) = envelope.message {
            self.handlers.views.borrow_mut().measure(envelope.from.name.into(), heartbeat, now().mono);
        }
    }
}
