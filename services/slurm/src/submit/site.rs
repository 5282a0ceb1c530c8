//! Where a job may run: its queue and its nodes. Names that belong to another site are ignored, so that its scripts run here.

use std::collections::BTreeMap;

use neap_client::Client;
use neap_messages::{Label, QueueName, upgrade::NodeChoice, view::NodeView};

use crate::{failure::Failure, options::JobOptions, print, syntax::hostlist};

pub struct Place {
    pub queue: QueueName,
    pub labels: BTreeMap<Label, Label>,
    pub choice: NodeChoice,
    /// The nodes that have those labels and are not ruled out, whether or not they are up.
    pub nodes: Vec<NodeView>,
}

pub async fn choose(client: &Client, options: &JobOptions) -> Result<Place, Failure> {
    let names_queue = options.partition.is_some() || options.account.is_some();
    let queues = if names_queue { client.queues().await? } else { Vec::new() };
    let queue = choose_queue(options, &queues.into_iter().map(|queue| queue.name).collect::<Vec<_>>());
    warn_of_resources(options);

    let mut nodes = client.nodes().await?;
    let known: Vec<String> = nodes.iter().map(|node| node.name.to_string()).collect();
    let labels = labels_for(options.constraint.as_deref().unwrap_or_default(), &nodes)?;
    nodes.retain(|node| labels.iter().all(|(key, value)| node.labels.get(key) == Some(value)));

    let listed = hosts("--nodelist", options.nodelist.as_deref())?;
    let excluded = hosts("--exclude", options.exclude.as_deref())?;
    if let Some(unknown) = listed.iter().find(|name| !known.contains(name)) {
        return Err(Failure::new(format!(
            "Invalid node name specified: --nodelist has {unknown}, and `sinfo` does not"
        )));
    }
    if excluded.iter().any(|name| !known.contains(name)) {
        print::warning("--exclude names nodes that this cluster does not have");
    }
    let names = |hosts: &[String]| hosts.iter().filter_map(|host| host.parse().ok()).collect();
    let choice = NodeChoice::new(names(&listed), names(&excluded));
    nodes.retain(|node| choice.allows(&node.name));
    if nodes.is_empty() && !known.is_empty() {
        return Err(Failure::new("Requested node configuration is not available: every node is ruled out"));
    }
    Ok(Place { queue, labels, choice, nodes })
}

fn hosts(option: &str, list: Option<&str>) -> Result<Vec<String>, Failure> {
    let list = list.unwrap_or_default();
    hostlist::expand(list).map_err(|advice| Failure::bad_option(format!("{option} {list}: {advice}")))
}

/// If both name a queue, the account counts where it lies within the partition, or where that is only the default.
fn choose_queue(options: &JobOptions, queues: &[QueueName]) -> QueueName {
    let find = |option: &str, names: &Option<String>| {
        let names = names.as_deref().filter(|names| !names.is_empty())?;
        let mut valid = names.split(',').filter_map(|name| name.parse::<QueueName>().ok());
        let found = valid.find(|name| queues.contains(name) || *name == QueueName::default());
        if found.is_none() {
            print::warning(&format!("{option} {names} is ignored: there is no queue of that name"));
        }
        found
    };
    match (find("--partition", &options.partition), find("--account", &options.account)) {
        (Some(partition), Some(account)) if partition.covers(&account) || partition == QueueName::default() => account,
        (partition, account) => partition.or(account).unwrap_or_default(),
    }
}

fn warn_of_resources(options: &JobOptions) {
    let gpus = [options.gpus_on_each_node(), options.gpus.as_ref(), options.gpus_per_task.as_ref()];
    if let Some(model) = gpus.into_iter().flatten().find_map(|gpus| gpus.model.as_ref()) {
        print::warning(&format!("the GPU type {model} is ignored: --constraint chooses nodes by their labels"));
    }
    for other in options.gres.iter().flat_map(|gres| &gres.others) {
        print::warning(&format!("--gres {other} is ignored: only GPUs are counted"));
    }
}

/// A node's label is a feature by its value, or by its key if the value only says yes.
pub fn feature<'a>(key: &'a Label, value: &'a Label) -> &'a str {
    if ["true", "yes"].contains(&value.as_str()) { key.as_str() } else { value.as_str() }
}

fn labels_for(constraint: &str, nodes: &[NodeView]) -> Result<BTreeMap<Label, Label>, Failure> {
    let mut labels = BTreeMap::new();
    let words = constraint.split(['&', ',', '|', '[', ']', '(', ')', '*']).filter(|word| !word.is_empty());
    for word in words {
        let mut all = nodes.iter().flat_map(|node| &node.labels);
        match all.find(|(key, value)| word == feature(key, value) || word == format!("{key}={value}")) {
            None => print::warning(&format!("--constraint {word} is ignored: no node has such a label")),
            Some(_) if constraint.contains(['|', '[', '*']) => {
                return Err(Failure::unsupported(
                    "--constraint with |, [ or *",
                    "join the labels that all nodes need with &",
                ));
            }
            Some((key, value)) => {
                if labels.insert(key.clone(), value.clone()).is_some_and(|earlier| earlier != *value) {
                    return Err(Failure::new(format!("--constraint asks for two values of the label {key}")));
                }
            }
        }
    }
    Ok(labels)
}
