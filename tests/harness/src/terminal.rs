//! A program on a real pseudo-terminal, with the test as the person at its keyboard.

use std::{
    fs::File,
    io::{Read, Write},
    os::unix::process::CommandExt,
    process::{Child, Command, ExitStatus},
    sync::mpsc,
    thread,
};

use rustix::{
    process::{ioctl_tiocsctty, setsid},
    pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt},
    termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize},
};

use crate::{PATIENCE, eventually};

/// Its program is killed when it is dropped.
pub struct Terminal {
    master: File,
    child: Child,
    printed: mpsc::Receiver<Vec<u8>>,
    /// What has been printed since the text that was last waited for.
    unseen: String,
}

impl Terminal {
    /// The terminal has 30 rows and 100 columns.
    pub fn start(mut command: Command) -> Self {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = File::from(openpt(flags).expect("the machine has pseudo-terminals"));
        unlockpt(&master).expect("it is a master");
        set_size(&master, 30, 100);
        let end = || ioctl_tiocgptpeer(&master, flags).expect("it is unlocked");
        command.env("TERM", "xterm").stdin(end()).stdout(end()).stderr(end());
        // SAFETY: the closure only makes system calls.
        unsafe { command.pre_exec(|| Ok(setsid().and_then(|_| ioctl_tiocsctty(rustix::stdio::stdin()))?)) };
        let child = command.spawn().expect("the program can be run");
        let (sender, printed) = mpsc::channel();
        let mut screen = master.try_clone().expect("a descriptor is free");
        thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = screen.read(&mut buffer) {
                _ = sender.send(buffer[..length].to_vec());
            }
        });
        Self { master, child, printed, unseen: String::new() }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn press(&mut self, keys: &str) {
        self.master.write_all(keys.as_bytes()).expect("the terminal is open");
    }

    /// Waits for `text`, and returns all that was printed up to its end. The next wait begins there.
    #[track_caller]
    pub fn see(&mut self, text: &str) -> String {
        loop {
            if let Some(start) = self.unseen.find(text) {
                return self.unseen.drain(..start + text.len()).collect();
            }
            match self.printed.recv_timeout(PATIENCE) {
                Ok(bytes) => self.unseen += &String::from_utf8_lossy(&bytes),
                Err(_) => panic!("the terminal shows no {text:?}, but {:?}", self.unseen),
            }
        }
    }

    pub fn resize(&self, rows: u16, columns: u16) {
        set_size(&self.master, rows, columns);
    }

    /// Whether the terminal itself echoes and edits lines, as it does until a program makes it raw.
    pub fn is_cooked(&self) -> bool {
        self.modes().contains(LocalModes::ECHO | LocalModes::ICANON | LocalModes::ISIG)
    }

    /// Whether Ctrl-C is a key like any other.
    pub fn passes_signal_keys_on(&self) -> bool {
        !self.modes().contains(LocalModes::ISIG)
    }

    fn modes(&self) -> LocalModes {
        tcgetattr(&self.master).expect("it is a terminal").local_modes
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        eventually("the program on the terminal has ended", || self.child.try_wait().expect("it is a child"))
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

fn set_size(master: &File, rows: u16, columns: u16) {
    tcsetwinsize(master, Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 })
        .expect("it is a terminal");
}
