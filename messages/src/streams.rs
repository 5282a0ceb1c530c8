//! A task's standard input, its terminal, and further commands inside it.
//!
//! A stream is a series of requests that admin passes on to the task's node. Each names the offset of its bytes, so any
//! request may be lost or repeated. The node answers only as fast as the process reads or writes, which is the flow control.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Attempt, Code, Memory, Refusal, Token, UserName, limits,
    logs::{Output, Streams},
};

/// The most bytes that one request writes, and that one reply holds.
pub const CHUNK_BYTES: usize = 256 * 1024;
/// A node gives a client up once it has heard nothing about its stream for this long. It hangs up on the client's command,
/// and stops a task whose input has not ended. That task gets no end of file, since it would take that for the whole input.
pub const CLIENT_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct WindowSize {
    pub rows: u16,
    pub columns: u16,
}

impl WindowSize {
    pub fn new(rows: u16, columns: u16) -> Self {
        Self { rows, columns }
    }
}

/// What a process has for its standard input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum LiveInput {
    Pipe,
    /// A pseudo-terminal. It is the process's standard output and error too, and all of that counts as `stdout`.
    Terminal(WindowSize),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct StreamRequest {
    pub attempt: Attempt,
    /// The id that the client has chosen for its command. `None` stands for the task's first process.
    #[serde(default)]
    pub exec: Option<Token>,
    pub action: StreamAction,
}

impl StreamRequest {
    pub fn new(attempt: Attempt, exec: Option<Token>, action: StreamAction) -> Self {
        Self { attempt, exec, action }
    }

    pub fn validate(&self) -> Result<(), Refusal> {
        let too_large = |what: &str, limit: usize| {
            Err(Code::TooLarge.because(format!("{what} is limited to {}", Memory(limit as u64))))
        };
        match &self.action {
            StreamAction::Start { .. } | StreamAction::Read { .. } | StreamAction::HangUp if self.exec.is_none() => {
                Err(Code::Invalid.because("that action is for a command, so `exec` must have its id"))
            }
            StreamAction::Start { command, term, .. } => {
                let texts = || command.iter().chain(term);
                if command.first().is_none_or(String::is_empty) || texts().any(|text| text.contains('\0')) {
                    return Err(Code::Invalid.because("the command must name a program, and hold no NUL byte"));
                }
                if texts().map(String::len).sum::<usize>() > limits::JOB_BYTES {
                    return too_large("a command", limits::JOB_BYTES);
                }
                Ok(())
            }
            StreamAction::Write { bytes, .. } if bytes.len() > CHUNK_BYTES => too_large("a write", CHUNK_BYTES),
            _ => Ok(()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum StreamAction {
    /// Runs a command in the task's cgroup, account, folder and environment. A repeat starts nothing.
    Start {
        command: Vec<String>,
        /// `None` gives it an empty input.
        #[serde(default)]
        input: Option<LiveInput>,
        /// Its variable `TERM`.
        #[serde(default)]
        term: Option<String>,
    },
    /// Answered when the process has room for all the bytes, or else after a second. Go on from the reply's `written`.
    Write {
        offset: u64,
        #[serde(with = "serde_bytes")]
        #[schemars(with = "Vec<u8>")]
        bytes: Vec<u8>,
        /// The input ends after these bytes. A terminal's input has no end: send it Ctrl-D.
        #[serde(default)]
        is_last: bool,
    },
    /// Answered when the command has output from these offsets on or has ended, or else after a second. The node drops
    /// what came before the offsets. A task's own output is in its logs instead.
    Read { from: Streams<u64> },
    /// Gives a terminal another size, unless it has had one with a higher `serial`.
    Resize { serial: u64, size: WindowSize },
    /// Only shows that the client is still there.
    KeepAlive,
    /// Closes the command's streams. If it is still running, its process group gets SIGHUP.
    HangUp,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[non_exhaustive]
pub struct StreamReply {
    /// How many bytes of input the process has been given.
    pub written: u64,
    /// Its input takes no more, because it has ended or the process has closed it.
    pub is_input_closed: bool,
    /// The answer to a read.
    pub output: Output,
    /// Set in the answer to a read, once the command has ended and all its output has been read.
    pub exit: Option<ExecExit>,
}

/// How a command has ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct ExecExit {
    pub code: Option<i32>,
    pub signal: Option<i32>,
    /// Why it could not be started.
    pub note: Option<String>,
}

impl ExecExit {
    pub fn new(code: Option<i32>, signal: Option<i32>, note: Option<String>) -> Self {
        Self { code, signal, note }
    }
}

/// A request as admin passes it on to a node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct NodeStreamRequest {
    /// The job's owner. A restored backup can give a job id out twice, so the node checks this too.
    pub owner: UserName,
    pub request: StreamRequest,
}

impl NodeStreamRequest {
    pub fn new(owner: UserName, request: StreamRequest) -> Self {
        Self { owner, request }
    }
}
