//! The frame around what is stored: a format version, a checksum, then the body. It is read whole, or not at all.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::codec::{self, DecodeError};

/// The version of one kind of stored thing.
#[derive(Clone, Copy, Debug)]
pub struct Format(pub u16);

/// A stored thing whose checksum has been verified.
#[derive(Debug)]
#[non_exhaustive]
pub struct Frame<'a> {
    /// The format that it was written in.
    pub format: Format,
    pub checksum: u64,
    pub body: &'a [u8],
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Unreadable {
    #[error("it is in format {found}, and this release of neap reads formats up to {known}: upgrade neap")]
    Newer { found: u16, known: u16 },
    #[error("it is damaged: its checksum does not match")]
    Damaged,
    #[error(transparent)]
    Malformed(#[from] DecodeError),
}

/// The checksum covers the version too, so that damage there is not taken for a newer format.
fn checksum_of(format: u16, body: &[u8]) -> u64 {
    xxh3_64_with_seed(body, u64::from(format).wrapping_sub(1))
}

/// Two bytes of version, and eight of checksum.
const HEAD_BYTES: usize = 10;

impl Format {
    /// Returns the framed bytes and their checksum. `write` appends the body.
    pub fn frame(self, write: impl FnOnce(&mut Vec<u8>)) -> (Vec<u8>, u64) {
        self.frame_in(Vec::with_capacity(512), write)
    }

    /// As [`Self::frame`], in a buffer that the caller has allocated. Whatever it holds is overwritten.
    pub fn frame_in(self, mut bytes: Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) -> (Vec<u8>, u64) {
        bytes.resize(HEAD_BYTES, 0);
        write(&mut bytes);
        let checksum = checksum_of(self.0, &bytes[HEAD_BYTES..]);
        bytes[..HEAD_BYTES].copy_from_slice(&[&self.0.to_be_bytes()[..], &checksum.to_be_bytes()].concat());
        (bytes, checksum)
    }

    /// Takes this format and every earlier one. Every later format keeps the frame, so damage is not taken for one.
    pub fn open(self, bytes: &[u8]) -> Result<Frame<'_>, Unreadable> {
        let (format, rest) = bytes.split_first_chunk().ok_or(Unreadable::Damaged)?;
        let (checksum, body) = rest.split_first_chunk().ok_or(Unreadable::Damaged)?;
        let found = u16::from_be_bytes(*format);
        let checksum = u64::from_be_bytes(*checksum);
        if checksum != checksum_of(found, body) {
            return Err(Unreadable::Damaged);
        }
        if found > self.0 {
            return Err(Unreadable::Newer { found, known: self.0 });
        }
        Ok(Frame { format: Self(found), checksum, body })
    }

    /// As [`Self::open`], for a reader that needs only the body and its checksum.
    pub fn unframe(self, bytes: &[u8]) -> Result<(&[u8], u64), Unreadable> {
        let frame = self.open(bytes)?;
        Ok((frame.body, frame.checksum))
    }

    pub fn encode<T: Serialize + ?Sized>(self, value: &T) -> Vec<u8> {
        self.frame(|bytes| codec::append(bytes, value)).0
    }

    pub fn decode<'a, T: Deserialize<'a>>(self, bytes: &'a [u8]) -> Result<T, Unreadable> {
        Ok(codec::decode(self.unframe(bytes)?.0)?)
    }
}
