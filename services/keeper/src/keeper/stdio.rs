//! The pipes, or the pseudo-terminal, between the keeper and a new process.

use std::{
    io,
    os::fd::{AsFd, OwnedFd},
};

use neap_messages::{
    logs::Streams,
    streams::{CHUNK_BYTES, LiveInput, WindowSize},
};
use rustix::{
    fs::{Mode, fchmod},
    io::ioctl_fionbio,
    pipe::fcntl_setpipe_size,
    pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt},
    termios::{InputModes, OptionalActions, Winsize, tcgetattr, tcsetattr, tcsetwinsize},
};

use crate::fault::{Doing, Fault};

/// One side's ends of the three standard streams.
pub struct Ends {
    /// `None` if the process has an empty input.
    pub input: Option<OwnedFd>,
    pub output: Streams<OwnedFd>,
    pub is_terminal: bool,
}

pub struct Stdio {
    /// These never block.
    pub keeper: Ends,
    pub process: Ends,
}

impl Stdio {
    pub fn open(input: Option<LiveInput>) -> Result<Self, Fault> {
        let stdio = match input {
            Some(LiveInput::Terminal(size)) => Self::terminal(size).doing("create a terminal")?,
            Some(_) | None => Self::pipes(input.is_some()).doing("create a pipe")?,
        };
        let Ends { input, output, .. } = &stdio.keeper;
        for end in input.iter().chain([&output.stdout, &output.stderr]) {
            ioctl_fionbio(end, true).doing("create a pipe")?;
        }
        Ok(stdio)
    }

    fn pipes(has_input: bool) -> io::Result<Self> {
        let (stdout, stdout_writer) = io::pipe()?;
        let (stderr, stderr_writer) = io::pipe()?;
        let ends = |stdout, stderr| Ends { input: None, output: Streams { stdout, stderr }, is_terminal: false };
        let mut keeper = ends(stdout.into(), stderr.into());
        let mut process = ends(stdout_writer.into(), stderr_writer.into());
        if has_input {
            let (stdin, stdin_writer) = io::pipe()?;
            make_room_for_a_chunk(&stdin);
            keeper.input = Some(stdin_writer.into());
            process.input = Some(stdin.into());
        }
        Ok(Self { keeper, process })
    }

    fn terminal(size: WindowSize) -> io::Result<Self> {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = openpt(flags)?;
        unlockpt(&master)?;
        let terminal = ioctl_tiocgptpeer(&master, flags)?;
        fchmod(&terminal, Mode::RUSR | Mode::WUSR)?;
        set_window_size(&master, size);
        // Without IUTF8, Backspace would erase one byte of a character.
        let mut modes = tcgetattr(&terminal)?;
        modes.input_modes |= InputModes::IUTF8;
        tcsetattr(&terminal, OptionalActions::Now, &modes)?;
        // All output comes through the terminal, so the keeper's `stderr` is a pipe that has ended.
        let (ended, _) = io::pipe()?;
        let keeper_output = Streams { stdout: master.try_clone()?, stderr: ended.into() };
        let process_output = Streams { stdout: terminal.try_clone()?, stderr: terminal.try_clone()? };
        Ok(Self {
            keeper: Ends { input: Some(master), output: keeper_output, is_terminal: true },
            process: Ends { input: Some(terminal), output: process_output, is_terminal: true },
        })
    }
}

/// The kernel sends SIGWINCH to the terminal's foreground processes.
pub fn set_window_size(master: impl AsFd, size: WindowSize) {
    _ = tcsetwinsize(master, Winsize { ws_row: size.rows, ws_col: size.columns, ws_xpixel: 0, ws_ypixel: 0 });
}

/// A pipe that the kernel will not enlarge is only slower.
pub fn make_room_for_a_chunk(pipe: impl AsFd) {
    _ = fcntl_setpipe_size(pipe, CHUNK_BYTES);
}
