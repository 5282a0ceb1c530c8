//! `neap deploy`.

use std::path::{Path, PathBuf};

use clap::{Args, Subcommand, ValueEnum, builder::NonEmptyStringValueParser};
use neap_messages::{PeerName, subject::Role};
use neap_ops::deploy::{
    self, AUTHORITY_DAYS, DATA_DIR, Host, Instructions, Options, SERVER_DAYS,
    rotate::{self, Renewal},
};
use serde_json::json;

use super::deploy_rotate::RotateArgs;
use crate::{
    failure::{Failure, Outcome, exit},
    global::Global,
    print,
};

#[derive(Subcommand)]
pub enum DeployCommand {
    /// Write a folder for each host and each person
    Init(Box<InitArgs>),
    /// Give more nodes or people a login, or add servers
    Add(Change),
    /// Take logins or a server away
    Remove(Change),
    /// Put another host in the place of a server, while tasks run on
    Replace(ReplaceArgs),
    /// Change passwords or certificates in stages, while tasks run on
    Rotate(RotateArgs),
    /// Put the credentials that nsc has issued into the files of hosts and people; nsc.sh runs this
    Import(Folder),
    /// Write this version's units, installers and NATS permissions; passwords, certificates and settings are kept
    Refresh(Folder),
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
    /// They are in operator mode: write a script that has nsc issue each login in this account
    #[arg(long, value_name = "ACCOUNT", requires = "existing", conflicts_with = "servers", value_parser = NonEmptyStringValueParser::new())]
    nsc: Option<String>,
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
    validity: Validity,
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
pub struct ReplaceArgs {
    #[arg(value_parser = ["server"])]
    kind: String,
    /// The server that leaves. It may be down
    old: Host,
    /// The host that takes its place, also for the control services
    new: Host,
    #[command(flatten)]
    validity: Validity,
    #[command(flatten)]
    folder: Folder,
}

#[derive(Args)]
pub struct Validity {
    /// How many days new certificates of servers last
    #[arg(long, default_value_t = SERVER_DAYS, value_parser = clap::value_parser!(u16).range(1..i64::from(AUTHORITY_DAYS)))]
    pub days: u16,
}

#[derive(Args)]
pub struct Folder {
    /// The folder that holds it all. Keep it: it has every password
    #[arg(long, default_value = "neap-deploy")]
    dir: PathBuf,
}

/// What can be added and removed.
#[derive(Clone, Copy, ValueEnum)]
enum Kind {
    Node,
    User,
    Operator,
    /// Can only read
    Monitor,
    /// A planner of your own
    Planner,
    /// A host that runs NATS, beside three others
    Server,
}

impl Kind {
    /// A server has no login.
    fn role(self) -> Option<Role> {
        match self {
            Self::Node => Some(Role::Node),
            Self::User => Some(Role::User),
            Self::Operator => Some(Role::Operator),
            Self::Monitor => Some(Role::Monitor),
            Self::Planner => Some(Role::Planner),
            Self::Server => None,
        }
    }
}

pub fn hosts(names: &[PeerName]) -> Result<Vec<Host>, Failure> {
    names.iter().map(|name| name.as_str().parse().map_err(Failure::usage)).collect()
}

impl Change {
    fn add(&self, dir: &Path) -> Result<Instructions, Failure> {
        Ok(match self.kind.role() {
            Some(role) => deploy::add(dir, role, &self.names)?,
            None => rotate::begin(dir, &Renewal::AddServers(hosts(&self.names)?), SERVER_DAYS)?,
        })
    }

    fn remove(&self, dir: &Path) -> Result<Instructions, Failure> {
        if let Some(role) = self.kind.role() {
            return Ok(deploy::remove(dir, role, &self.names)?);
        }
        let [host] = &hosts(&self.names)?[..] else {
            return Err(Failure::usage("remove one server at a time, so that each stream keeps two copies"));
        };
        Ok(rotate::begin(dir, &Renewal::RemoveServer(host.clone()), SERVER_DAYS)?)
    }
}

impl InitArgs {
    fn options(&self, global: &Global) -> Options {
        Options {
            cluster: global.cluster.clone().unwrap_or_default(),
            servers: self.servers.clone(),
            existing: self.existing.clone(),
            ca: self.ca.clone(),
            nsc_account: self.nsc.clone(),
            control: self.control.clone(),
            nodes: self.nodes.clone(),
            users: self.users.clone(),
            operators: self.operators.clone(),
            port: self.port,
            data_dir: self.data_dir.clone(),
            days: self.validity.days,
        }
    }
}

impl DeployCommand {
    fn folder(&self) -> &Folder {
        match self {
            Self::Init(args) => &args.folder,
            Self::Add(change) | Self::Remove(change) => &change.folder,
            Self::Replace(args) => &args.folder,
            Self::Rotate(args) => &args.folder,
            Self::Refresh(folder) | Self::Import(folder) => folder,
        }
    }

    /// The logins that this command makes, and that can run tasks.
    fn new_users(&self) -> Vec<&PeerName> {
        match self {
            Self::Init(args) => args.users.iter().chain(&args.operators).collect(),
            Self::Add(change) if matches!(change.kind, Kind::User | Kind::Operator) => change.names.iter().collect(),
            _ => Vec::new(),
        }
    }
}

pub fn deploy(global: &Global, command: &DeployCommand) -> Outcome {
    crate::block_on(run(global, command))
}

async fn run(global: &Global, command: &DeployCommand) -> Outcome {
    let dir = &command.folder().dir;
    let instructions = match command {
        DeployCommand::Init(args) => deploy::init(dir, &args.options(global))?,
        DeployCommand::Add(change) => change.add(dir)?,
        DeployCommand::Remove(change) => change.remove(dir)?,
        DeployCommand::Replace(ReplaceArgs { old, new, validity, .. }) => {
            rotate::begin(dir, &Renewal::ReplaceServer { old: old.clone(), new: new.clone() }, validity.days)?
        }
        DeployCommand::Rotate(args) => args.run(dir).await?,
        DeployCommand::Import(_) => deploy::import(dir)?,
        DeployCommand::Refresh(_) => return refresh(global, dir),
    };
    for warning in command.new_users().into_iter().filter_map(deploy::warning_for_user) {
        print::warning(&warning);
    }
    if global.json {
        print::json(
            &json!({ "dir": dir, "steps": instructions.steps, "stage": instructions.stage, "hosts": instructions.hosts }),
        );
    } else {
        print_instructions(&instructions);
    }
    Ok(exit::DONE)
}

fn refresh(global: &Global, dir: &Path) -> Outcome {
    let (changes, instructions) = deploy::refresh(dir)?;
    if global.json {
        print::json(&json!({
            "dir": dir,
            "changed": changes.changed,
            "replaced_in": changes.replaced_in,
            "steps": instructions.steps,
        }));
        return Ok(exit::DONE);
    }
    if changes.changed.is_empty() {
        print::note(&format!("The files in {} are up to date.", dir.display()));
    }
    for path in &changes.changed {
        print::note(&format!("Wrote {}.", dir.join(path).display()));
    }
    if let Some(folder) = &changes.replaced_in {
        print::note(&format!("The replaced files are in {}. Carry over any edits of your own.", folder.display()));
    }
    print_instructions(&instructions);
    Ok(exit::DONE)
}

fn print_instructions(instructions: &Instructions) {
    if let Some(account) = &instructions.account {
        print::line(account);
    }
    for step in &instructions.steps {
        print::note(step);
    }
}
