//! A service's settings file.

mod gpus;

use std::{
    collections::BTreeMap,
    fmt,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    num::{NonZeroU32, NonZeroU64, NonZeroUsize},
    path::{Path, PathBuf},
    str::FromStr,
};

use neap_keeper::{NodeDir, RunAs};
use neap_messages::{
    Address, BadValue, ClusterName, Code, Cpu, Label, Memory, Millis, NodeName, PeerName, Refusal, ResourceName,
    capacity::{Bandwidth, Grace, Lending},
    harvest::{Oversubscription, Ratio},
    protection::{CacheReserve, NeighbourName, Protection},
    text::Typed,
};
use neap_node::{
    ImageSettings,
    agent::{HealthCheck, Switches},
};
use serde::{Deserialize, Serialize};

pub use self::gpus::GpuId;
pub(crate) use self::gpus::visible as visible_gpus;
use crate::{
    error::Error,
    local_dir::LocalDir,
    text_file::{Switch, Toml},
};

const SHORTEST_HEARTBEAT: Millis = Millis(100);
const DEFAULT_HEARTBEAT: Millis = Millis::secs(1);
const DEFAULT_HEALTH_CHECK_EVERY: Millis = Millis::secs(30);
const DEFAULT_HEALTH_CHECK_TIMEOUT: Millis = Millis::secs(10);
const SHORTEST_HEALTH_CHECK_TIME: Millis = Millis::secs(1);
const SMALLEST_LOG_CAP: Memory = Memory::mib(1);
const DEFAULT_LOG_CAP: Memory = Memory::mib(16);
const DEFAULT_LOG_TOTAL: Memory = Memory::gib(2);
const DEFAULT_IMAGE_CACHE: Memory = Memory::gib(50);
const DEFAULT_CDI_FOLDERS: [&str; 2] = ["/etc/cdi", "/var/run/cdi"];

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Config {
    pub url: Option<String>,
    pub creds: Option<PathBuf>,
    pub cluster: Option<ClusterName>,
    pub name: Option<PeerName>,
    pub control: Option<ControlConfig>,
    pub node: Option<NodeConfig>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct ControlConfig {
    pub replicas: Option<NonZeroUsize>,
    pub node_timeout: Option<Typed<Millis>>,
    pub history_jobs: Option<NonZeroUsize>,
    pub snapshot_every: Option<NonZeroU64>,
    pub max_jobs: Option<NonZeroUsize>,
    pub command_rate: Option<NonZeroU32>,
    pub dashboard: Option<Typed<Listen>>,
    pub store_dir: Option<PathBuf>,
}

/// An address to listen on, or none.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Listen(pub Option<SocketAddr>);

impl Listen {
    pub const USUAL: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 7327);
    pub const ANY_LOCAL_PORT: Self = Self(Some(SocketAddr::new(Self::USUAL.ip(), 0)));
}

impl FromStr for Listen {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        if text == "off" {
            return Ok(Self(None));
        }
        let advice = format!("write it like {}, or write off", Self::USUAL);
        let address = text.parse().map_err(|_| BadValue::new(text, "an address to listen on", advice))?;
        Ok(Self(Some(address)))
    }
}

impl fmt::Display for Listen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.map_or("off".into(), |address| address.to_string()))
    }
}

/// Whose account a task gets.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Whom {
    Submitter,
    Agent,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct NodeConfig {
    pub dir: Option<PathBuf>,
    pub address: Option<Address>,
    pub cpu: Option<Typed<Cpu>>,
    pub mem: Option<Typed<Exact>>,
    pub resource: Option<BTreeMap<ResourceName, u32>>,
    pub gpus: Option<Vec<Typed<GpuId>>>,
    pub label: Option<BTreeMap<Label, Typed<Label>>>,
    pub follow: Option<Switch>,
    pub margin_mem: Option<Typed<Exact>>,
    pub floor_mem: Option<Typed<Exact>>,
    pub floor_cpu: Option<Typed<Cpu>>,
    #[serde(rename = "yield")]
    pub yields: Option<Switch>,
    pub default_grace: Option<Grace>,
    pub admit: Option<Typed<Ratio>>,
    pub admit_cpu: Option<Typed<Ratio>>,
    pub admit_mem: Option<Typed<Ratio>>,
    pub reclaim: Option<Typed<Ratio>>,
    pub reclaim_cpu: Option<Typed<Ratio>>,
    pub reclaim_mem: Option<Typed<Ratio>>,
    pub warmup: Option<Typed<Millis>>,
    pub protect: Option<Neighbours>,
    pub reserve_cache: Option<Typed<CacheReserve>>,
    pub disk_limit: Option<Typed<Exact>>,
    pub max_stop_timeout: Option<Typed<Millis>>,
    pub max_processes: Option<NonZeroU32>,
    pub private_shm: Option<Switch>,
    pub scratch: Option<Switch>,
    pub disk_bandwidth: Option<Typed<Exact>>,
    pub network_bandwidth: Option<Typed<Exact>>,
    pub measure_machine: Option<bool>,
    pub measure_containers: Option<bool>,
    pub local_changes: Option<bool>,
    pub socket: Option<PathBuf>,
    pub allow_users: Option<Vec<String>>,
    pub allow_groups: Option<Vec<String>>,
    pub run_as: Option<Whom>,
    pub allow_root: Option<bool>,
    pub heartbeat: Option<Typed<Millis>>,
    pub health_check: Option<String>,
    pub health_check_every: Option<Typed<Millis>>,
    pub health_check_timeout: Option<Typed<Millis>>,
    pub cgroups: Option<bool>,
    pub start_keeper: Option<bool>,
    pub log_cap: Option<Typed<Exact>>,
    pub log_total: Option<Typed<Exact>>,
    pub image_cache: Option<Typed<Exact>>,
    pub image_limit: Option<Typed<Exact>>,
    pub cdi_folders: Option<Vec<PathBuf>>,
}

/// One neighbour, or a list of them.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "write a unit's name like \"postgresql\", or a list of such names")]
pub enum Neighbours {
    One(NeighbourName),
    Several(Vec<NeighbourName>),
}

/// Memory that is written without rounding.
#[derive(Clone, Copy, PartialEq)]
pub struct Exact(pub Memory);

impl FromStr for Exact {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        text.parse().map(Self)
    }
}

impl fmt::Display for Exact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.exact())
    }
}

/// Parses the time between a node's heartbeats.
pub fn heartbeat(text: &str) -> Result<Millis, BadValue> {
    let interval = text.parse()?;
    if interval < SHORTEST_HEARTBEAT {
        return Err(BadValue::new(text, "a time between heartbeats", format!("give at least {SHORTEST_HEARTBEAT}")));
    }
    Ok(interval)
}

/// `admit` and `reclaim` hold for both CPU and memory, except where `own` has a ratio for one of them.
pub fn with_shared_ratios(own: Oversubscription, admit: Option<Ratio>, reclaim: Option<Ratio>) -> Oversubscription {
    Oversubscription {
        admit_cpu: own.admit_cpu.or(admit),
        admit_mem: own.admit_mem.or(admit),
        reclaim_cpu: own.reclaim_cpu.or(reclaim),
        reclaim_mem: own.reclaim_mem.or(reclaim),
        ..own
    }
}

impl Config {
    /// Reads a settings file. Paths in it are relative to its folder.
    pub fn load(path: &Path) -> Result<Self, Error> {
        let mut config: Self = Toml::read(path)?.parse()?;
        let file = std::path::absolute(path).map_err(Error::io("find", path))?;
        let resolve = |path: PathBuf| -> PathBuf { file.with_file_name(path).components().collect() };
        config.creds = config.creds.map(resolve);
        if let Some(control) = &mut config.control {
            control.store_dir = control.store_dir.take().map(resolve);
        }
        if let Some(node) = &mut config.node {
            node.dir = node.dir.take().map(resolve);
            node.socket = node.socket.take().map(resolve);
            node.cdi_folders = node.cdi_folders.take().map(|folders| folders.into_iter().map(resolve).collect());
        }
        Ok(config)
    }
}

impl ControlConfig {
    pub fn scheduler(&self) -> neap_scheduler::Settings {
        let default = neap_scheduler::Settings::default();
        neap_scheduler::Settings {
            node_timeout: self.node_timeout.map_or(default.node_timeout, |timeout| timeout.0.duration()),
            history_jobs: self.history_jobs.map_or(default.history_jobs, NonZeroUsize::get),
            max_jobs: self.max_jobs.map_or(default.max_jobs, NonZeroUsize::get),
        }
    }

    pub fn admin(&self) -> neap_admin::Settings {
        let default = neap_admin::Settings::default();
        neap_admin::Settings {
            snapshot_every: self.snapshot_every.map_or(default.snapshot_every, NonZeroU64::get),
            command_rate: self.command_rate.unwrap_or(default.command_rate),
        }
    }
}

impl NodeConfig {
    pub fn settings(&self, name: NodeName) -> Result<neap_node::Settings, Error> {
        let interval = self.heartbeat.map_or(DEFAULT_HEARTBEAT, |interval| interval.0);
        let log_cap = memory(self.log_cap).unwrap_or(DEFAULT_LOG_CAP);
        if log_cap < SMALLEST_LOG_CAP {
            return Err(Code::Invalid
                .because(format!("log-cap is {log_cap}: give at least {SMALLEST_LOG_CAP}"))
                .into());
        }
        let mut lending = self.lending();
        let gpu_devices = match &self.gpus {
            Some(listed) => Some(gpus::offer(listed, self.resource.as_ref(), &mut lending)?),
            None => gpus::visible(),
        };
        lending.oversubscription.validate()?;
        let protection = self.protection();
        protection.validate()?;
        let dir = match &self.dir {
            Some(dir) => NodeDir(dir.clone()),
            None => LocalDir::find()?.node(&name),
        };
        Ok(neap_node::Settings {
            run_as: self.account_for_tasks()?,
            socket: self.socket.clone().unwrap_or(dir.agent_socket()),
            dir,
            name,
            address: self.address.clone(),
            lending,
            protection,
            gpu_devices,
            bandwidth: Bandwidth { disk: memory(self.disk_bandwidth), network: memory(self.network_bandwidth) },
            switches: Switches {
                measure_machine: self.measure_machine.unwrap_or(true),
                measure_containers: self.measure_containers.unwrap_or(true),
                local_changes: self.local_changes.unwrap_or(true),
            },
            allow_users: self.allow_users.clone().unwrap_or_default(),
            allow_groups: self.allow_groups.clone().unwrap_or_default(),
            heartbeat: heartbeat(&interval.to_string()).map_err(|bad| Code::Invalid.because(bad.to_string()))?,
            health_check: self.health_check()?,
            cgroups: self.cgroups.unwrap_or(true),
            log_cap,
            log_total: memory(self.log_total).unwrap_or(DEFAULT_LOG_TOTAL),
            images: self.images(),
        })
    }

    fn images(&self) -> ImageSettings {
        let cache = memory(self.image_cache).unwrap_or(DEFAULT_IMAGE_CACHE);
        ImageSettings {
            cache,
            limit: memory(self.image_limit).unwrap_or(cache),
            cdi_folders: self.cdi_folders.clone().unwrap_or(DEFAULT_CDI_FOLDERS.map(PathBuf::from).to_vec()),
        }
    }

    fn lending(&self) -> Lending {
        let ratio = |value: Option<Typed<Ratio>>| value.map(|Typed(ratio)| ratio);
        let own = Oversubscription {
            admit_cpu: ratio(self.admit_cpu),
            admit_mem: ratio(self.admit_mem),
            reclaim_cpu: ratio(self.reclaim_cpu),
            reclaim_mem: ratio(self.reclaim_mem),
            warmup: self.warmup.map(|time| time.0),
        };
        let oversubscription = with_shared_ratios(own, ratio(self.admit), ratio(self.reclaim));
        Lending {
            cpu: self.cpu.map(|cpu| cpu.0),
            mem: memory(self.mem),
            counted: self
                .resource
                .iter()
                .flatten()
                .filter(|(_, count)| **count > 0)
                .map(|(name, count)| (name.clone(), u64::from(*count)))
                .collect(),
            labels: self.label.iter().flatten().map(|(key, value)| (key.clone(), Some(value.0.clone()))).collect(),
            follow: self.follow.map(|switch| switch.0),
            margin_mem: memory(self.margin_mem),
            floor_mem: memory(self.floor_mem),
            floor_cpu: self.floor_cpu.map(|cpu| cpu.0),
            yields: self.yields.map(|switch| switch.0),
            default_grace: self.default_grace,
            oversubscription,
        }
    }

    fn protection(&self) -> Protection {
        let mut protection = Protection::default();
        protection.protect = self.protect.clone().map(|neighbours| match neighbours {
            Neighbours::One(name) => vec![name],
            Neighbours::Several(names) => names,
        });
        protection.reserve_cache = self.reserve_cache.map(|reserve| reserve.0);
        protection.disk_limit = memory(self.disk_limit);
        protection.max_stop_timeout = self.max_stop_timeout.map(|timeout| timeout.0);
        protection.max_processes = self.max_processes;
        protection.private_shm = self.private_shm.map(|switch| switch.0);
        protection.scratch = self.scratch.map(|switch| switch.0);
        protection
    }

    fn health_check(&self) -> Result<Option<HealthCheck>, Refusal> {
        let every = self.health_check_every.map_or(DEFAULT_HEALTH_CHECK_EVERY, |time| time.0);
        let timeout = self.health_check_timeout.map_or(DEFAULT_HEALTH_CHECK_TIMEOUT, |time| time.0);
        for (key, time) in [("health-check-every", every), ("health-check-timeout", timeout)] {
            if time < SHORTEST_HEALTH_CHECK_TIME {
                return Err(
                    Code::Invalid.because(format!("{key} is {time}: give at least {SHORTEST_HEALTH_CHECK_TIME}"))
                );
            }
        }
        // In a file that was saved on Windows, the shell would take each carriage return for a part of a word.
        let command = self.health_check.as_ref().map(|command| command.replace("\r\n", "\n"));
        Ok(command.map(|command| HealthCheck { command, every, timeout }))
    }

    fn account_for_tasks(&self) -> Result<RunAs, Refusal> {
        let is_root = rustix::process::geteuid().is_root();
        match self.run_as {
            Some(Whom::Agent) => Ok(RunAs::Agent),
            _ if is_root => Ok(RunAs::Submitter { allow_root: self.allow_root.unwrap_or(false) }),
            None => Ok(RunAs::Agent),
            Some(Whom::Submitter) => Err(Code::Invalid.because(
                "only root can run tasks as their submitters: start the node as root, or set run-as = \"agent\"",
            )),
        }
    }
}

fn memory(setting: Option<Typed<Exact>>) -> Option<Memory> {
    setting.map(|Typed(Exact(memory))| memory)
}
