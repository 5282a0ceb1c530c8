//! Messages on a Unix socket: each is its length in four bytes, then MessagePack.

use std::io;

use neap_messages::codec::{self, DecodeError};
use serde::{Serialize, de::DeserializeOwned};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, BufReader},
    net::{
        UnixStream,
        unix::{OwnedReadHalf, OwnedWriteHalf},
    },
    sync::mpsc,
};

const FRAME_BYTES: u32 = 64 << 20;

pub struct Incoming(BufReader<OwnedReadHalf>);

/// Sending never blocks. What can wait in the channel is bounded by the number of containers.
pub fn open<T: Serialize + Send + 'static>(socket: UnixStream) -> (mpsc::UnboundedSender<T>, Incoming) {
    let (read, write) = socket.into_split();
    let (sender, outgoing) = mpsc::unbounded_channel();
    tokio::spawn(write_frames(write, outgoing));
    (sender, Incoming(BufReader::new(read)))
}

async fn write_frames<T: Serialize>(
    mut socket: OwnedWriteHalf,
    mut outgoing: mpsc::UnboundedReceiver<T>,
) -> io::Result<()> {
    let mut messages = Vec::new();
    while outgoing.recv_many(&mut messages, 256).await > 0 {
        let mut frames = Vec::new();
        for body in messages.drain(..).map(|message| codec::encode(&message)) {
            frames.extend((body.len() as u32).to_be_bytes());
            frames.extend(body);
        }
        socket.write_all(&frames).await?;
    }
    Ok(())
}

impl Incoming {
    /// Reads one message from a peer that is not trusted. `None` if it has gone, or sends more than `most_bytes`.
    pub async fn next_untrusted<T: DeserializeOwned>(&mut self, most_bytes: u32) -> Option<Result<T, DecodeError>> {
        Some(codec::decode(&self.frame(most_bytes).await?))
    }

    async fn frame(&mut self, most_bytes: u32) -> Option<Vec<u8>> {
        let length = self.0.read_u32().await.ok().filter(|length| *length <= most_bytes)?;
        let mut body = vec![0; length as usize];
        self.0.read_exact(&mut body).await.ok()?;
        Some(body)
    }

    /// `None` when the other side has gone. A message from a newer release is skipped.
    pub async fn next<T: DeserializeOwned>(&mut self) -> Option<T> {
        loop {
            match codec::decode(&self.frame(FRAME_BYTES).await?) {
                Ok(message) => return Some(message),
                Err(error) => tracing::warn!("skipped a message between agent and keeper: {error}"),
            }
        }
    }
}
