//! A client for a neap cluster: connect, submit jobs, wait for them, and follow their output and events.
//!
//! The `neap` command is built on this crate. It prints nothing, and needs a tokio runtime.
//!
//! ```no_run
//! use neap_client::{Client, Submission, messages::{JobSpec, Launch}};
//!
//! # async fn example() -> Result<(), neap_client::Error> {
//! let client = Client::from_env().await?;
//! let job = client.submit(Submission::new(JobSpec::new(Launch::new(["hostname"])))).await?.id;
//! let ended = client.wait(job).await?;
//! println!("job {job}: {}", ended.state);
//! # Ok(())
//! # }
//! ```
//!
//! | to | use |
//! |---|---|
//! | submit a job, with a profile, dependencies, lines or shipped files | [`Submission`] |
//! | run a job in an OCI image | [`ResolvedImage`], [`Submission::image`] |
//! | list jobs, tasks, nodes or queues | [`Client::jobs`], [`Client::tasks`], [`Client::nodes`], [`Client::queues`] |
//! | read or follow output | [`OutputReader`] |
//! | suspend, requeue, change, retry or signal a job | [`Client::control`], [`Client::retry`], [`Client::signal`] |
//! | run a command inside a task, or send a task its input | [`Client::exec`], [`RemoteProcess`], [`console`] |
//! | read or follow events | [`EventReader`] |
//! | change a queue and its rules | [`Client::set_queue`] |
//! | learn who has used what | [`Client::usage`] |
//! | follow or finish an upgrade | [`Client::upgrade_status`], [`Client::finish_upgrade`] |
//! | send any other request of [`messages::admin`] | [`Client::ask`] |
//! | be a job's master | [`Session`] |
//!
//! `examples/checksums.rs` is a whole program.

#![warn(missing_docs)]

mod client;
pub mod console;
mod control;
mod environment;
mod error;
mod events;
mod image;
mod jobs;
mod kinds;
mod lines;
mod listing;
mod output;
mod process;
mod protection;
mod queues;
mod repeats;
mod session;
mod ship;
mod signals;
mod sink;
mod submit;
mod upgrade;
mod usage;
mod window;

pub use neap_bus::{Access, AccessError, ConnectError};
pub use neap_images::{ImageName, RegistryLogin};
pub use neap_messages as messages;

pub use crate::{
    client::{Client, Patience},
    environment::{Inherit, shell_environment},
    error::Error,
    events::EventReader,
    image::{ImageOptions, ResolvedImage},
    lines::LineTasks,
    listing::JobWithTasks,
    output::{OutputError, OutputReader, Pass, ReadMode},
    process::{CommandOutput, RemoteProcess},
    session::Session,
    signals::Signals,
    sink::{Collected, Collector, Gap, GapCause, Sink},
    submit::{Dependency, SizeRequest, Submission},
    window::Window,
};
