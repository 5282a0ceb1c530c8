//! Raw mode, in which the user's terminal passes each key on as it is typed, and echoes nothing itself.

use std::{
    io,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use rustix::{
    stdio::stdin,
    termios::{LocalModes, OptionalActions, SpecialCodeIndex, Termios, tcgetattr, tcsetattr},
};

/// `_POSIX_VDISABLE`.
const NO_KEY: u8 = 0;

static IS_RAW: AtomicBool = AtomicBool::new(false);

/// Whether the user's terminal is in raw mode. A line must then end with a carriage return too.
pub fn is_raw() -> bool {
    IS_RAW.load(Relaxed)
}

/// Puts the terminal's earlier modes back when it is dropped.
pub struct RawMode {
    before: Termios,
}

impl RawMode {
    /// Ctrl-C still interrupts this process, until there is another to pass it on to.
    pub fn enter() -> io::Result<Self> {
        let raw = Self { before: tcgetattr(stdin())? };
        raw.set(true)?;
        IS_RAW.store(true, Relaxed);
        Ok(raw)
    }

    /// Until the result is dropped, Ctrl-C, Ctrl-Z and Ctrl-\ are keys like any other.
    pub fn pass_signal_keys_on(&self) -> KeysPassedOn<'_> {
        _ = self.set(false);
        KeysPassedOn(self)
    }

    fn set(&self, keys_signal: bool) -> io::Result<()> {
        let mut modes = self.before.clone();
        modes.make_raw();
        modes.local_modes.set(LocalModes::ISIG, keys_signal);
        // SIGQUIT and SIGTSTP would leave the terminal raw.
        modes.special_codes[SpecialCodeIndex::VQUIT] = NO_KEY;
        modes.special_codes[SpecialCodeIndex::VSUSP] = NO_KEY;
        Ok(tcsetattr(stdin(), OptionalActions::Now, &modes)?)
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        IS_RAW.store(false, Relaxed);
        _ = tcsetattr(stdin(), OptionalActions::Now, &self.before);
    }
}

pub struct KeysPassedOn<'a>(&'a RawMode);

impl Drop for KeysPassedOn<'_> {
    fn drop(&mut self) {
        _ = self.0.set(true);
    }
}
