//! The connection to admin, and the loop that repeats a request while the cluster cannot answer.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use neap_bus::{Access, Bus, ConnectError};
use neap_messages::{Code, Refusal, inbox::Request};
use tokio::time::sleep;

use crate::{error::Error, window::Window};

/// The pause between two tries starts short, and grows by half each time.
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);
/// A shorter outage is not worth reporting.
const REPORT_OUTAGE_AFTER: Duration = Duration::from_secs(3);

/// How long a request is repeated while the cluster cannot answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Patience {
    limit: Duration,
    waits_for_failing_store: bool,
}

impl Patience {
    /// 15 seconds, which is longer than a failover takes. A store that cannot be written is reported at once.
    pub const FAILOVER: Self = Self { limit: Duration::from_secs(15), waits_for_failing_store: false };
    /// 10 minutes. This suits a program that waits for jobs, since they run on while the cluster is out of reach.
    pub const OUTAGE: Self = Self::up_to(Duration::from_secs(600));
    /// Until the cluster answers.
    pub const FOREVER: Self = Self::up_to(Duration::MAX);

    /// Waits out any outage, a failing store included, for at most `limit`.
    pub const fn up_to(limit: Duration) -> Self {
        Self { limit, waits_for_failing_store: true }
    }

    /// The time after which a request is given up.
    pub const fn limit(self) -> Duration {
        self.limit
    }

    fn waits_for(self, code: Code) -> bool {
        match code {
            Code::StoreFailing => self.waits_for_failing_store,
            other => other.is_outage(),
        }
    }
}

type Liveness = dyn Fn() -> Result<(), Refusal> + Send + Sync;

type Report = dyn Fn(Option<&Refusal>) + Send + Sync;

/// Reports each outage once, however many requests wait for its end.
struct OutageReporter {
    report: Box<Report>,
    is_out: AtomicBool,
}

impl OutageReporter {
    fn note(&self, outage: Option<&Refusal>) {
        if self.is_out.swap(outage.is_some(), Ordering::Relaxed) != outage.is_some() {
            (self.report)(outage);
        }
    }
}

/// A connection to a cluster. Clones are cheap, and share the connection.
#[derive(Clone)]
pub struct Client {
    bus: Bus,
    patience: Patience,
    liveness: Option<Arc<Liveness>>,
    reporter: Option<Arc<OutageReporter>>,
    all_transfers: Arc<Window>,
}

impl Client {
    /// Connects to the cluster that the `neap` command would use: the one in `NEAP_URL`, `NEAP_CREDS` and `NEAP_CLUSTER`,
    /// or else the local one.
    pub async fn from_env() -> Result<Self, Error> {
        Ok(Self::connect(&Access::from_env()?).await?)
    }

    /// Fails at once if the servers refuse the connection, and gives each silent one 12 s.
    /// A connection that breaks later is made again by itself.
    pub async fn connect(access: &Access) -> Result<Self, ConnectError> {
        Ok(Self::new(Bus::connect_patiently(access, access.sender()).await?))
    }

    /// Uses a connection that is already open.
    pub fn new(bus: Bus) -> Self {
        let all_transfers = Arc::new(Window::for_connection());
        Self { bus, patience: Patience::FAILOVER, liveness: None, reporter: None, all_transfers }
    }

    /// Sets how long [`Self::ask`], and all that is built on it, repeats a request. The default is [`Patience::FAILOVER`].
    #[must_use]
    pub fn with_patience(self, patience: Patience) -> Self {
        Self { patience, ..self }
    }

    /// Calls `check` before each repeat of a request, and gives up with its refusal. This is for a caller that has its own
    /// way to tell that the cluster will not come back.
    #[must_use]
    pub fn with_liveness_check(self, check: impl Fn() -> Result<(), Refusal> + Send + Sync + 'static) -> Self {
        Self { liveness: Some(Arc::new(check)), ..self }
    }

    /// Calls `report` with the cause when a request has had no answer for 3 s and is being repeated, and with `None` when
    /// the cluster answers again.
    #[must_use]
    pub fn with_outage_report(self, report: impl Fn(Option<&Refusal>) + Send + Sync + 'static) -> Self {
        let reporter = OutageReporter { report: Box::new(report), is_out: AtomicBool::new(false) };
        Self { reporter: Some(Arc::new(reporter)), ..self }
    }

    /// The underlying connection to NATS.
    pub fn bus(&self) -> &Bus {
        &self.bus
    }

    /// Sends a request, and reports an outage instead of waiting for its end.
    pub async fn ask_once<R: Request + Clone>(&self, request: R) -> Result<R::Reply, Refusal> {
        self.bus.ask(request).await
    }

    /// Sends a request, and repeats it while the cluster cannot answer. A request that changes something must carry a
    /// `request` token, so that it takes effect only once.
    pub async fn ask<R: Request + Clone>(&self, request: R) -> Result<R::Reply, Refusal> {
        self.repeat(self.patience, move || self.ask_once(request.clone())).await
    }

    /// Like [`Self::ask`], for a piece of an upload or a download. Each try waits until the link has room for it.
    pub async fn ask_in_transfer<R: Request + Clone>(
        &self,
        request: R,
        transfer: &Window,
    ) -> Result<R::Reply, Refusal> {
        self.repeat(self.patience, move || transfer.pass(self.all_transfers.pass(self.ask_once(request.clone())))).await
    }

    /// Like [`Self::ask`], with at least [`Patience::OUTAGE`].
    pub async fn keep_asking<R: Request + Clone>(&self, request: R) -> Result<R::Reply, Refusal> {
        let patience = Patience::up_to(self.patience.limit.max(Patience::OUTAGE.limit));
        self.repeat(patience, move || self.ask_once(request.clone())).await
    }

    async fn repeat<T, F>(&self, patience: Patience, mut try_once: impl FnMut() -> F) -> Result<T, Refusal>
    where
        F: Future<Output = Result<T, Refusal>>,
    {
        let began = Instant::now();
        let mut pause = FIRST_PAUSE;
        loop {
            let outage = match try_once().await {
                Err(refusal) if patience.waits_for(refusal.code) => refusal,
                answer => {
                    if let Some(reporter) = &self.reporter
                        && !answer.as_ref().is_err_and(|refusal| refusal.code.is_outage())
                    {
                        reporter.note(None);
                    }
                    return answer;
                }
            };
            if let Some(check) = &self.liveness {
                check()?;
            }
            if began.elapsed() > patience.limit {
                return Err(outage);
            }
            if let Some(reporter) = &self.reporter
                && began.elapsed() >= REPORT_OUTAGE_AFTER
            {
                reporter.note(Some(&outage));
            }
            sleep(pause).await;
            pause = pause.mul_f32(1.5).min(LONGEST_PAUSE);
        }
    }
}
