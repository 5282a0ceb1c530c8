//! The dashboard, metrics and health, over HTTP. Everything here only reads, and sees what a monitor may.

mod activity;
mod api;
mod assets;
mod changes;
mod delays;
mod feed;
mod histogram;
mod history;
mod metrics;
mod storage;

use std::{cell::RefCell, convert::Infallible, net::IpAddr, path::PathBuf, rc::Rc, sync::Arc, time::Duration};

use http_body_util::Full;
use hyper::{
    Method, Request, Response, StatusCode,
    body::{Bytes, Incoming},
    header,
    server::conn::http1,
    service::service_fn,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use neap_bus::{now, wall};
use neap_messages::{Code, Refusal, Reply, codec::Format, event::Event, journal::Entry};
use serde_json::Value;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{OwnedSemaphorePermit, Semaphore},
    time::sleep,
};

use self::{activity::Activity, feed::Feed, history::History, storage::Storage};
use crate::{Views, handlers::Handlers};

const MAX_CONNECTIONS: usize = 256;
/// The pause after a connection was turned away, or `accept` failed.
const ACCEPT_PAUSE: Duration = Duration::from_millis(20);
const CONTENT_SECURITY_POLICY: &str = "default-src 'self'; frame-ancestors 'none'";
const TEXT: &str = "text/plain; charset=utf-8";

pub struct Dashboard {
    handlers: Rc<Handlers>,
    history: RefCell<History>,
    activity: RefCell<Activity>,
    feed: RefCell<Feed>,
    storage: RefCell<Storage>,
}

impl Dashboard {
    /// `store_dir` is where NATS keeps its store, if it does so on this host.
    pub fn start(handlers: Rc<Handlers>, listener: TcpListener, store_dir: Option<PathBuf>) -> Rc<Self> {
        let dashboard = Rc::new(Self {
            handlers,
            history: RefCell::default(),
            activity: RefCell::default(),
            feed: RefCell::default(),
            storage: RefCell::default(),
        });
        actix::spawn(dashboard.clone().accept(listener));
        actix::spawn(dashboard.clone().record_history());
        actix::spawn(dashboard.clone().measure_storage(store_dir));
        dashboard
    }

    pub fn observe(&self, entry: &Entry, events: &[Event], views: &Views) {
        let is_live = views.is_caught_up();
        self.activity.borrow_mut().observe(entry, events, is_live, now().mono);
        self.activity.borrow_mut().delays.observe(views.ledger(), events, is_live, now().mono);
        self.feed.borrow_mut().observe(entry, events);
        if is_live {
            self.history.borrow_mut().observe(events);
        }
    }

    async fn record_history(self: Rc<Self>) {
        loop {
            let pause = self.history.borrow_mut().sample(&self.handlers.views.borrow(), wall());
            sleep(pause).await;
        }
    }

    async fn measure_storage(self: Rc<Self>, store_dir: Option<PathBuf>) {
        loop {
            self.storage.replace(Storage::measure(&self.handlers.bus, store_dir.clone()).await);
            sleep(storage::MEASURE_EVERY).await;
        }
    }

    /// Accepts connections for ever. Past the limit, a new connection is closed at once.
    async fn accept(self: Rc<Self>, listener: TcpListener) {
        let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        loop {
            if let Ok((socket, _)) = listener.accept().await
                && let Ok(permit) = permits.clone().try_acquire_owned()
            {
                actix::spawn(self.clone().serve(socket, permit));
            } else {
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }

    /// Serves one connection, and holds its permit until the connection is closed.
    async fn serve(self: Rc<Self>, socket: TcpStream, _permit: OwnedSemaphorePermit) {
        let service = service_fn(|request| std::future::ready(Ok::<_, Infallible>(self.respond(&request))));
        // An error here is a client that went away or sent no valid HTTP, which concerns nobody else.
        _ = http1::Builder::new().timer(TokioTimer::new()).serve_connection(TokioIo::new(socket), service).await;
    }

    fn respond(&self, request: &Request<Incoming>) -> Response<Full<Bytes>> {
        let (status, content_type, body) = self.route(request);
        Response::builder()
            .status(status)
            .header(header::CONTENT_TYPE, content_type)
            .header(header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY)
            .header(header::CACHE_CONTROL, "no-store")
            .header(header::X_CONTENT_TYPE_OPTIONS, "nosniff")
            .body(body.into())
            .expect("the headers are valid")
    }

    fn route(&self, request: &Request<Incoming>) -> (StatusCode, &'static str, Bytes) {
        if !self.is_host_allowed(request) {
            return (StatusCode::FORBIDDEN, TEXT, "denied: reach this page as localhost, or by its address\n".into());
        }
        if ![Method::GET, Method::HEAD].contains(request.method()) {
            return (StatusCode::METHOD_NOT_ALLOWED, TEXT, "the dashboard only reads\n".into());
        }
        let views = self.handlers.views.borrow();
        let activity = self.activity.borrow();
        let query = request.uri().query().unwrap_or_default();
        match request.uri().path() {
            "/healthz" => match activity.trouble(now().mono) {
                None => (StatusCode::OK, TEXT, "ok\n".into()),
                Some(trouble) => (StatusCode::SERVICE_UNAVAILABLE, TEXT, format!("{trouble}\n").into()),
            },
            "/metrics" => {
                let certificates = self.handlers.bus.certificate_expiries();
                let page = metrics::render(&views, &activity, &self.storage.borrow(), &certificates, now().mono);
                (StatusCode::OK, "text/plain; version=0.0.4", page.into())
            }
            // Views that lack a part of the journal would say that a job does not exist.
            path if path.starts_with("/ui/") && !views.is_caught_up() => {
                json(Err(Code::Unavailable.because("neap is still reading its journal")))
            }
            "/ui/cluster" => json(api::cluster(&views, &self.history.borrow(), &activity, query)),
            "/ui/events" => json(api::events(&self.feed.borrow(), query)),
            "/ui/jobs" => json(api::jobs(&views, query)),
            "/ui/job" => json(api::job(&views, query)),
            path => match assets::find(path) {
                Some((content_type, text)) => (StatusCode::OK, content_type, text.into()),
                None => (StatusCode::NOT_FOUND, TEXT, "there is no such page\n".into()),
            },
        }
    }

    /// Guards against DNS rebinding, in which a web page points a name of its own at 127.0.0.1 to read what listens only there.
    /// So a dashboard on loopback answers only if the `Host` header is `localhost` or an IP address.
    fn is_host_allowed(&self, request: &Request<Incoming>) -> bool {
        if self.handlers.dashboard.is_some_and(|address| !address.ip().is_loopback()) {
            return true;
        }
        let uri = request.headers().get(header::HOST).and_then(|host| host.to_str().ok()?.parse::<hyper::Uri>().ok());
        // A browser always sends a valid `Host`.
        let Some(uri) = uri else { return true };
        uri.host().is_some_and(|host| host == "localhost" || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok())
    }
}

fn json(answer: Result<Value, Refusal>) -> (StatusCode, &'static str, Bytes) {
    let status = match &answer {
        Ok(_) => StatusCode::OK,
        Err(refusal) if refusal.code == Code::NotFound => StatusCode::NOT_FOUND,
        Err(refusal) if refusal.code.is_outage() => StatusCode::SERVICE_UNAVAILABLE,
        Err(_) => StatusCode::BAD_REQUEST,
    };
    (status, "application/json", Format::Json.encode(&Reply::from(answer)).into())
}
