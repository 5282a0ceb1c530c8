//! Commands that start, follow and stop jobs.

mod cancel;
mod control;
mod environment;
mod exec;
mod file;
mod follower;
mod gang;
mod grouped;
mod image;
mod logs;
mod member_shell;
mod mistakes;
mod news;
mod options;
mod remote_shell;
mod resize;
mod retry;
mod run;
mod sizes;
mod stdin;
mod submit;
mod tags;
mod terminal;
mod wait;

pub use self::{
    cancel::{CancelArgs, cancel},
    control::{SignalArgs, TasksArgs, UpdateArgs, requeue, resume, signal, suspend, update},
    exec::{ExecArgs, exec},
    logs::{LogsArgs, logs},
    options::JobArgs,
    remote_shell::{RemoteShellArgs, remote_shell},
    resize::{ResizeArgs, resize},
    retry::{RetryArgs, retry},
    run::{RunArgs, run},
    sizes::{SizesArgs, sizes},
    submit::submit,
    wait::{WaitArgs, wait},
};
