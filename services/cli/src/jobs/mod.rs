//! Commands that start, follow and stop jobs.

mod cancel;
mod environment;
mod file;
mod logs;
mod mistakes;
mod news;
mod options;
mod resize;
mod retry;
mod run;
mod sizes;
mod stdin;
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
    sizes::{SizesArgs, sizes},
    submit::submit,
    wait::{WaitArgs, wait},
};
