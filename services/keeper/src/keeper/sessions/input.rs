//! Writing a client's bytes to a process's standard input, each byte once.

use std::{
    cell::{Cell, RefCell},
    io,
    os::fd::{AsRawFd, OwnedFd, RawFd},
    rc::Rc,
};

use neap_messages::{Code, Refusal, streams::WindowSize};
use serde::{Deserialize, Serialize};
use tokio::{io::Interest, net::unix::pipe, task::yield_now};

use crate::keeper::stdio::set_window_size;

/// It has no buffer of its own. What the pipe has no room for stays with the client.
pub struct LiveStdin {
    /// `None` once the input is closed.
    pipe: RefCell<Option<Rc<pipe::Sender>>>,
    progress: Cell<Progress>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Progress {
    pub is_terminal: bool,
    pub written: u64,
    /// The serial of the latest window size.
    resized: u64,
}

impl Progress {
    pub fn at_start(is_terminal: bool) -> Self {
        Self { is_terminal, ..Self::default() }
    }
}

impl LiveStdin {
    /// `pipe` must not block. It may be the master of a pseudo-terminal.
    pub fn new(pipe: Option<OwnedFd>, progress: Progress) -> io::Result<Self> {
        let pipe = pipe.map(pipe::Sender::from_owned_fd_unchecked).transpose()?;
        Ok(Self { pipe: RefCell::new(pipe.map(Rc::new)), progress: progress.into() })
    }

    pub fn progress(&self) -> Progress {
        self.progress.get()
    }

    /// `None` once the input is closed.
    pub fn descriptor(&self) -> Option<RawFd> {
        self.pipe.borrow().as_ref().map(|pipe| pipe.as_raw_fd())
    }

    pub fn close(&self) {
        self.pipe.take();
    }

    /// Returns once the process has all of `bytes`, or has closed its input. Copies of one request may run side by side.
    pub async fn write(&self, offset: u64, bytes: &[u8], is_last: bool) -> Result<(), Refusal> {
        loop {
            let Progress { written, is_terminal, .. } = self.progress();
            let Some(known) = written.checked_sub(offset) else {
                return Err(Code::Invalid.because(format!("the input goes on at byte {written}, and not at {offset}")));
            };
            let Some(pipe) = self.pipe.borrow().clone() else { return Ok(()) };
            let rest = bytes.get(known as usize..).unwrap_or_default();
            if rest.is_empty() {
                if is_last && !is_terminal {
                    self.close();
                }
                return Ok(());
            }
            match pipe.try_write(rest) {
                Ok(count) => self.progress.set(Progress { written: written + count as u64, ..self.progress() }),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    // A terminal that nobody has open counts as ready for ever, so this must not hold the thread.
                    yield_now().await;
                    if !pipe.ready(Interest::WRITABLE).await.is_ok_and(|ready| !ready.is_write_closed()) {
                        self.close();
                    }
                }
                Err(_) => self.close(),
            }
        }
    }

    pub fn resize(&self, serial: u64, size: WindowSize) {
        let progress = self.progress();
        if let Some(master) = &*self.pipe.borrow()
            && progress.is_terminal
            && serial > progress.resized
        {
            set_window_size(master, size);
            self.progress.set(Progress { resized: serial, ..progress });
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn requests_that_repeat_overlap_or_come_early_write_each_byte_once(
            whole in prop::collection::vec(any::<u8>(), 1..300),
            cuts in prop::collection::vec((0..300usize, 0..100usize), 0..30),
        ) {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            let (mut reader, writer) = io::pipe().unwrap();
            runtime.block_on(async {
                let stdin = LiveStdin::new(Some(writer.into()), Progress::default()).unwrap();
                for (start, length) in cuts.into_iter().chain([(0, whole.len())]) {
                    let start = start % whole.len();
                    let end = whole.len().min(start + length);
                    let is_early = start as u64 > stdin.progress().written;
                    let answer = stdin.write(start as u64, &whole[start..end], end == whole.len()).await;
                    assert_eq!(answer.is_err(), is_early);
                }
                assert_eq!(stdin.descriptor(), None);
            });
            let mut got = Vec::new();
            reader.read_to_end(&mut got).unwrap();
            prop_assert_eq!(got, whole);
        }
    }
}
