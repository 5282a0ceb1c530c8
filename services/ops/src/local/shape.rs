//! The options of a local cluster.

use std::{fs, path::PathBuf};

use neap_keeper::machine;
use neap_messages::{Cpu, Memory, Millis, NodeName, capacity::Lending, resize::SizeRange, text::Typed};
use serde::{Deserialize, Serialize};

use crate::{config::Listen, error::Error, local_dir::LocalDir, private::write_private};

/// The options of `neap up`. Each has a default.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Shape {
    /// How many agents there are. The default is one.
    pub nodes: Option<u16>,
    /// The CPUs that each node offers. By default the nodes split the machine.
    pub cpu: Option<Cpu>,
    /// The memory that each node offers.
    pub mem: Option<Memory>,
    pub heartbeat: Option<Millis>,
    /// Whether the machine's other programs get CPU and disk first.
    pub yields: Option<bool>,
    pub no_cgroups: bool,
    /// The default is a free port on loopback. It is stored as text, so that "off" differs from the default.
    pub dashboard: Option<Typed<Listen>>,
}

impl Shape {
    /// Returns the options with which the cluster in `dir` was last started.
    pub(super) fn load(dir: &LocalDir) -> Option<Self> {
        serde_json::from_slice(&fs::read(file(dir)).ok()?).ok()
    }

    pub(super) fn save(&self, dir: &LocalDir) -> Result<(), Error> {
        write_private(&file(dir), &serde_json::json!(self).to_string())
    }

    pub(super) fn node_names(&self) -> impl ExactSizeIterator<Item = NodeName> {
        let name = |number| format!("node-{number}").parse().expect("digits are valid in a name");
        (1..=self.nodes.unwrap_or(1)).map(name)
    }
}

fn file(dir: &LocalDir) -> PathBuf {
    dir.run_file("options.json")
}

/// Gives each of several nodes an equal part of the machine, unless their size is named. A lone node gets no size, so its
/// offer follows the machine's size while it runs.
///
/// A task of the default size must fit on each node. CPU time can be shared, so for that the parts may overlap.
pub fn split_machine(shape: &Shape) -> Result<Shape, Error> {
    let nodes = shape.node_names().len() as u64;
    let mut shape = shape.clone();
    if nodes <= 1 {
        return Ok(shape);
    }
    let machine = Lending::default().offered(&machine::physical()?);
    let default_task = SizeRange::default().least;
    shape.cpu.get_or_insert(Cpu(machine.cpu.0 / nodes).max(default_task.cpu));
    if shape.mem.is_none() {
        let part = Memory::mib(machine.mem.0 / nodes / Memory::mib(1).0);
        if part < default_task.mem {
            return Err(Error::usage(format!(
                "each of {nodes} nodes would have {part} of memory, and a task takes {} by default: start fewer nodes, \
                 or give --mem",
                default_task.mem
            )));
        }
        shape.mem = Some(part);
    }
    Ok(shape)
}
