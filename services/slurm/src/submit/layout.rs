//! How many nodes a job gets, and what it has on each.

use neap_messages::{Cpu, Resources, limits};

use super::site::Place;
use crate::{
    failure::Failure,
    options::JobOptions,
    print,
    request::Layout,
    syntax::size::{LARGEST_COUNT, NodeCount},
};

/// Takes the fewest nodes that the options allow, and that are large enough.
pub fn choose(options: &JobOptions, place: &Place) -> Result<Layout, Failure> {
    let NodeCount { least, most } = node_count(options, place.choice.only.len() as u32)?;
    // Nodes may be yet to join.
    if place.nodes.is_empty() {
        return Ok(on_nodes(options, least));
    }
    for count in least..=most.min(place.nodes.len() as u32) {
        let mut layout = on_nodes(options, count);
        let size = layout.size(options.memory());
        let mut large_enough: Vec<_> = place.nodes.iter().filter(|node| size.fits_in(&node.offered)).collect();
        if large_enough.len() < count as usize {
            continue;
        }
        // A job has one size, whichever node it gets. One that takes what the largest nodes have leaves nothing beside it.
        if options.exclusive.as_deref() == Some("") {
            large_enough.sort_by_key(|node| std::cmp::Reverse(node.capacity.cpu));
            let whole_cpus = large_enough[count as usize - 1].capacity.cpu.0 / Cpu::cores(1).0;
            layout.cpus_per_node = layout.cpus_per_node.max(whole_cpus as u32);
        }
        return Ok(layout);
    }
    let needed = on_nodes(options, least).size(options.memory());
    let largest = place.nodes.iter().fold(Resources::default(), |largest, node| largest.join(&node.offered));
    Err(Failure::new(format!(
        "Requested node configuration is not available: the job needs {least} × [{needed}], and may use {} × at most [{largest}]",
        place.nodes.len()
    )))
}

fn node_count(options: &JobOptions, listed: u32) -> Result<NodeCount, Failure> {
    // Only a total of tasks or of GPUs can be divided among more nodes than were asked for.
    let divisible = options.ntasks.or(options.gpus.as_ref().map(|gpus| gpus.count)).unwrap_or(1);
    let is_per_node = options.ntasks.is_none() && options.ntasks_per_node.is_some();
    let unstated = NodeCount { least: listed.max(1), most: if is_per_node { 1 } else { divisible }.max(listed).max(1) };
    let NodeCount { mut least, mut most } = options.nodes.unwrap_or(unstated);
    if let Some(tasks) = options.ntasks {
        if tasks < least {
            print::warning(&format!("can't run {tasks} processes on {least} nodes, setting nnodes to {tasks}"));
        }
        let needed = options.ntasks_per_node.map_or(1, |per_node| tasks.div_ceil(per_node));
        least = least.min(tasks).max(needed);
        most = most.min(tasks);
    }
    if least > most {
        return Err(Failure::new(
            "Requested node configuration is not available: --ntasks is more than --nodes times --ntasks-per-node",
        ));
    }
    if least as usize > limits::GANG_MEMBERS {
        return Err(Failure::new(format!("a job can have at most {} nodes", limits::GANG_MEMBERS)));
    }
    Ok(NodeCount { least, most })
}

fn times(a: u32, b: u32) -> u32 {
    a.saturating_mul(b).min(LARGEST_COUNT)
}

fn on_nodes(options: &JobOptions, nodes: u32) -> Layout {
    let stated_per_node = options.gpus_on_each_node().map(|gpus| gpus.count);
    let gpus_in_all = options.gpus.as_ref().map(|gpus| gpus.count).or(stated_per_node.map(|count| times(count, nodes)));
    let gpus_per_task = options.gpus_per_task.as_ref().map(|gpus| gpus.count).filter(|count| *count > 0);

    let tasks = options
        .ntasks
        .or(options.ntasks_per_node.map(|per_node| times(per_node, nodes)))
        .or(options.ntasks_per_gpu.zip(gpus_in_all).map(|(per_gpu, gpus)| times(per_gpu, gpus)))
        .or(gpus_in_all.zip(gpus_per_task).map(|(gpus, per_task)| gpus / per_task))
        .unwrap_or(nodes)
        .max(nodes);
    let tasks_per_node = tasks.div_ceil(nodes);

    let gpus_per_node = stated_per_node
        .or(gpus_per_task.map(|per_task| times(per_task, tasks_per_node)))
        .or(gpus_in_all.map(|gpus| gpus.div_ceil(nodes)))
        .or(options.ntasks_per_gpu.map(|per_gpu| tasks_per_node.div_ceil(per_gpu)))
        .unwrap_or(0);

    let cpus_for_gpus = times(options.cpus_per_gpu.unwrap_or(0), gpus_per_node);
    let cpus_per_task = options.cpus_per_task.unwrap_or((cpus_for_gpus / tasks_per_node).max(1));
    let cpus_for_tasks = if options.overcommit { cpus_per_task } else { times(cpus_per_task, tasks_per_node) };
    let cpus_per_node = cpus_for_tasks.max(cpus_for_gpus).max(options.mincpus.unwrap_or(0));
    Layout { nodes, tasks, cpus_per_node, gpus_per_node, cpus_per_task, gpus_per_task }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::syntax::size::gpus;

    #[test]
    fn tasks_that_do_not_divide_evenly_get_the_room_of_the_fullest_node() {
        let options = JobOptions {
            ntasks: Some(5),
            cpus_per_task: Some(2),
            gpus_per_task: gpus("1").ok(),
            ..JobOptions::default()
        };
        let layout = on_nodes(&options, 2);
        assert_eq!((layout.tasks_on(0), layout.tasks_on(1)), (3, 2));
        assert_eq!((layout.cpus_per_node, layout.gpus_per_node), (6, 3));
    }

    #[test]
    fn gpus_can_decide_the_tasks_and_the_cpus() {
        let options = JobOptions {
            gpus: gpus("4").ok(),
            ntasks_per_gpu: Some(1),
            cpus_per_gpu: Some(3),
            ..JobOptions::default()
        };
        let expected =
            Layout { nodes: 2, tasks: 4, cpus_per_node: 6, gpus_per_node: 2, cpus_per_task: 3, gpus_per_task: None };
        assert_eq!(on_nodes(&options, 2), expected);
    }

    #[test]
    fn a_limit_on_tasks_for_each_node_gives_the_least_nodes() {
        let options = JobOptions { ntasks: Some(9), ntasks_per_node: Some(4), ..JobOptions::default() };
        assert_eq!(node_count(&options, 0).unwrap(), NodeCount { least: 3, most: 9 });
        let too_few = JobOptions { nodes: Some(NodeCount { least: 2, most: 2 }), ..options };
        assert!(node_count(&too_few, 0).is_err());
    }
}
