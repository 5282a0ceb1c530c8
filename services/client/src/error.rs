//! The error of connecting, and of a master's session. A plain request fails with a [`Refusal`] alone.

use neap_bus::{AccessError, ConnectError};
use neap_messages::{JobId, Refusal};

/// Why a client could not connect, or a [`Session`](crate::Session) cannot go on.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The credentials cannot be read.
    #[error(transparent)]
    Access(#[from] AccessError),
    /// NATS cannot be reached, or rejects the login.
    #[error(transparent)]
    Connect(#[from] ConnectError),
    /// The cluster refused a request. The code is `Conflict` for an order that comes after the job has ended or has been
    /// taken over.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// Another instance of the master has taken the job over.
    #[error("another instance has attached to job {0}")]
    Fenced(JobId),
    /// The session's job has ended.
    #[error("job {0} has ended")]
    Ended(JobId),
    /// The session has missed events. Attach again, and go on from [`Session::found`](crate::Session::found).
    #[error("events of job {0} were dropped before they were read")]
    FellBehind(JobId),
    /// [`Session::from_env`](crate::Session::from_env) was called by a program that is not a job's master.
    #[error("NEAP_JOB does not hold a job's id: submit this program with --master")]
    NotATask,
}
