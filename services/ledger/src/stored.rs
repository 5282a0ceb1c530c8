//! The frame around everything that is stored: a format version, a checksum, then the body.

use neap_messages::{Revision, codec::DecodeError};
use xxhash_rust::xxh3::xxh3_64;

/// The version of batches and snapshots that this release writes.
pub const FORMAT: u16 = 1;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum StoreError {
    #[error(
        "the journal or its snapshot is in format {0}, and this release of neap reads formats up to {FORMAT}: upgrade neap"
    )]
    Newer(u16),
    #[error("the journal or its snapshot is damaged: a checksum does not match")]
    Damaged,
    #[error("the journal or its snapshot cannot be read: {0}")]
    Unreadable(#[from] DecodeError),
    #[error("the journal does not go on from batch {0} as it was read: the store holds another history")]
    Diverged(Revision),
}

/// Returns the framed bytes and their checksum.
pub fn frame(body: &[u8]) -> (Vec<u8>, u64) {
    let checksum = xxh3_64(body);
    ([&FORMAT.to_be_bytes()[..], &checksum.to_be_bytes(), body].concat(), checksum)
}

/// Returns the body and its checksum.
pub fn unframe(bytes: &[u8]) -> Result<(&[u8], u64), StoreError> {
    let (format, rest) = bytes.split_first_chunk().ok_or(StoreError::Damaged)?;
    let (checksum, body) = rest.split_first_chunk().ok_or(StoreError::Damaged)?;
    match (u16::from_be_bytes(*format), u64::from_be_bytes(*checksum)) {
        (format, _) if format > FORMAT => Err(StoreError::Newer(format)),
        (FORMAT, checksum) if checksum == xxh3_64(body) => Ok((body, checksum)),
        _ => Err(StoreError::Damaged),
    }
}
