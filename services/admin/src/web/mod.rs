//! The dashboard, metrics and health, over HTTP. Everything here only reads, and sees what a monitor may.

mod api;
mod history;
mod metrics;
mod pulse;

use std::{cell::RefCell, convert::Infallible, net::IpAddr, rc::Rc, time::Duration};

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
use tokio::{net::TcpListener, time::sleep};

use self::{history::History, pulse::Pulse};
use crate::desk::Desk;

const CONNECTIONS: usize = 256;
const POLICY: &str = "default-src 'self'; frame-ancestors 'none'";
const TEXT: &str = "text/plain; charset=utf-8";
const ASSETS: [(&str, &str, &str); 6] = [
    ("/", "text/html; charset=utf-8", include_str!("assets/index.html")),
    ("/style.css", "text/css", include_str!("assets/style.css")),
    ("/icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
    ("/app.js", "text/javascript", include_str!("assets/app.js")),
    ("/chart.js", "text/javascript", include_str!("assets/chart.js")),
    ("/text.js", "text/javascript", include_str!("assets/text.js")),
];

pub struct Site {
    desk: Rc<Desk>,
    history: RefCell<History>,
    pulse: RefCell<Pulse>,
}

impl Site {
    pub fn open(desk: Rc<Desk>, listener: TcpListener) -> Rc<Self> {
        let site = Rc::new(Self { desk, history: RefCell::default(), pulse: RefCell::default() });
        actix::spawn(site.clone().accept(listener));
        actix::spawn(site.clone().record());
        site
    }

    pub fn note(&self, entry: &Entry, events: &[Event], is_live: bool) {
        self.pulse.borrow_mut().note(entry, events, is_live, now().mono);
    }

    async fn record(self: Rc<Self>) {
        loop {
            let pause = self.history.borrow_mut().sample(&self.desk.books.borrow(), wall());
            sleep(pause).await;
        }
    }

    async fn accept(self: Rc<Self>, listener: TcpListener) {
        loop {
            match listener.accept().await {
                // Each connection holds one reference to the site.
                Ok((socket, _)) if Rc::strong_count(&self) < CONNECTIONS => {
                    let site = self.clone();
                    let service =
                        service_fn(move |request| std::future::ready(Ok::<_, Infallible>(site.respond(&request))));
                    actix::spawn(
                        http1::Builder::new().timer(TokioTimer::new()).serve_connection(TokioIo::new(socket), service),
                    );
                }
                Ok(_) | Err(_) => sleep(Duration::from_millis(20)).await,
            }
        }
    }

    fn respond(&self, request: &Request<Incoming>) -> Response<Full<Bytes>> {
        let (status, kind, body) = self.route(request);
        let response = Response::builder().status(status).header(header::CONTENT_TYPE, kind);
        let response =
            response.header(header::CONTENT_SECURITY_POLICY, POLICY).header(header::CACHE_CONTROL, "no-store");
        response.header(header::X_CONTENT_TYPE_OPTIONS, "nosniff").body(body.into()).expect("the headers are valid")
    }

    fn route(&self, request: &Request<Incoming>) -> (StatusCode, &'static str, Bytes) {
        if !self.is_meant(request) {
            return (StatusCode::FORBIDDEN, TEXT, "denied: reach this page as localhost, or by its address\n".into());
        }
        if ![Method::GET, Method::HEAD].contains(request.method()) {
            return (StatusCode::METHOD_NOT_ALLOWED, TEXT, "the dashboard only reads\n".into());
        }
        let (books, pulse) = (self.desk.books.borrow(), self.pulse.borrow());
        let query = request.uri().query().unwrap_or_default();
        match request.uri().path() {
            "/healthz" => match pulse.trouble(now().mono) {
                None => (StatusCode::OK, TEXT, "ok\n".into()),
                Some(trouble) => (StatusCode::SERVICE_UNAVAILABLE, TEXT, format!("{trouble}\n").into()),
            },
            "/metrics" => {
                (StatusCode::OK, "text/plain; version=0.0.4", metrics::render(&books, &pulse, now().mono).into())
            }
            "/ui/cluster" => json(api::cluster(&books, &self.history.borrow(), &pulse, query)),
            "/ui/job" => json(api::job(&books, query)),
            path => match ASSETS.iter().find(|(name, ..)| *name == path) {
                Some((_, kind, text)) => (StatusCode::OK, kind, (*text).into()),
                None => (StatusCode::NOT_FOUND, TEXT, "there is no such page\n".into()),
            },
        }
    }

    /// A web page can point a name of its own at 127.0.0.1, and so read what listens only there.
    fn is_meant(&self, request: &Request<Incoming>) -> bool {
        let host = request.headers().get(header::HOST).and_then(|host| host.to_str().ok()?.parse::<hyper::Uri>().ok());
        let is_plain = |host: &str| host == "localhost" || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
        self.desk.dashboard.is_some_and(|address| !address.ip().is_loopback())
            || host.is_none_or(|host| host.host().is_some_and(is_plain))
    }
}

fn json(answer: Result<Value, Refusal>) -> (StatusCode, &'static str, Bytes) {
    let status = match &answer {
        Ok(_) => StatusCode::OK,
        Err(refusal) if refusal.code == Code::NotFound => StatusCode::NOT_FOUND,
        Err(_) => StatusCode::BAD_REQUEST,
    };
    (status, "application/json", Format::Json.encode(&Reply::from(answer)).into())
}
