//! The streams of a process on a node: a task's live input, or a further command inside a task.

use std::{
    convert::Infallible,
    sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    time::{Duration, Instant},
};

use neap_messages::{
    Attempt, Code, Refusal, Token,
    logs::Streams,
    streams::{CHUNK_BYTES, ExecExit, LiveInput, StreamAction, StreamReply, StreamRequest, WindowSize},
};
use tokio::time::sleep;

use crate::client::Client;

const KEEP_ALIVE_EVERY: Duration = Duration::from_secs(10);
/// A write begins with small pieces. They double while the node answers within the first time, and halve when it takes
/// longer than the second. So a slow link is never given a request that it cannot carry before that is repeated.
const SMALLEST_PIECE: usize = 8 * 1024;
const QUICK: Duration = Duration::from_millis(200);
const SLOW: Duration = Duration::from_millis(600);

/// Each call waits out an outage, and loses or repeats no byte. One write and one read may run side by side.
pub struct RemoteProcess {
    client: Client,
    attempt: Attempt,
    exec: Option<Token>,
    written: AtomicU64,
    piece_bytes: AtomicUsize,
    read: Streams<AtomicU64>,
    resizes: AtomicU64,
}

/// What [`RemoteProcess::read`] has found.
#[derive(Debug)]
pub enum CommandOutput {
    /// The next bytes of each stream.
    Bytes(Streams<Vec<u8>>),
    /// The command has ended, and all its output has been read.
    Exit(ExecExit),
}

impl Client {
    /// The first process of an attempt whose job was submitted with live input. Its output is in its logs.
    pub fn first_process(&self, attempt: Attempt) -> RemoteProcess {
        RemoteProcess::new(self, attempt, None)
    }

    /// Runs a command in the cgroup, account, folder and environment of a running attempt. `term` is its variable `TERM`.
    pub async fn exec(
        &self,
        attempt: Attempt,
        command: Vec<String>,
        input: Option<LiveInput>,
        term: Option<String>,
    ) -> Result<RemoteProcess, Refusal> {
        let process = RemoteProcess::new(self, attempt, Some(Token::random()));
        if let Err(refusal) = self.ask_upgraded(process.request(StreamAction::Start { command, input, term })).await {
            if refusal.code.is_outage() {
                // The node may have got the request all the same.
                _ = process.hang_up().await;
            }
            return Err(refusal);
        }
        Ok(process)
    }
}

impl RemoteProcess {
    fn new(client: &Client, attempt: Attempt, exec: Option<Token>) -> Self {
        Self {
            client: client.clone(),
            attempt,
            exec,
            written: 0.into(),
            piece_bytes: SMALLEST_PIECE.into(),
            read: Streams::default(),
            resizes: 0.into(),
        }
    }

    fn request(&self, action: StreamAction) -> StreamRequest {
        StreamRequest::new(self.attempt, self.exec, action)
    }

    async fn ask(&self, action: StreamAction) -> Result<StreamReply, Refusal> {
        self.client.keep_asking(self.request(action)).await
    }

    /// Returns once the process has been given all of `bytes`. False means that it has closed its input instead.
    pub async fn write(&self, mut bytes: &[u8]) -> Result<bool, Refusal> {
        while !bytes.is_empty() {
            let offset = self.written.load(Relaxed);
            let piece_bytes = self.piece_bytes.load(Relaxed);
            let piece = &bytes[..bytes.len().min(piece_bytes)];
            let began = Instant::now();
            let reply = self.ask(StreamAction::Write { offset, bytes: piece.to_vec(), is_last: false }).await?;
            if reply.is_input_closed {
                return Ok(false);
            }
            let taken = reply.written.checked_sub(offset).filter(|taken| *taken <= piece.len() as u64);
            let taken = taken.ok_or_else(|| Code::Invalid.because("another client has written to the same input"))?;
            bytes = &bytes[taken as usize..];
            self.written.store(reply.written, Relaxed);
            if began.elapsed() > SLOW {
                self.piece_bytes.store(SMALLEST_PIECE.max(piece_bytes / 2), Relaxed);
            } else if began.elapsed() < QUICK && piece.len() == piece_bytes {
                self.piece_bytes.store(CHUNK_BYTES.min(piece_bytes * 2), Relaxed);
            }
        }
        Ok(true)
    }

    /// Gives a process that reads a pipe its end of file.
    pub async fn end_input(&self) -> Result<(), Refusal> {
        let offset = self.written.load(Relaxed);
        self.ask(StreamAction::Write { offset, bytes: Vec::new(), is_last: true }).await.map(drop)
    }

    /// Waits for a command's next output, or for its end.
    pub async fn read(&self) -> Result<CommandOutput, Refusal> {
        let from = Streams { stdout: self.read.stdout.load(Relaxed), stderr: self.read.stderr.load(Relaxed) };
        loop {
            let StreamReply { output, exit, .. } = self.ask(StreamAction::Read { from }).await?;
            if let Some(exit) = exit {
                return Ok(CommandOutput::Exit(exit));
            }
            if !output.is_empty() {
                self.read.stdout.store(output.stdout.next, Relaxed);
                self.read.stderr.store(output.stderr.next, Relaxed);
                return Ok(CommandOutput::Bytes(Streams { stdout: output.stdout.bytes, stderr: output.stderr.bytes }));
            }
        }
    }

    /// Gives the process's terminal another size.
    pub async fn resize(&self, size: WindowSize) -> Result<(), Refusal> {
        let serial = self.resizes.fetch_add(1, Relaxed) + 1;
        self.ask(StreamAction::Resize { serial, size }).await.map(drop)
    }

    /// Tells the node that the client is still there, while it neither reads nor writes. It never returns.
    pub async fn keep_alive(&self) -> Infallible {
        loop {
            sleep(KEEP_ALIVE_EVERY).await;
            _ = self.client.ask_once(self.request(StreamAction::KeepAlive)).await;
        }
    }

    /// Closes a command's streams, and sends it SIGHUP if it is still running. Call it after the command's end too.
    /// If this fails, the node does the same by itself after [a while](neap_messages::streams::CLIENT_TIMEOUT).
    pub async fn hang_up(&self) -> Result<(), Refusal> {
        self.client.ask_once(self.request(StreamAction::HangUp)).await.map(drop)
    }
}
