//! Commands that start, follow and stop jobs.

mod cancel;
mod file;
mod logs;
mod options;
mod resize;
mod retry;
mod run;
mod submit;
mod terminal;
mod wait;

pub use self::{
    cancel::{CancelArgs, cancel},
    logs::{LogsArgs, logs},
    options::JobArgs,
    resize::{ResizeArgs, resize},
    retry::retry,
    run::run,
    submit::submit,
    wait::{WaitArgs, wait},
};
