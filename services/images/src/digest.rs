//! Checking bytes against the digest that names them.

use std::io::{self, Write};

use neap_messages::{Code, Refusal, image::Digest};
use ring::digest::{Context, SHA256};

pub fn of(bytes: &[u8]) -> Digest {
    as_text(ring::digest::digest(&SHA256, bytes))
}

fn as_text(hash: ring::digest::Digest) -> Digest {
    let digits: String = hash.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
    format!("sha256:{digits}").parse().expect("a SHA-256 has 64 hex digits")
}

pub fn parse(text: &str) -> Result<Digest, Refusal> {
    text.parse().map_err(|bad| Code::Invalid.because(format!("in its manifest, {bad}")))
}

pub fn mismatch(expected: &Digest) -> Refusal {
    Code::Invalid.because(format!("the content of {expected} does not match that digest"))
}

/// Passes bytes on, and hashes them.
pub struct Hashing<W> {
    inner: W,
    context: Context,
}

impl<W: Write> Hashing<W> {
    pub fn new(inner: W) -> Self {
        Self { inner, context: Context::new(&SHA256) }
    }

    pub fn finish(self) -> Digest {
        as_text(self.context.finish())
    }
}

impl<W: Write> Write for Hashing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.inner.write(bytes)?;
        self.context.update(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}
