//! `sinfo`. Each queue is a partition, and has all the nodes.

use std::{collections::BTreeMap, rc::Rc};

use clap::Parser;
use neap_client::Client;
use neap_messages::{Cpu, Millis, QueueName, node::NodeState, view::NodeView};

use super::NULL;
use crate::{
    cluster,
    failure::{DONE, Failure, Outcome},
    options::{from_variables, getopt},
    print,
    request::gpu,
    submit::feature,
    syntax::{
        format::{Field, Format},
        hostlist,
        size::mib,
        time::{self, show_short},
    },
};

const DEFAULT_FORMAT: &str = "%#P %.5a %.10l %.6D %.6t %N";
const LONG_FORMAT: &str = "%#P %.5a %.10l %.10s %.4r %.8h %.10g %.6D %.11T %N";
const SUMMARY_FORMAT: &str = "%#P %.5a %.10l %.16F %N";
const NODE_FORMAT: &str = "%#N %.6D %.#P %6t";
const LONG_NODE_FORMAT: &str = "%#N %.6D %.#P %.11T %4c %.8z %.6m %.8d %.6w %.8f %20E";
/// The letters of the fields that sum up a line's nodes. Nodes share a line if all the other fields agree.
const SUM_LETTERS: &str = "ACDFN";

static FIELDS: [Field<Line>; 30] = [
    Field::new('a', "Available", "AVAIL", |_| "up".into()),
    Field::new('A', "NodeAI", "NODES(A/I)", |line| line.count_nodes()[..2].join("/")),
    Field::new('b', "Features_Act", "ACTIVE_FEATURES", |line| features(line.node())),
    Field::new('c', "CPUs", "CPUS", |line| cpus(line.node()).to_string()),
    Field::new('C', "CPUsState", "CPUS(A/I/O/T)", |line| line.count_cpus().join("/")),
    Field::new('d', "Disk", "TMP_DISK", |_| "0".into()),
    Field::new('D', "Nodes", "NODES", |line| line.nodes.len().to_string()),
    Field::new('e', "FreeMem", "FREE_MEM", |line| {
        mib(line.node().capacity.minus(&line.node().allocated).mem).to_string()
    }),
    Field::new('E', "Reason", "REASON", |line| line.node().set_aside.clone().unwrap_or("none".into())),
    Field::new('f', "Features", "AVAIL_FEATURES", |line| features(line.node())),
    Field::new('F', "NodeAIOT", "NODES(A/I/O/T)", |line| line.count_nodes().join("/")),
    Field::new('g', "Groups", "GROUPS", |_| "all".into()),
    Field::new('G', "Gres", "GRES", |line| gres(line.node())),
    Field::new('h', "OverSubscribe", "OVERSUBSCRIBE", |_| "NO".into()),
    Field::new('l', "Time", "TIMELIMIT", |line| line.partition.time_limit().map_or("infinite".into(), show_short)),
    Field::new('L', "DefaultTime", "DEFAULTTIME", |line| line.partition.time_limit().map_or("n/a".into(), show_short)),
    Field::new('m', "Memory", "MEMORY", |line| mib(line.node().offered.mem).to_string()),
    Field::new('n', "NodeHost", "HOSTNAMES", |line| line.node().name.to_string()),
    Field::new('N', "NodeList", "NODELIST", |line| node_list(&line.nodes)),
    Field::new('o', "NodeAddr", "NODE_ADDR", |line| address(line.node())),
    Field::new('p', "PriorityTier", "PRIO_TIER", |_| "1".into()),
    Field::new('P', "Partition", "PARTITION", |line| line.partition.marked_name()),
    Field::new('r', "Root", "ROOT", |_| "no".into()),
    Field::new('R', "PartitionName", "PARTITION", |line| line.partition.name.to_string()),
    Field::new('s', "Size", "JOB_SIZE", |_| "1-infinite".into()),
    Field::new('t', "StateCompact", "STATE", |line| state(line.node()).0.into()),
    Field::new('T', "StateLong", "STATE", |line| state(line.node()).1.into()),
    Field::new('w', "Weight", "WEIGHT", |_| "1".into()),
    Field::new('z', "SocketCoreThread", "S:C:T", |line| format!("{}:1:1", cpus(line.node()))),
    Field::new(' ', "GresUsed", "GRES_USED", |line| format!("gpu:{}", line.node().allocated.count(&gpu()))),
];

/// List neap's queues and nodes.
#[derive(Parser)]
#[command(name = "sinfo")]
struct Arguments {
    /// Give each node a line
    #[arg(short = 'N', long = "Node")]
    each_node: bool,
    /// Only these queues
    #[arg(short, long, value_delimiter = ',')]
    partition: Vec<String>,
    /// Only these nodes
    #[arg(short, long)]
    nodes: Option<String>,
    /// Only nodes in these states
    #[arg(short = 't', long, value_delimiter = ',')]
    states: Vec<String>,
    /// Only nodes that are not down
    #[arg(short, long)]
    responding: bool,
    /// The columns, like '%P %c %m'
    #[arg(short = 'o', long, overrides_with = "format_names")]
    format: Option<String>,
    /// The columns, like Partition,CPUs
    #[arg(short = 'O', long = "Format")]
    format_names: Option<String>,
    /// Print more columns
    #[arg(short, long)]
    long: bool,
    /// Give each queue one line
    #[arg(short, long)]
    summarize: bool,
    /// Print no header
    #[arg(short = 'h', long)]
    noheader: bool,
    /// No queue is hidden, and only equal nodes share a line, so this changes nothing
    #[arg(short, long, short_alias = 'e', aliases = ["exact", "hide", "local", "noconvert"])]
    all: bool,
}

#[derive(Clone)]
pub struct Partition {
    pub name: QueueName,
    max_time_limit: Option<Millis>,
}

struct Line {
    partition: Partition,
    /// There is at least one.
    nodes: Vec<Rc<NodeView>>,
}

pub async fn run(command_line: &[String]) -> Outcome {
    let variables = from_variables(&[("SINFO_FORMAT", "--format=")]);
    let arguments: Arguments = getopt::parse(&[variables, command_line.to_vec()].concat())?;
    let default_format = match (arguments.each_node, arguments.long) {
        _ if arguments.summarize => SUMMARY_FORMAT,
        (true, true) => LONG_NODE_FORMAT,
        (true, false) => NODE_FORMAT,
        (false, true) => LONG_FORMAT,
        (false, false) => DEFAULT_FORMAT,
    };
    let format = match &arguments.format_names {
        Some(names) => Format::with_names(names, &FIELDS)?,
        None => Format::with_letters(arguments.format.as_deref().unwrap_or(default_format), &FIELDS)?,
    };
    let named = hostlist::expand(arguments.nodes.as_deref().unwrap_or_default()).map_err(Failure::new)?;

    let client = cluster::connect().await?;
    let mut nodes = nodes(&client).await?;
    nodes.retain(|node| {
        (named.is_empty() || named.contains(&node.name.to_string())) && is_in_state(node, &arguments.states)
    });
    nodes.retain(|node| !(arguments.responding && matches!(node.state, NodeState::Lost | NodeState::Stopped)));
    let mut partitions = partitions(&client).await?;
    partitions.retain(|partition| {
        arguments.partition.is_empty() || arguments.partition.contains(&partition.name.to_string())
    });

    if arguments.long && !arguments.noheader {
        print::line(&time::show_now());
    }
    format.print(&lines(&partitions, &nodes, &format, arguments.each_node), !arguments.noheader);
    Ok(DONE)
}

fn lines(partitions: &[Partition], nodes: &[Rc<NodeView>], format: &Format<Line>, each_node: bool) -> Vec<Line> {
    let mut lines: Vec<Line> = Vec::new();
    let mut positions = BTreeMap::new();
    for partition in partitions {
        for node in nodes {
            let line = Line { partition: partition.clone(), nodes: vec![node.clone()] };
            let alike = format.fields().filter(|field| !SUM_LETTERS.contains(field.letter));
            let key: Vec<String> = alike.map(|field| (field.text)(&line)).collect();
            let position = *positions.entry(key).or_insert(lines.len());
            if each_node || position == lines.len() {
                lines.push(line);
            } else if !lines[position].nodes.iter().any(|other| Rc::ptr_eq(other, node)) {
                lines[position].nodes.push(node.clone());
            }
        }
    }
    if each_node {
        lines.sort_by_key(|line| natural_order(line.node()));
    }
    lines
}

pub async fn partitions(client: &Client) -> Result<Vec<Partition>, Failure> {
    let queues = client.queues().await?;
    let mut partitions = Vec::new();
    for queue in &queues {
        // The rules of a queue hold for those below it too.
        let above = queues.iter().filter(|other| other.name.covers(&queue.name));
        let max_time_limit = above.filter_map(|other| other.rules.max_time_limit).min();
        partitions.push(Partition { name: queue.name.clone(), max_time_limit });
    }
    Ok(partitions)
}

/// In the order of their numbers, so that `node-10` follows `node-9`.
pub async fn nodes(client: &Client) -> Result<Vec<Rc<NodeView>>, Failure> {
    let mut nodes = client.nodes().await?;
    nodes.sort_by_cached_key(natural_order);
    Ok(nodes.into_iter().map(Rc::new).collect())
}

fn natural_order(node: &NodeView) -> (String, Option<u32>) {
    let (prefix, number) = hostlist::split_number(node.name.as_str());
    (prefix.into(), number.parse().ok())
}

pub fn node_list(nodes: &[Rc<NodeView>]) -> String {
    hostlist::compress(&nodes.iter().map(|node| node.name.as_str()).collect::<Vec<_>>())
}

impl Partition {
    pub fn is_default(&self) -> bool {
        self.name == QueueName::default()
    }

    /// In seconds.
    pub fn time_limit(&self) -> Option<u64> {
        self.max_time_limit.map(|limit| limit.duration().as_secs())
    }

    fn marked_name(&self) -> String {
        if self.is_default() { format!("{}*", self.name) } else { self.name.to_string() }
    }
}

impl Line {
    fn node(&self) -> &NodeView {
        &self.nodes[0]
    }

    fn count_nodes(&self) -> [String; 4] {
        self.count(|node| (u64::from(allocated_cpus(node) > 0), 1))
    }

    fn count_cpus(&self) -> [String; 4] {
        self.count(|node| (allocated_cpus(node), cpus(node)))
    }

    /// Allocated, idle, other and total. `measure` gives the first and the last of those for one node.
    fn count(&self, measure: impl Fn(&NodeView) -> (u64, u64)) -> [String; 4] {
        let (mut allocated, mut idle, mut total) = (0, 0, 0);
        for node in &self.nodes {
            let (in_use, all) = measure(node);
            allocated += in_use;
            total += all;
            if takes_work(node) {
                idle += all - in_use;
            }
        }
        [allocated, idle, total - allocated - idle, total].map(|count| count.to_string())
    }
}

fn takes_work(node: &NodeView) -> bool {
    node.state == NodeState::Ready && node.set_aside.is_none()
}

pub fn cpus(node: &NodeView) -> u64 {
    node.offered.cpu.0 / Cpu::cores(1).0
}

pub fn allocated_cpus(node: &NodeView) -> u64 {
    node.allocated.cpu.0.div_ceil(Cpu::cores(1).0).min(cpus(node))
}

/// The short name and the long one.
pub fn state(node: &NodeView) -> (&'static str, &'static str) {
    match node.state {
        NodeState::Draining => ("drng", "draining"),
        NodeState::Drained => ("drain", "drained"),
        _ if !takes_work(node) => ("down", "down"),
        _ if allocated_cpus(node) == 0 => ("idle", "idle"),
        _ if allocated_cpus(node) == cpus(node) => ("alloc", "allocated"),
        _ => ("mix", "mixed"),
    }
}

fn is_in_state(node: &NodeView, states: &[String]) -> bool {
    let (short, long) = state(node);
    states.is_empty() || states.iter().any(|named| [short, long, "all"].contains(&named.to_ascii_lowercase().as_str()))
}

pub fn address(node: &NodeView) -> String {
    node.address.as_ref().map_or(node.name.to_string(), ToString::to_string)
}

pub fn features(node: &NodeView) -> String {
    let features: Vec<&str> = node.labels.iter().map(|(key, value)| feature(key, value)).collect();
    if features.is_empty() { NULL.into() } else { features.join(",") }
}

pub fn gres(node: &NodeView) -> String {
    match node.offered.count(&gpu()) {
        0 => NULL.into(),
        count => format!("gpu:{count}"),
    }
}
