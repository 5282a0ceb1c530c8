//! The limits on the room that uploads take, for each user and for all together.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    rc::Rc,
    time::{Duration, Instant},
};

use neap_bus::{Fault, ObjectStore};
use neap_messages::{Code, Memory, Refusal, limits};
use tokio::sync::Mutex;

use crate::handlers::unavailable;

/// Sweeps and other admins change the store too, so it is measured again after this time, or after this many bytes.
const MEASURE_EVERY: Duration = Duration::from_secs(10);
const MEASURE_AFTER_BYTES: u64 = 64 << 20;
/// An object counts as at least this much, which bounds how many one user has.
const SMALLEST_CHARGE: u64 = 32 << 10;

#[derive(Default)]
pub struct Quota {
    /// By the user's folder in the store. The lock lets one request measure while the user's others wait for it.
    usage: RefCell<BTreeMap<String, Rc<Mutex<Option<Usage>>>>>,
}

struct Usage {
    measured: Instant,
    of_user: u64,
    of_all: u64,
    /// What the user has uploaded through this admin since the measurement.
    added: u64,
}

impl Quota {
    /// Counts an object that is about to be stored below `user_folder`, or refuses it.
    pub async fn charge(&self, objects: &ObjectStore, user_folder: &str, bytes: u64) -> Result<(), Refusal> {
        let known = self.usage.borrow_mut().entry(user_folder.into()).or_default().clone();
        let mut known = known.lock().await;
        let usage = match &mut *known {
            Some(usage) if usage.is_fresh() => usage,
            outdated => outdated.insert(Usage::measure(objects, user_folder).await.map_err(unavailable)?),
        };
        usage.add(bytes)
    }

    pub fn forget_measurements(&self) {
        self.usage.borrow_mut().clear();
    }
}

impl Usage {
    async fn measure(objects: &ObjectStore, user_folder: &str) -> Result<Self, Fault> {
        let (sizes, of_all) = tokio::try_join!(objects.sizes_in(user_folder), objects.bytes())?;
        let of_user = sizes.into_iter().map(|size| size.max(SMALLEST_CHARGE)).sum();
        Ok(Self { measured: Instant::now(), of_user, of_all, added: 0 })
    }

    fn is_fresh(&self) -> bool {
        self.measured.elapsed() < MEASURE_EVERY && self.added < MEASURE_AFTER_BYTES
    }

    fn add(&mut self, bytes: u64) -> Result<(), Refusal> {
        let advice = "they are removed an hour after their upload, once no job needs them";
        if self.of_user + self.added >= limits::UPLOADS_BYTES_PER_USER {
            let limit = Memory(limits::UPLOADS_BYTES_PER_USER);
            let problem = format!("your lines and shipped files have reached one user's limit of {limit}: {advice}");
            return Err(Code::OverLimit.because(problem));
        }
        if self.of_all + self.added >= limits::UPLOADS_BYTES {
            let limit = Memory(limits::UPLOADS_BYTES);
            let problem =
                format!("jobs' lines and shipped files have reached their limit of {limit} together: {advice}");
            return Err(Code::OverLimit.because(problem));
        }
        self.added += bytes.max(SMALLEST_CHARGE);
        Ok(())
    }
}
