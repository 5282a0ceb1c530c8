//! Connecting this process's standard input and terminal to a process on a node.

mod input;
mod raw;

use std::{
    convert::Infallible,
    env,
    future::pending,
    io::{self, IsTerminal},
};

use neap_messages::{
    Code, Refusal,
    streams::{LiveInput, WindowSize},
};
use rustix::{stdio, termios::tcgetwinsize};
use tokio::{
    select,
    signal::unix::{SignalKind, signal},
};

pub use self::raw::is_raw;
use self::{input::Input, raw::RawMode};
use crate::process::RemoteProcess;

/// The size of a terminal that stands for none of the user's.
const USUAL_SIZE: (u16, u16) = (24, 80);

/// What a process on a node is to be given. The command line has `-i` and `-t` for this.
#[derive(Clone, Copy)]
pub struct Wanted {
    /// This process's standard input.
    pub input: bool,
    /// A terminal.
    pub terminal: bool,
}

impl Wanted {
    /// What to start the remote process with.
    pub fn live_input(self) -> Option<LiveInput> {
        if self.terminal { Some(LiveInput::Terminal(window_size())) } else { self.input.then_some(LiveInput::Pipe) }
    }

    /// The remote process's `TERM`.
    pub fn term(self) -> Option<String> {
        if self.terminal { env::var("TERM").ok() } else { None }
    }
}

fn window_size() -> WindowSize {
    let mut sizes = [stdio::stdin(), stdio::stdout(), stdio::stderr()].into_iter().flat_map(tcgetwinsize);
    let found = sizes.find(|size| size.ws_row > 0 && size.ws_col > 0);
    let (rows, columns) = found.map_or(USUAL_SIZE, |size| (size.ws_row, size.ws_col));
    WindowSize::new(rows, columns)
}

/// This end of the connection. The user's terminal is as it was again once this is dropped.
pub struct Console {
    wanted: Wanted,
    input: Input,
    raw: Option<RawMode>,
}

impl Console {
    /// With `keeps_copy`, a process that takes the place of another is given the input from its start.
    pub fn open(wanted: Wanted, keeps_copy: bool) -> Result<Self, Refusal> {
        let is_raw = wanted.input && wanted.terminal && io::stdin().is_terminal();
        let raw = is_raw.then(RawMode::enter).transpose();
        let raw = raw.map_err(|error| Code::Unavailable.because(format!("cannot set the terminal up: {error}")))?;
        Ok(Self { wanted, input: Input::new(wanted.terminal, is_raw, keeps_copy), raw })
    }

    /// Passes on input and window sizes. It returns only if that fails, and may then be called for another process.
    pub async fn serve(&mut self, process: &RemoteProcess) -> Result<Infallible, Refusal> {
        let _keys = self.raw.as_ref().map(RawMode::pass_signal_keys_on);
        let Wanted { input, terminal } = self.wanted;
        let feed = async {
            if input {
                self.input.feed(process).await?;
            }
            pending().await
        };
        select! {
            failed = feed => failed,
            failed = follow_window(process), if terminal => failed,
            never = process.keep_alive() => match never {},
        }
    }
}

async fn follow_window(process: &RemoteProcess) -> Result<Infallible, Refusal> {
    let cannot = |error| Code::Unavailable.because(format!("cannot handle signals: {error}"));
    let mut changes = signal(SignalKind::window_change()).map_err(cannot)?;
    loop {
        // The window may have changed while the job waited.
        process.resize(window_size()).await?;
        changes.recv().await;
    }
}
