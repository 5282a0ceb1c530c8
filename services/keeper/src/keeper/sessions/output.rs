//! One output stream of a command that a client has started in a container. It is never written to disk.

use std::{
    cell::RefCell,
    future::pending,
    io,
    os::fd::{AsRawFd, OwnedFd, RawFd},
    rc::Rc,
};

use neap_messages::{logs::Chunk, streams::CHUNK_BYTES};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use tokio::net::unix::pipe;

/// The two streams of a command share a reply.
const MOST_UNREAD: usize = CHUNK_BYTES / 2;

/// The pipe is read only when the client asks, so a command that writes faster than its client reads has to wait.
pub struct LiveOutput {
    /// `None` once the stream has ended.
    pipe: RefCell<Option<Rc<pipe::Receiver>>>,
    unread: RefCell<Unread>,
}

/// What has been taken from the pipe, and has to be sent again if the reply is lost.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Unread {
    offset: u64,
    #[serde(with = "serde_bytes")]
    bytes: Vec<u8>,
}

impl LiveOutput {
    /// `pipe` must not block. It may be the master of a pseudo-terminal.
    pub fn new(pipe: Option<OwnedFd>, unread: Unread) -> io::Result<Self> {
        let pipe = pipe.map(pipe::Receiver::from_owned_fd_unchecked).transpose()?;
        Ok(Self { pipe: RefCell::new(pipe.map(Rc::new)), unread: unread.into() })
    }

    pub fn unread(&self) -> Unread {
        self.unread.borrow().clone()
    }

    /// `None` once the stream has ended.
    pub fn descriptor(&self) -> Option<RawFd> {
        self.pipe.borrow().as_ref().map(|pipe| pipe.as_raw_fd())
    }

    pub fn close(&self) {
        self.pipe.take();
        self.unread.take();
    }

    /// Drops what comes before `from`, and returns what there is after that.
    pub fn read(&self, from: u64) -> Chunk {
        let mut unread = self.unread.borrow_mut();
        let consumed = from.saturating_sub(unread.offset).min(unread.bytes.len() as u64);
        unread.bytes.drain(..consumed as usize);
        unread.offset += consumed;
        self.fill(&mut unread.bytes);
        let end = unread.offset + unread.bytes.len() as u64;
        Chunk { offset: unread.offset, next: end, end, bytes: unread.bytes.clone() }
    }

    fn fill(&self, bytes: &mut Vec<u8>) {
        let Some(pipe) = self.pipe.borrow().clone() else { return };
        let mut filled = bytes.len();
        bytes.resize(MOST_UNREAD, 0);
        while filled < MOST_UNREAD {
            match rustix::io::read(&pipe, &mut bytes[filled..]) {
                Ok(count @ 1..) => filled += count,
                Err(Errno::AGAIN) => {
                    // This tells tokio that the pipe is empty, so that `readable` waits.
                    _ = pipe.try_io(|| Err::<(), _>(io::ErrorKind::WouldBlock.into()));
                    break;
                }
                // A terminal ends with EIO.
                Ok(0) | Err(_) => {
                    self.pipe.take();
                    break;
                }
            }
        }
        bytes.truncate(filled);
    }

    /// Never returns once the stream has ended.
    pub async fn readable(&self) {
        let Some(pipe) = self.pipe.borrow().clone() else { return pending().await };
        _ = pipe.readable().await;
    }
}
