//! The `neap` binary: it parses arguments, calls `neap_client` or `neap_ops`, and prints the result.

mod args;
mod capacity;
mod failure;
mod flags;
mod global;
mod jobs;
mod keyboard;
mod operate;
mod print;
mod sharing;
mod shell;
mod show;
mod slurm;
mod words;

use std::{env, panic, process};

use clap::{CommandFactory, Parser};

use crate::{
    args::{Cli, Command},
    failure::{Failure, Outcome, exit},
    global::Global,
};

/// The C library's allocator takes an eighth of a busy scheduler's time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    end_on_panic();
    if let Some(code) = slurm::run_if_called() {
        process::exit(code.into());
    }
    // An empty variable counts as unset, but clap would take it for a value.
    for name in ["NEAP_URL", "NEAP_CREDS", "NEAP_CLUSTER", "NEAP_NODE_SOCKET"] {
        if env::var_os(name).is_some_and(|value| value.is_empty()) {
            // SAFETY: there is no other thread yet.
            unsafe { env::remove_var(name) };
        }
    }
    let Cli { global, command } = Cli::try_parse().unwrap_or_else(|error| wrong_usage(&error));
    let lacks_task_login = !command.is_for_any_user() && env::var_os(neap_messages::inherited::TASK_LOGIN).is_some();
    if lacks_task_login {
        // SAFETY: there is no other thread yet.
        unsafe { env::remove_var(neap_messages::inherited::TASK_LOGIN) };
    }
    if command.outlives_its_caller() {
        let first_after_stdio = libc::STDERR_FILENO + 1;
        // SAFETY: this process has opened no file yet, so no Rust value owns one of these descriptors.
        unsafe { libc::syscall(libc::SYS_close_range, first_after_stdio, libc::c_uint::MAX, 0) };
    }
    let passes_code_on = command.passes_exit_code_on();
    let code = dispatch(&global, command).unwrap_or_else(|failure| {
        print::note(&failure.message);
        if global.json {
            print::json(&failure.as_json());
        }
        if passes_code_on { exit::BROKEN } else { failure.exit }
    });
    if lacks_task_login && code != exit::DONE && !passes_code_on && global.target().is_local() {
        print::note("inside a task, only the commands that any user may give reach the task's own cluster");
    }
    keyboard::die_if_interrupted(code);
    process::exit(code.into())
}

/// A panic means a broken invariant, and actix would let the process live on without the actor.
fn end_on_panic() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        report(info);
        process::exit(exit::BROKEN.into());
    }));
}

fn dispatch(global: &Global, command: Command) -> Outcome {
    match command {
        Command::Up(args) => block_on(operate::up(global, &args)),
        Command::Down => block_on(operate::down(global)),
        Command::Run(args) => block_on(jobs::run(global, &args)),
        Command::Submit(args) => block_on(jobs::submit(global, &args)),
        Command::Wait(args) => block_on(jobs::wait(global, &args)),
        Command::Ps(args) => block_on(show::ps(global, &args)),
        Command::Status(args) => block_on(show::status(global, &args)),
        Command::Logs(args) => block_on(jobs::logs(global, &args)),
        Command::Cancel(args) => block_on(jobs::cancel(global, &args)),
        Command::Exec(args) => block_on(jobs::exec(global, &args)),
        Command::RemoteShell(args) => block_on(jobs::remote_shell(global, &args)),
        Command::Retry(args) => block_on(jobs::retry(global, &args)),
        Command::Signal(args) => block_on(jobs::signal(global, &args)),
        Command::Suspend(args) => block_on(jobs::suspend(global, &args)),
        Command::Continue(args) => block_on(jobs::resume(global, &args)),
        Command::Requeue(args) => block_on(jobs::requeue(global, &args)),
        Command::Update(args) => block_on(jobs::update(global, &args)),
        Command::Resize(args) => block_on(jobs::resize(global, &args)),
        Command::Sizes(args) => block_on(jobs::sizes(global, &args)),
        Command::Why(args) => block_on(show::why(global, &args)),
        Command::Nodes => block_on(show::nodes(global)),
        Command::Node(command) => block_on(capacity::node(global, &command)),
        Command::Hold(args) => block_on(capacity::hold(global, &args)),
        Command::Release(args) => block_on(capacity::release(global, &args)),
        Command::Queues => block_on(sharing::queues(global)),
        Command::Queue(command) => block_on(sharing::queue(global, &command)),
        Command::Usage(args) => block_on(show::usage(global, &args)),
        Command::Profiles => block_on(sharing::profiles(global)),
        Command::Profile(command) => block_on(sharing::profile(global, &command)),
        Command::Events(args) => block_on(show::events(global, &args)),
        Command::Top(args) => block_on(show::top(global, &args)),
        Command::Deploy(command) => operate::deploy(global, &command),
        Command::Upgrade(command) => block_on(operate::upgrade(global, &command)),
        Command::Backup(args) => block_on(operate::backup(global, &args)),
        Command::Restore(args) => block_on(operate::restore(global, &args)),
        Command::Doctor(args) => block_on(operate::doctor(global, &args)),
        Command::Slurm(command) => slurm::slurm(global, &command),
        Command::NatsEnv => shell::nats_env(global),
        Command::Completions { shell } => shell::completions(shell, Cli::command()),
        Command::ManPages { folder } => operate::man_pages(&folder, Cli::command()),
        Command::Simulate(args) => operate::simulate(global, &args),
        Command::Bench(args) => block_on(operate::bench(global, &args)),
        Command::Serve(args) => operate::serve(global, &args),
    }
}

fn block_on(command: impl Future<Output = Outcome>) -> Outcome {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| Failure::broken(format!("cannot start tokio's runtime: {error}")))?;
    let outcome = runtime.block_on(command);
    // Dropping the runtime would wait for a thread that is blocked on a full pipe.
    std::mem::forget(runtime);
    outcome
}

fn wrong_usage(error: &clap::Error) -> ! {
    if !error.use_stderr() {
        error.exit();
    }
    _ = error.print();
    let flags: Vec<_> = env::args_os().take_while(|arg| arg != "--").collect();
    if flags.iter().any(|flag| flag == "--json") {
        let text = error.to_string();
        let problem = text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
        print::json(&Failure::usage(problem).as_json());
    }
    let command = flags.iter().find(|flag| Cli::command().find_subcommand(flag).is_some());
    let has_user_command = flags.len() < env::args_os().count();
    let passes_code_on = match command.and_then(|command| command.to_str()) {
        Some("run" | "exec") => true,
        Some("hold") => has_user_command,
        _ => false,
    };
    let code = if passes_code_on { exit::BROKEN } else { exit::USAGE };
    process::exit(code.into())
}
