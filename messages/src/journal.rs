//! What a follower of the journal is given. The bytes are the ledger's own business.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Revision, Token};

/// Identifies one batch of the journal. A store that is restored from a backup uses the same revisions again, so the
/// token of the leader that wrote the batch is needed too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Mark {
    pub revision: Revision,
    pub leader: Token,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entry {
    /// The follower starts again from this snapshot, or from an empty ledger.
    Reset(Option<Vec<u8>>),
    Batch(Revision, Vec<u8>),
    /// The store answered, and has nothing newer.
    CaughtUp,
}
