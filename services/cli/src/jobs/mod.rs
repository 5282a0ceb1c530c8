//! Commands that start, follow and stop jobs.

mod cancel;
mod file;
mod lines;
mod logs;
mod options;
mod relay;
mod resize;
mod retry;
mod run;
mod ship;
mod submit;
mod task_ref;
mod wait;

pub use self::{
    cancel::{CancelArgs, cancel},
    logs::{LogsArgs, logs},
    options::JobArgs,
    resize::{ResizeArgs, resize},
    retry::retry,
    run::run,
    submit::submit,
    task_ref::TaskRef,
    wait::{WaitArgs, wait},
};
