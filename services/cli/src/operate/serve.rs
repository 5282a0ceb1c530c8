//! `neap serve`.

use std::{
    env,
    io::{self, IsTerminal},
    path::PathBuf,
};

use clap::{Args, ValueEnum};
use neap_messages::{PeerName, subject::Role};
use neap_ops::serve::{self, Options};
use tracing_subscriber::{filter::Targets, prelude::*};

use crate::{
    failure::{Failure, Outcome, exit},
    global::Global,
};

#[derive(Args)]
pub struct ServeArgs {
    /// The service to run
    service: Service,
    /// A TOML file of settings
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// This node's or service's name [default: the host's]
    #[arg(long)]
    name: Option<PeerName>,
    /// For a keeper: exit when there has been no agent and no task for a while
    #[arg(long, hide = true)]
    until_idle: bool,
    /// For a keeper: say whether this program can take over the state on standard input
    #[arg(long, hide = true)]
    check_handover: bool,
    /// For a keeper: carry on from the state that the keeper before this exec left in this descriptor
    #[arg(long, hide = true, value_name = "FD", value_parser = clap::value_parser!(i32).range(3..))]
    take_over: Option<i32>,
}

impl ServeArgs {
    /// A keeper that takes over is not new: it needs the files that its process had open.
    pub fn is_new_keeper(&self) -> bool {
        self.service == Service::Keeper && self.take_over.is_none()
    }
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Service {
    /// Scheduler, planner, master and admin together
    Control,
    Scheduler,
    Planner,
    Master,
    Admin,
    /// A node's agent, which starts a keeper if there is none
    Node,
    /// The parent of a node's tasks
    Keeper,
    /// Fetches one image for a node's agent
    #[value(hide = true)]
    Puller,
}

pub fn serve(global: &Global, args: &ServeArgs) -> Outcome {
    let service = match args.service {
        Service::Control => serve::Service::Control(&[Role::Scheduler, Role::Planner, Role::Master, Role::Admin]),
        Service::Scheduler => serve::Service::Control(&[Role::Scheduler]),
        Service::Planner => serve::Service::Control(&[Role::Planner]),
        Service::Master => serve::Service::Control(&[Role::Master]),
        Service::Admin => serve::Service::Control(&[Role::Admin]),
        Service::Node => serve::Service::Node,
        Service::Keeper => serve::Service::Keeper { until_idle: args.until_idle },
        Service::Puller => {
            neap_images::puller::run().map_err(Failure::broken)?;
            return Ok(exit::DONE);
        }
    };
    start_logging(global.json)?;
    if args.service == Service::Keeper && args.check_handover {
        serve::check_handover().map_err(neap_ops::Error::from)?;
        return Ok(exit::DONE);
    }
    if args.service == Service::Keeper
        && let Some(state) = args.take_over
    {
        // SAFETY: this process has opened no file since its exec.
        unsafe { serve::take_over(state) }.map_err(neap_ops::Error::from)?;
        return Ok(exit::DONE);
    }
    serve::serve(Options { service, config: args.config.clone(), name: args.name.clone(), target: global.target() })?;
    Ok(exit::DONE)
}

fn start_logging(json: bool) -> Result<(), Failure> {
    let filter = env::var("NEAP_LOG").unwrap_or("neap=info".into());
    let filter: Targets = filter.parse().map_err(|error| Failure::usage(format!("NEAP_LOG is {filter:?}: {error}")))?;
    let lines = tracing_subscriber::fmt::layer().with_writer(|| serve::Stderr).with_ansi(io::stderr().is_terminal());
    let lines = if json { lines.json().boxed() } else { lines.boxed() };
    tracing_subscriber::registry().with(lines).with(filter).init();
    Ok(())
}
