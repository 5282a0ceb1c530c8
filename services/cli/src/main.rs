//! The `neap` binary: the command line, the local cluster, and every service.

mod args;
mod bench;
mod capacity;
mod client;
mod deploy;
mod doctor;
mod failure;
mod jobs;
mod local;
mod pair;
mod private;
mod serve;
mod sharing;
mod shell;
mod show;
mod simulate;
mod text_file;

use std::{env, ffi::OsString, panic, process};

use clap::{CommandFactory, Parser};

use crate::{
    args::{Cli, Command, Global},
    client::Client,
    failure::{Failure, Outcome, exit},
};

/// The C library's allocator takes an eighth of a busy scheduler's time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    end_on_panic();
    for name in ["NEAP_URL", "NEAP_CREDS", "NEAP_CLUSTER", "NEAP_NODE_SOCKET"] {
        if env::var_os(name).is_some_and(|value| value.is_empty()) {
            // SAFETY: there is no other thread yet.
            unsafe { env::remove_var(name) };
        }
    }
    let Cli { global, command } = Cli::try_parse().unwrap_or_else(|error| wrong_usage(&error));
    if command.outlives_its_caller() {
        // SAFETY: nothing in this process has opened a file yet, so nothing owns one of these.
        unsafe { libc::syscall(libc::SYS_close_range, 3, libc::c_uint::MAX, 0) };
    }
    let passes_code_on =
        matches!(command, Command::Run(_)) || matches!(&command, Command::Hold(args) if !args.command.is_empty());
    let code = dispatch(&global, command).unwrap_or_else(|failure| {
        failure.report(global.json);
        if passes_code_on { exit::BROKEN } else { failure.exit }
    });
    // Does not wait for a thread that is blocked on a full pipe.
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
        Command::Serve(args) => serve::serve(global, &args),
        Command::Simulate(args) => simulate::simulate(global, &args),
        Command::Deploy(command) => deploy::deploy(global, &command),
        Command::Doctor(args) => block_on(doctor::doctor(global, &args)),
        Command::NatsEnv => shell::nats_env(global),
        Command::Completions { shell } => shell::completions(shell),
        Command::Bench(args) => connected(global, async |client| bench::bench(client, &args).await),
        Command::Top(args) => connected(global, async |client| show::top(client, &args).await),
        Command::Up(args) => block_on(local::up(global, &args)),
        Command::Down => block_on(local::down(global)),
        Command::Run(args) => block_on(jobs::run(global, &args)),
        Command::Submit(args) => block_on(jobs::submit(global, &args)),
        Command::Wait(args) => connected(global, async |client| jobs::wait(client, &args).await),
        Command::Cancel(args) => connected(global, async |client| jobs::cancel(client, &args).await),
        Command::Resize(args) => block_on(jobs::resize(global, &args)),
        Command::Logs(args) => connected(global, async |client| jobs::logs(client, &args).await),
        Command::Ps(args) => connected(global, async |client| show::ps(client, &args).await),
        Command::Status(args) => connected(global, async |client| show::status(client, &args).await),
        Command::Why(args) => connected(global, async |client| show::why(client, &args).await),
        Command::Nodes => connected(global, show::nodes),
        Command::Node(command) => block_on(capacity::node(global, &command)),
        Command::Retry { job } => connected(global, async |client| jobs::retry(client, job).await),
        Command::Queues => connected(global, sharing::queues),
        Command::Queue(command) => connected(global, async |client| sharing::queue(client, &command).await),
        Command::Profiles => connected(global, sharing::profiles),
        Command::Profile(command) => connected(global, async |client| sharing::profile(client, &command).await),
        Command::Hold(args) => block_on(capacity::hold(global, &args)),
        Command::Release(args) => block_on(capacity::release(global, &args)),
        Command::Events(args) => connected(global, async |client| show::events(client, &args).await),
    }
}

fn connected(global: &Global, command: impl AsyncFnOnce(&Client) -> Outcome) -> Outcome {
    block_on(async { command(&Client::connect(global).await?).await })
}

fn block_on(command: impl Future<Output = Outcome>) -> Outcome {
    let system = actix::System::new();
    let outcome = system.block_on(command);
    std::mem::forget(system);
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
        show::json(&Failure::usage(problem).as_json());
    }
    let command = flags.iter().find(|flag| Cli::command().find_subcommand(flag).is_some());
    let runs_one = |command: &OsString| command == "run" || (command == "hold" && flags.len() < env::args_os().count());
    process::exit(if command.is_some_and(runs_one) { exit::BROKEN } else { exit::USAGE }.into())
}
