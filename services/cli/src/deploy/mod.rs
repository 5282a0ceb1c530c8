//! `neap deploy`: the files for a cluster of several machines. It only writes them; copying and starting are the operator's.

mod authority;
mod folders;
mod nats;
mod plan;

use std::{
    fs::{self, File},
    path::PathBuf,
};

use clap::{Args, Subcommand};
use neap_messages::{Code, PeerName};
use serde_json::json;

use self::plan::{Host, Kind, Plan};
use crate::{
    args::Global,
    failure::{Failure, Outcome, exit},
    show,
};

pub const DATA_DIR: &str = "/var/lib/neap";
/// In the data folder.
pub const SOCKET: &str = "agent.sock";

#[derive(Subcommand)]
pub enum DeployCommand {
    /// Write a folder for each host and each person
    Init(Box<InitArgs>),
    /// Give more nodes or people a login
    Add(Change),
    /// Take logins away
    Remove(Change),
}

#[derive(Args)]
pub struct InitArgs {
    /// Hosts for NATS: one, or three to survive the loss of one
    #[arg(long, value_name = "HOSTS", value_delimiter = ',', required_unless_present = "existing")]
    servers: Vec<Host>,
    /// Use NATS servers that already run at these addresses, and print what to add to them
    #[arg(long, value_name = "URLS", value_delimiter = ',', conflicts_with = "servers", requires = "control")]
    existing: Vec<String>,
    /// The certificate of the authority that signed theirs, if it is not a public one
    #[arg(long, value_name = "FILE", requires = "existing", conflicts_with = "servers")]
    ca: Option<PathBuf>,
    /// Hosts for scheduler, planner, master and admin [default: the first two servers]
    #[arg(long, value_name = "HOSTS", value_delimiter = ',')]
    control: Vec<Host>,
    /// Hosts that run tasks
    #[arg(long, value_name = "HOSTS", value_delimiter = ',')]
    nodes: Vec<Host>,
    /// People who run jobs, by their Unix accounts on the nodes
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    users: Vec<PeerName>,
    /// People who also change nodes and queues, and other people's jobs [default: you]
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    operators: Vec<PeerName>,
    /// The port of NATS for clients. Servers reach each other 2000 above it
    #[arg(long, default_value_t = 4222, value_parser = clap::value_parser!(u16).range(1..=63535))]
    port: u16,
    /// Where hosts keep their state
    #[arg(long, value_name = "PATH", default_value = DATA_DIR)]
    data_dir: String,
    #[command(flatten)]
    folder: Folder,
}

#[derive(Args)]
pub struct Change {
    kind: Kind,
    #[arg(required = true, value_delimiter = ',')]
    names: Vec<PeerName>,
    #[command(flatten)]
    folder: Folder,
}

#[derive(Args)]
struct Folder {
    /// The folder that holds it all. Keep it: it has every password
    #[arg(long, default_value = "neap-deploy")]
    dir: PathBuf,
}

pub fn deploy(global: &Global, command: &DeployCommand) -> Outcome {
    // Two changes at once would each write the file without the other's.
    let _turn = match command {
        DeployCommand::Add(change) | DeployCommand::Remove(change) => {
            File::open(&change.folder.dir).and_then(|dir| dir.lock().map(|()| dir)).ok()
        }
        DeployCommand::Init(_) => None,
    };
    let (plan, dir, mut steps) = match command {
        DeployCommand::Init(args) => init(global, args)?,
        DeployCommand::Add(change) => add(change)?,
        DeployCommand::Remove(change) => remove(change)?,
    };
    let (accounts, first) =
        (dir.join(nats::ACCOUNTS), if matches!(command, DeployCommand::Remove(_)) { steps.len() } else { 0 });
    if plan.servers.is_empty() {
        steps.insert(
            first,
            format!(
                "Put this account, which is also in {}, into `accounts {{ … }}` on each NATS server, and reload it.",
                accounts.display()
            ),
        );
    } else if !matches!(command, DeployCommand::Init(_)) {
        let servers: Vec<String> = plan.servers.iter().map(Host::to_string).collect();
        steps.insert(first,
            format!(
                "Copy {1} to {0}. There: `install -m 640 -g neap-nats accounts.conf /etc/neap/ && systemctl reload neap-nats`.",
                servers.join(", "),
                accounts.display()
            ),
        );
    }
    if global.json {
        show::json(&json!({ "dir": dir, "steps": steps }));
    } else {
        plan.servers.is_empty().then(|| show::line(&nats::account(&plan)));
        steps.iter().for_each(|step| show::note(step));
    }
    Ok(exit::DONE)
}

/// The plan, where it is, and what the operator must do next.
type Written<'a> = Result<(Plan, &'a PathBuf, Vec<String>), Failure>;

fn init<'a>(global: &Global, args: &'a InitArgs) -> Written<'a> {
    let dir = &args.folder.dir;
    if fs::read_dir(dir).is_ok_and(|mut entries| entries.next().is_some()) {
        let advice = "change it with `neap deploy add` and `remove`, or give another --dir";
        return Err(Code::Conflict.because(format!("{} is not empty: {advice}", dir.display())).into());
    }
    let plan = Plan::new(global.cluster.clone().unwrap_or_default(), args)?;
    folders::write(dir, &plan)?;
    let mut steps = vec![
        format!(
            "Put neap on each host, and nats-server on the servers. Copy {}/hosts/HOST there, and run its install.sh as root.",
            dir.display()
        ),
        format!(
            "Give each person their file in {}/people. With NEAP_CREDS set to it, `neap doctor` checks the result.",
            dir.display()
        ),
    ];
    if plan.servers.is_empty() && plan.replicas() == 1 {
        steps.push("With fewer than three addresses, the journal has one copy. For three, set `replicas = 3` in each control.toml first.".into());
    }
    Ok((plan, dir, steps))
}

fn add(Change { kind, names, folder: Folder { dir } }: &Change) -> Written<'_> {
    let mut plan = Plan::load(dir)?;
    if matches!(kind, Kind::Node) {
        names.iter().try_for_each(|name| name.as_str().parse::<Host>().map(drop)).map_err(Failure::usage)?;
    }
    names.iter().try_for_each(|name| plan.add(kind.login(name)))?;
    folders::write(dir, &plan)?;
    let step = |name| match kind {
        Kind::Node => format!("Copy {} to {name}, and run its install.sh as root.", folders::host(dir, name).display()),
        _ => format!("Give {name} {}.", folders::credentials(dir, &kind.login(name)).display()),
    };
    Ok((plan, dir, names.iter().map(step).collect()))
}

fn remove(Change { kind, names, folder: Folder { dir } }: &Change) -> Written<'_> {
    let mut plan = Plan::load(dir)?;
    names.iter().try_for_each(|name| plan.remove(&kind.login(name)))?;
    folders::write(dir, &plan)?;
    names.iter().for_each(|name| _ = fs::remove_file(folders::credentials(dir, &kind.login(name))));
    let step = |name| match kind {
        Kind::Node => {
            format!("First `neap node drain {name}`, and there `systemctl disable --now neap-node neap-keeper`.")
        }
        _ => format!("Jobs of {name} run on until they end or are cancelled."),
    };
    Ok((plan, dir, names.iter().map(step).collect()))
}
