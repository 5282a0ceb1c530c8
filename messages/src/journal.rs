//! What a follower of the journal is given. The bytes are the ledger's own business.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Revision, Token};

/// One batch of one history. A store that is restored from a copy uses revisions again, but never a leader's token.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Mark {
    pub revision: Revision,
    pub leader: Token,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entry {
    /// Start again from this state, or from nothing.
    Reset(Option<Vec<u8>>),
    Batch(Revision, Vec<u8>),
    /// The store answered, and has nothing newer.
    CaughtUp,
}
