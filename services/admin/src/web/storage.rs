//! How full the store is: its streams, and the disk below them if that is on this host.

use std::{path::PathBuf, time::Duration};

use neap_bus::{
    Bus,
    limits::{Part, StreamLimits},
};
use rustix::fs::statvfs;
use tokio::task::spawn_blocking;
use tracing::debug;

pub const MEASURE_EVERY: Duration = Duration::from_secs(5);

/// What cannot be measured is left out, so that no old figure passes for a new one.
#[derive(Default)]
pub struct Storage {
    pub streams: Vec<(Part, StreamLimits)>,
    pub disk: Option<Disk>,
}

pub struct Disk {
    pub size_bytes: u64,
    /// The room that an account other than root can still use.
    pub free_bytes: u64,
}

impl Storage {
    pub async fn measure(bus: &Bus, store_dir: Option<PathBuf>) -> Self {
        let mut storage = Self::default();
        for part in Part::ALL {
            match bus.stream_limits(part).await {
                Ok(Some(stream)) => storage.streams.push((part, stream)),
                Ok(None) => {}
                Err(fault) => debug!("{fault}"),
            }
        }
        if let Some(folder) = store_dir {
            // A disk that hangs must not hold up admin's own thread.
            let measured = spawn_blocking(move || statvfs(&folder)).await.expect("a panic ends the process");
            storage.disk = measured.ok().map(|disk| Disk {
                size_bytes: disk.f_blocks * disk.f_frsize,
                free_bytes: disk.f_bavail * disk.f_frsize,
            });
        }
        storage
    }
}
