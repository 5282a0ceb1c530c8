//! Admin on the bus.

use std::{cell::RefCell, rc::Rc, time::Duration};

use actix::prelude::*;
use futures_util::StreamExt;
use neap_bus::{Bus, Store, fatal, now};
use neap_messages::{
    Code,
    inbox::{Envelope, ToAdmin, ToScheduler},
    journal::Entry,
};
use tokio::{
    net::TcpListener,
    sync::{mpsc, watch},
};
use tracing::warn;

use crate::{
    Books, Filing, Settings, archivist::Archivist, desk::Desk, event_log::EventLog, throttle::Throttle,
    uploads::Uploads, web::Site,
};

/// Requests that may be under way at once.
const CONCURRENCY: usize = 4096;
/// Journal entries by which the archive may lag before admin stops reading more.
const ARCHIVE_LAG: usize = 1024;
const TICK: Duration = Duration::from_secs(1);
const SWEEP_EVERY: Duration = Duration::from_secs(600);

pub struct AdminActor {
    desk: Rc<Desk>,
    site: Option<Rc<Site>>,
}

/// A journal entry, with room for what it adds to the archive.
struct Admitted(Entry, mpsc::OwnedPermit<Filing>);

impl AdminActor {
    pub async fn launch(bus: Bus, store: Store, settings: Settings, dashboard: Option<TcpListener>) -> Addr<Self> {
        let requests = bus.share::<ToAdmin>().await;
        let heartbeats = bus.overhear::<ToScheduler>("heartbeat").await;
        let (filings, archive) = mpsc::channel(ARCHIVE_LAG);
        let entries = store.journal.follow().then(move |entry| {
            let room = filings.clone().reserve_owned();
            async { Admitted(entry, room.await.expect("the archivist runs as long as admin")) }
        });
        let (events, (stored, stored_event)) = (EventLog(store.events), watch::channel(Default::default()));
        actix::spawn(
            Archivist {
                bus: bus.clone(),
                log: events.clone(),
                snapshots: store.snapshots,
                stored,
                furthest: Default::default(),
            }
            .run(archive),
        );
        let desk = Rc::new(Desk {
            throttle: RefCell::new(Throttle::new(settings.command_rate)),
            books: RefCell::new(Books::new(settings)),
            bus,
            journal: store.journal,
            events,
            uploads: Uploads::new(store.uploads),
            revision: watch::Sender::default(),
            stored_event,
            dashboard: dashboard.as_ref().and_then(|listener| listener.local_addr().ok()),
        });
        let site = dashboard.map(|listener| Site::open(desk.clone(), listener));
        Self::create(|ctx| {
            ctx.add_stream(entries);
            ctx.add_stream(requests);
            ctx.add_stream(heartbeats);
            ctx.run_interval(TICK, |this, _| {
                this.desk.books.borrow_mut().tick(now().mono);
                this.desk.throttle.borrow_mut().forget_idle(now().mono);
            });
            ctx.run_interval(SWEEP_EVERY, |this, _| _ = actix::spawn(sweep(this.desk.clone())));
            Self { desk, site }
        })
    }
}

async fn sweep(desk: Rc<Desk>) {
    if let Ok(claimed) = desk.read(|books| Ok(Uploads::claimed(books.ledger()))).await
        && let Err(fault) = desk.uploads.sweep(&claimed).await
    {
        warn!("{fault}");
    }
}

impl Actor for AdminActor {
    type Context = Context<Self>;
}

impl StreamHandler<Admitted> for AdminActor {
    fn handle(&mut self, Admitted(entry, archive): Admitted, _: &mut Context<Self>) {
        let mut books = self.desk.books.borrow_mut();
        let filing = books.follow(&entry).unwrap_or_else(|error| fatal(error));
        self.desk.revision.send_replace(books.replica().revision());
        if let Some(site) = &self.site {
            site.note(&entry, &filing.events, books.is_caught_up());
        }
        if !filing.events.is_empty() || filing.snapshot.is_some() || filing.archived.is_some() {
            archive.send(filing);
        }
    }
}

impl StreamHandler<Envelope<ToAdmin>> for AdminActor {
    fn handle(&mut self, request: Envelope<ToAdmin>, _: &mut Context<Self>) {
        // Each request under way holds one reference to the desk.
        if Rc::strong_count(&self.desk) <= CONCURRENCY {
            let desk = self.desk.clone();
            actix::spawn(async move { desk.serve(request).await });
        } else if let Some(to) = &request.reply {
            let busy = format!("the admin service is busy with its limit of {CONCURRENCY} requests");
            self.desk.bus.reply::<()>(to, Err(Code::Unavailable.because(busy)));
        }
    }
}

impl StreamHandler<Envelope<ToScheduler>> for AdminActor {
    fn handle(&mut self, envelope: Envelope<ToScheduler>, _: &mut Context<Self>) {
        if let ToScheduler::Heartbeat(heartbeat) = envelope.message {
            self.desk.books.borrow_mut().measure(envelope.from.name.into(), heartbeat, now().mono);
        }
    }
}
