//! Masters: the programs that decide which tasks a job has.
//!
//! To write one, open a [`Session`]. It can run anywhere that reaches the cluster, or, submitted with `--master`, as a
//! task of its own job. `examples/pool.rs` is a whole master.
//!
//! ```no_run
//! use neap_master::{Access, Session, messages::{Ask, JobSpec, Launch, event::What}};
//!
//! # async fn example() -> Result<(), neap_master::Error> {
//! let mut session = Session::start(&Access::from_env()?, JobSpec::outside()).await?;
//! let mut left = session.ask(3, Ask::new(Launch::new(["hostname"]))).await?;
//! while !left.is_empty() {
//!     if let What::TaskEnded { index, exit_code: Some(0), .. } = session.next().await? {
//!         left.remove(index);
//!     }
//! }
//! session.finish(true).await
//! # }
//! ```
//!
//! The built-in master, [`decide`], decides for every job which tasks run again. Under a scheduler of 0.1.0 it also asks for
//! the tasks that were submitted. It sees neither ledger nor nodes, only the scheduler's briefs.

mod actor;
mod builtin;

pub use neap_bus::Access;
pub use neap_client::{Error, Session};
pub use neap_messages as messages;

pub use crate::{actor::MasterActor, builtin::decide};
