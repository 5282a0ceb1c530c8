//! Reading standard input, and writing it to a process on a node.

use std::{fs::File, io, os::unix::fs::FileExt, thread};

use neap_messages::{Code, Memory, Refusal, limits, streams::CHUNK_BYTES};
use rustix::{
    event::{PollFd, PollFlags, poll},
    io::Errno,
    process::{Signal, getpid, kill_process},
    stdio::stdin,
};
use tokio::sync::mpsc;

use crate::process::RemoteProcess;

/// How many reads may wait to be sent.
const READ_AHEAD: usize = 8;
/// The same for keys. The escape is seen only while reading goes on, however many keys a silent node has left waiting.
const KEYS_AHEAD: usize = 4096;
const READ_BYTES: usize = 64 * 1024;
const CTRL_D: u8 = 4;

pub struct Input {
    is_for_terminal: bool,
    heeds_escape: bool,
    /// `None` until there is a process for it. Until then, standard input is left unread.
    reads: Option<mpsc::Receiver<io::Result<Vec<u8>>>>,
    bytes_read: u64,
    ends_in_mid_line: bool,
    /// All that has been read, unless that has become too much.
    copy: Option<File>,
}

impl Input {
    pub fn new(is_for_terminal: bool, heeds_escape: bool, keeps_copy: bool) -> Self {
        let copy = if keeps_copy && !is_for_terminal { tempfile::tempfile().ok() } else { None };
        Self { is_for_terminal, heeds_escape, reads: None, bytes_read: 0, ends_in_mid_line: false, copy }
    }

    /// Returns when the input has ended, or the process has closed it.
    pub async fn feed(&mut self, process: &RemoteProcess) -> Result<(), Refusal> {
        // What was typed at an earlier attempt is not typed again.
        if !self.is_for_terminal && !self.replay(process).await? {
            return Ok(());
        }
        while let Some(bytes) = self.next().await? {
            if !process.write(&bytes).await? {
                return Ok(());
            }
        }
        if !self.is_for_terminal {
            return process.end_input().await;
        }
        // In the middle of a line, the first Ctrl-D only sends that line on.
        process.write(if self.ends_in_mid_line { &[CTRL_D; 2] } else { &[CTRL_D] }).await.map(drop)
    }

    /// Writes what an earlier attempt was given. Returns whether the process takes more.
    async fn replay(&self, process: &RemoteProcess) -> Result<bool, Refusal> {
        for offset in (0..self.bytes_read).step_by(CHUNK_BYTES) {
            let mut bytes = vec![0; (self.bytes_read - offset).min(CHUNK_BYTES as u64) as usize];
            if self.copy.as_ref().is_none_or(|copy| copy.read_exact_at(&mut bytes, offset).is_err()) {
                return Err(Code::TooLarge.because(format!(
                    "the task runs again, and its input cannot be repeated: at most {} is kept for that, in TMPDIR",
                    Memory(limits::SHIPMENT_BYTES as u64)
                )));
            }
            if !process.write(&bytes).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// All that has come so far, up to about a chunk. `None` at the end of the input.
    async fn next(&mut self) -> Result<Option<Vec<u8>>, Refusal> {
        let unreadable = |error| Code::Invalid.because(format!("cannot read standard input: {error}"));
        let reads = self.reads.get_or_insert_with(|| start_reading(self.heeds_escape));
        let Some(first) = reads.recv().await else { return Ok(None) };
        let mut bytes = first.map_err(unreadable)?;
        while bytes.len() + READ_BYTES <= CHUNK_BYTES
            && let Ok(more) = reads.try_recv()
        {
            bytes.extend(more.map_err(unreadable)?);
        }
        let offset = self.bytes_read;
        self.bytes_read += bytes.len() as u64;
        self.ends_in_mid_line = !bytes.ends_with(b"\n");
        let is_too_much = self.bytes_read > limits::SHIPMENT_BYTES as u64;
        if let Some(copy) = &self.copy
            && (is_too_much || copy.write_all_at(&bytes, offset).is_err())
        {
            self.copy = None;
        }
        Ok(Some(bytes))
    }
}

/// The channel closes at the end of the input.
fn start_reading(heeds_escape: bool) -> mpsc::Receiver<io::Result<Vec<u8>>> {
    let (sender, reads) = mpsc::channel(if heeds_escape { KEYS_AHEAD } else { READ_AHEAD });
    thread::spawn(move || {
        let mut escape = Escape::AtLineStart;
        loop {
            let mut read = read_some();
            match &mut read {
                Ok(bytes) if bytes.is_empty() => return,
                Ok(bytes) if heeds_escape => *bytes = escape.filter(bytes, || _ = kill_process(getpid(), Signal::TERM)),
                Ok(_) | Err(_) => {}
            }
            let has_failed = read.is_err();
            if sender.blocking_send(read).is_err() || has_failed {
                return;
            }
        }
    });
    reads
}

fn read_some() -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(READ_BYTES);
    loop {
        match rustix::io::read(stdin(), rustix::buffer::spare_capacity(&mut bytes)) {
            Ok(_) => return Ok(bytes),
            Err(Errno::INTR) => {}
            // Another program that shares the input has made it non-blocking.
            Err(Errno::AGAIN) => _ = poll(&mut [PollFd::new(&stdin(), PollFlags::IN)], None),
            Err(error) => return Err(error.into()),
        }
    }
}

/// In raw mode Ctrl-C goes to the node, and is of no use if that does not answer. So Enter, `~` and `.` leave, as in ssh.
#[derive(Clone, Copy)]
enum Escape {
    AtLineStart,
    AfterTilde,
    InLine,
}

impl Escape {
    /// Returns the keys to pass on. A tilde that begins a line is held back until the next key, and two stand for one.
    fn filter(&mut self, keys: &[u8], mut leave: impl FnMut()) -> Vec<u8> {
        let mut passed = Vec::new();
        for &key in keys {
            match (*self, key) {
                (Self::AtLineStart, b'~') => {
                    *self = Self::AfterTilde;
                    continue;
                }
                (Self::AfterTilde, b'.') => {
                    *self = Self::AtLineStart;
                    leave();
                    continue;
                }
                (Self::AfterTilde, key) if key != b'~' => passed.push(b'~'),
                _ => {}
            }
            passed.push(key);
            *self = if matches!(key, b'\r' | b'\n') { Self::AtLineStart } else { Self::InLine };
        }
        passed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_tilde_and_a_dot_at_the_start_of_a_line_leave() {
        let mut leaves = 0;
        let mut escape = Escape::AtLineStart;
        let passed = escape.filter(b"~/bin/x ~.\r~~.\r~", || leaves += 1);
        assert_eq!((&passed[..], leaves), (&b"~/bin/x ~.\r~.\r"[..], 0));
        assert_eq!(escape.filter(b".", || leaves += 1), b"");
        assert_eq!(leaves, 1);
    }
}
