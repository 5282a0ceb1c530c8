//! What `srun` and an agent tell each other. Each message is its length, and then its MessagePack.

use std::{ffi::OsString, io, path::PathBuf};

use neap_messages::codec;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_bytes::ByteBuf;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::job::Status;

/// The most that is read from a stream at a time.
pub const CHUNK_BYTES: usize = 64 * 1024;
/// An environment and a command together are far smaller. A longer message is some other program's output.
const LONGEST_MESSAGE: u32 = 64 << 20;

#[derive(Serialize, Deserialize)]
pub enum Order {
    /// It comes first, and once.
    Start(Box<Start>),
    /// For each task that takes input. Without bytes, it ends the input. The next comes after [`Report::InputTaken`].
    Input(ByteBuf),
    Signal(i32),
    Pmi {
        task: u32,
        line: String,
    },
}

#[derive(Serialize, Deserialize)]
pub struct Start {
    pub command: Vec<String>,
    pub folder: PathBuf,
    pub environment: Vec<(OsString, OsString)>,
    pub tasks: Vec<Task>,
    pub has_pmi: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Task {
    pub id: u32,
    pub variables: Vec<(String, String)>,
    /// Positions among the job's GPUs on the node. `None` stands for all.
    pub gpus: Option<Vec<u32>>,
    pub takes_input: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Stream {
    Output,
    Error,
}

#[derive(Serialize, Deserialize)]
pub enum Report {
    Output {
        task: u32,
        stream: Stream,
        bytes: ByteBuf,
    },
    InputTaken,
    Pmi {
        task: u32,
        line: String,
    },
    Exit {
        task: u32,
        status: Status,
    },
    /// All tasks have ended, and all their output has been sent. It comes last.
    Done,
}

pub async fn write(writer: &mut (impl AsyncWrite + Unpin), message: &impl Serialize) -> io::Result<()> {
    let bytes = codec::encode(message);
    writer.write_all(&[&(bytes.len() as u32).to_be_bytes(), &bytes[..]].concat()).await?;
    writer.flush().await
}

pub async fn read<T: DeserializeOwned>(reader: &mut (impl AsyncRead + Unpin)) -> io::Result<T> {
    let length = reader.read_u32().await?;
    if length > LONGEST_MESSAGE {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut bytes = vec![0; length as usize];
    reader.read_exact(&mut bytes).await?;
    codec::decode(&bytes).map_err(io::Error::other)
}
