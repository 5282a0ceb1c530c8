//! Measuring what each user's requests cost admin, and holding them to the [`Throttle`](crate::throttle::Throttle).

use std::{future::poll_fn, pin::pin, task::Poll, time::Duration};

use neap_bus::now;
use neap_messages::{Refusal, UserName};
use rustix::time::{ClockId, clock_gettime};

use super::Handlers;
use crate::throttle::Kind;

impl Handlers {
    /// Runs `serve`, unless the user is past a limit. A refusal means that `serve` has not replied.
    pub(super) async fn metered(
        &self,
        user: &UserName,
        kind: Kind,
        serve: impl Future<Output = ()>,
    ) -> Result<(), Refusal> {
        self.throttle.borrow_mut().begin(user, kind, now().mono)?;
        let mut serve = pin!(serve);
        let served = poll_fn(|context| {
            // Thousands of queries can begin before the first has cost anything. They change nothing, so they can be given up.
            if kind == Kind::Query {
                self.throttle.borrow_mut().check_time(user, kind, now().mono)?;
            }
            let before = thread_time();
            let progress: Poll<()> = serve.as_mut().poll(context);
            self.throttle.borrow_mut().count_time(user, kind, thread_time() - before, now().mono);
            progress.map(Ok)
        });
        let served = served.await;
        self.throttle.borrow_mut().finish(user, kind);
        served
    }
}

/// A verb that is not named here counts as a command, which is never given up halfway. A request of a stream may be, since
/// its client repeats it.
pub fn kind_of(verb: &str) -> Kind {
    match verb {
        "upload" | "ship" => Kind::Upload,
        "attach" | "order" => Kind::Order,
        "ping" | "overview" | "jobs" | "status" | "wait" | "logs" | "nodes" | "node" | "queues" | "profiles"
        | "events" | "upgrade_status" | "sizes" | "find_jobs" | "read_logs" | "stream" | "usage" => Kind::Query,
        _ => Kind::Command,
    }
}

/// The CPU time of admin's thread. Unlike the time on a clock, it leaves out what a busy machine gave to other programs.
fn thread_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().expect("CPU time is not negative")
}
