//! NATS for neap's actors: typed messages, and the stores on JetStream. It moves bytes, and decides nothing.

pub mod backup;
pub mod limits;
pub mod server;
pub mod tls;

mod access;
mod clock;
mod connection;
mod create;
mod journal;
mod nats_creds;
mod object_store;
mod snapshots;
mod store;
mod versions;

pub use access::{Access, AccessError, local_dir};
pub use clock::{now, wall};
pub use connection::{ANSWER_WITHIN, Bus, ConnectError, SLOW_CONNECT_TIMEOUT};
pub use journal::{Appended, Journal};
pub use nats_creds::SETTINGS_MARK;
pub use object_store::ObjectStore;
pub use snapshots::Snapshots;
pub use store::{Fault, Log, Store};
pub use tls::{CertificateExpiry, CertificateKind, trusting};

/// The exit code with which neap reports a failure of its own, as opposed to a task's.
const EXIT_BROKEN: i32 = 125;

/// Ends the process over a fault that retrying cannot mend, such as a journal written by a newer release.
pub fn fatal(fault: impl std::fmt::Display) -> ! {
    tracing::error!("{fault}");
    std::process::exit(EXIT_BROKEN)
}
