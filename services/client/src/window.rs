//! Fitting the number of large requests in flight to the speed of the link.
//!
//! Several at once are needed to fill a fast link. On a slow one they would queue until each is late and is sent again,
//! and a node's heartbeats and leases would wait behind them.

use std::{
    ops::RangeInclusive,
    sync::Mutex,
    time::{Duration, Instant},
};

use neap_messages::Refusal;
use tokio::sync::Semaphore;

/// An answer that takes longer shows that requests are queueing. This is well below the time after which one is sent again.
const QUICK_ANSWER: Duration = Duration::from_millis(300);

/// How many requests of one upload or download are in flight. See [`Client::ask_in_transfer`](crate::Client::ask_in_transfer).
pub struct Window {
    sizes: RangeInclusive<usize>,
    size: Mutex<usize>,
    permits: Semaphore,
}

impl Window {
    /// The most requests that one transfer has in flight, so its caller need not have more of them ready.
    pub const WIDEST: usize = 16;

    /// The window for one upload or download.
    pub fn for_transfer() -> Self {
        Self::new(1..=Self::WIDEST)
    }

    /// The window that all transfers on one connection share. One that is stuck leaves room for the others, and the
    /// largest size is far below the 64 MiB at which NATS drops a client.
    pub(crate) fn for_connection() -> Self {
        Self::new(2..=64)
    }

    fn new(sizes: RangeInclusive<usize>) -> Self {
        let size = *sizes.start();
        Self { sizes, size: Mutex::new(size), permits: Semaphore::new(size) }
    }

    /// Sends `request` once there is room. A quick answer widens the window by one, and a slow one narrows it.
    pub(crate) async fn pass<T>(&self, request: impl Future<Output = Result<T, Refusal>>) -> Result<T, Refusal> {
        let permit = self.permits.acquire().await.expect("the semaphore is never closed");
        let began = Instant::now();
        let answer = request.await;
        let is_quick = began.elapsed() < QUICK_ANSWER;
        let mut size = self.size.lock().expect("nothing panics while it has the lock");
        if is_quick && answer.is_ok() && *size < *self.sizes.end() {
            *size += 1;
            self.permits.add_permits(1);
        }
        if !is_quick && *size > *self.sizes.start() {
            *size -= 1;
            permit.forget();
        }
        answer
    }
}
