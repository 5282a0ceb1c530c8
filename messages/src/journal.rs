//! What a follower of the journal is given. The bytes are the ledger's own business.

use crate::Revision;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entry {
    /// Start again from this state, or from nothing.
    Reset(Option<Vec<u8>>),
    Batch(Revision, Vec<u8>),
    /// The store answered, and has nothing newer.
    CaughtUp,
}
