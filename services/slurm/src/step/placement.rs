//! Which of a job's nodes, CPUs and GPUs a step gets.

use std::{cmp::Reverse, env, ops::Range};

use serde::{Deserialize, Serialize};

use crate::{commands::srun::Arguments, failure::Failure, job::Job, request::Layout, syntax::hostlist};

/// What a step asks for.
#[derive(Clone, Debug, Default)]
pub struct Wish {
    pub tasks: u32,
    pub cpus_per_task: u32,
    pub gpus_per_task: Option<u32>,
    gpus_per_node: Option<u32>,
    /// `None` stands for as many as have room, up to one for each task.
    nodes: Option<u32>,
    most_per_node: Option<u32>,
    overcommits: bool,
    /// The positions of the members that it may use.
    allowed: Vec<usize>,
}

/// What a step has on one node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Share {
    /// The node's position among the job's.
    pub member: usize,
    pub tasks: Range<u32>,
    pub cpus: u32,
    /// Positions among the job's GPUs on that node. `None` if the step asks for none, and so sees them all.
    pub gpus: Option<Vec<u32>>,
}

/// What is free on one node.
struct Room {
    member: usize,
    gpus: Vec<u32>,
    /// How many of the step's tasks fit.
    tasks: u32,
}

impl Wish {
    /// What the arguments leave open is as in the job.
    pub fn new(job: &Job, arguments: &Arguments) -> Result<Self, Failure> {
        let (options, layout) = (&arguments.job, &job.request.layout);
        let allowed = allowed_members(job, arguments)?;
        let listed = options.nodelist.as_ref().map(|_| allowed.len() as u32);
        let nodes = options.nodes.map(|nodes| nodes.most.min(allowed.len() as u32).max(nodes.least)).or(listed);
        let tasks = match (options.ntasks, options.ntasks_per_node, nodes) {
            _ if arguments.pty => 1,
            (Some(tasks), ..) => tasks,
            (None, Some(per_node), _) => per_node.saturating_mul(nodes.unwrap_or(allowed.len() as u32)),
            (None, None, Some(nodes)) => (0..nodes.min(layout.nodes)).map(|node| layout.tasks_on(node)).sum(),
            // A script may have changed the variable.
            (None, None, None) => {
                env::var("SLURM_NTASKS").ok().and_then(|tasks| tasks.parse().ok()).unwrap_or(layout.tasks)
            }
        };
        let tasks = tasks.max(1);
        let nodes = nodes.map(|nodes| nodes.min(tasks));
        let node_count = nodes.unwrap_or(tasks.min(allowed.len() as u32)).max(1);
        // A job of one large task may also run many small ones.
        let tasks_per_node = tasks.div_ceil(node_count);
        let fits = |per_task: &u32, per_node: u32| per_task.saturating_mul(tasks_per_node) <= per_node;
        let inherited_cpus = Some(layout.cpus_per_task).filter(|cpus| fits(cpus, layout.cpus_per_node));
        let gpus_in_all = options.gpus.as_ref().map(|gpus| gpus.count.div_ceil(node_count));
        let gpus_per_node = options.gpus_on_each_node().map(|gpus| gpus.count).or(gpus_in_all);
        let inherited_gpus =
            layout.gpus_per_task.filter(|gpus| gpus_per_node.is_none() && fits(gpus, layout.gpus_per_node));
        Ok(Self {
            tasks,
            cpus_per_task: options.cpus_per_task.or(inherited_cpus).unwrap_or(1),
            gpus_per_task: options
                .gpus_per_task
                .as_ref()
                .map(|gpus| gpus.count)
                .filter(|count| *count > 0)
                .or(inherited_gpus),
            gpus_per_node,
            nodes,
            most_per_node: options.ntasks_per_node,
            overcommits: options.overcommit,
            allowed: if arguments.pty && options.nodelist.is_none() { vec![job.here] } else { allowed },
        })
    }

    /// `None` if it does not fit beside what other steps have claimed.
    pub fn place(&self, layout: &Layout, claimed: &[Share]) -> Option<Vec<Share>> {
        let mut rooms: Vec<Room> = self.allowed.iter().map(|member| self.room_on(*member, layout, claimed)).collect();
        rooms.retain(|room| room.tasks > 0);
        let count = self.nodes.unwrap_or(self.tasks.min(rooms.len() as u32));
        if count == 0 || rooms.len() < count as usize {
            return None;
        }
        // The first nodes that have room for an even part are taken, and then those that have the most.
        let even_part = self.tasks.div_ceil(count);
        rooms.sort_by_key(|room| Reverse(room.tasks.min(even_part)));
        rooms.truncate(count as usize);
        rooms.sort_by_key(|room| room.member);

        let mut shares = Vec::new();
        let mut next_task = 0;
        for (room, tasks) in rooms.iter().zip(deal(self.tasks, &rooms)?) {
            let for_tasks = self.gpus_per_task.map(|per_task| per_task * tasks);
            let gpus = for_tasks.max(self.gpus_per_node).map(|count| room.gpus[..count as usize].to_vec());
            let cpus = if self.overcommits { 0 } else { tasks * self.cpus_per_task };
            shares.push(Share { member: room.member, tasks: next_task..next_task + tasks, cpus, gpus });
            next_task += tasks;
        }
        Some(shares)
    }

    fn room_on(&self, member: usize, layout: &Layout, claimed: &[Share]) -> Room {
        let mut cpus = layout.cpus_per_node;
        let mut gpus: Vec<u32> = (0..layout.gpus_per_node).collect();
        for share in claimed.iter().filter(|share| share.member == member) {
            cpus = cpus.saturating_sub(share.cpus);
            gpus.retain(|gpu| !share.gpus.iter().flatten().any(|taken| taken == gpu));
        }
        let mut tasks = self.most_per_node.unwrap_or(self.tasks);
        if !self.overcommits {
            tasks = tasks.min(cpus / self.cpus_per_task);
        }
        if let Some(per_task) = self.gpus_per_task {
            tasks = tasks.min(gpus.len() as u32 / per_task);
        }
        if self.gpus_per_node.is_some_and(|needed| needed as usize > gpus.len()) {
            tasks = 0;
        }
        Room { member, gpus, tasks }
    }
}

/// Deals tasks out in turn to the nodes that still have room, and returns how many each gets.
fn deal(tasks: u32, rooms: &[Room]) -> Option<Vec<u32>> {
    let mut counts = vec![0; rooms.len()];
    let mut left = tasks;
    while left > 0 {
        let before = left;
        for (count, room) in counts.iter_mut().zip(rooms) {
            if left > 0 && *count < room.tasks {
                *count += 1;
                left -= 1;
            }
        }
        if left == before {
            return None;
        }
    }
    Some(counts)
}

fn allowed_members(job: &Job, arguments: &Arguments) -> Result<Vec<usize>, Failure> {
    let expand =
        |list: &Option<String>| hostlist::expand(list.as_deref().unwrap_or_default()).map_err(Failure::bad_option);
    let (listed, excluded) = (expand(&arguments.job.nodelist)?, expand(&arguments.job.exclude)?);
    if let Some(other) = listed.iter().find(|name| !job.members.iter().any(|member| member.node == **name)) {
        return Err(Failure::new(format!(
            "Requested node configuration is not available: {other} is not one of the job's nodes"
        )));
    }
    let mut allowed = Vec::new();
    for (position, member) in job.members.iter().enumerate().skip(arguments.relative.unwrap_or(0) as usize) {
        if (listed.is_empty() || listed.contains(&member.node)) && !excluded.contains(&member.node) {
            allowed.push(position);
        }
    }
    Ok(allowed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steps_that_run_together_never_share_a_gpu_or_overbook_a_node() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut placed = 0;
        for _ in 0..500 {
            let nodes = random.u32(1..4);
            let layout =
                Layout { nodes, cpus_per_node: random.u32(1..9), gpus_per_node: random.u32(0..4), ..Layout::default() };
            let mut claimed: Vec<Share> = Vec::new();
            for _ in 0..6 {
                let tasks = random.u32(1..6);
                let wish = Wish {
                    tasks,
                    cpus_per_task: random.u32(1..3),
                    gpus_per_task: random.choice([None, None, Some(1)]).unwrap(),
                    gpus_per_node: random.choice([None, None, Some(1)]).unwrap(),
                    nodes: random.choice([None, Some(1), Some(tasks.min(2))]).unwrap(),
                    allowed: (0..nodes as usize).collect(),
                    ..Wish::default()
                };
                let Some(shares) = wish.place(&layout, &claimed) else { continue };
                assert!(shares.iter().flat_map(|share| share.tasks.clone()).eq(0..tasks), "{wish:?}: {shares:?}");
                assert!(wish.nodes.is_none_or(|nodes| shares.len() == nodes as usize), "{wish:?}: {shares:?}");
                claimed.extend(shares);
                placed += 1;
            }
            for member in 0..nodes as usize {
                let here = || claimed.iter().filter(|share| share.member == member);
                assert!(here().map(|share| share.cpus).sum::<u32>() <= layout.cpus_per_node);
                let mut gpus: Vec<u32> = here().flat_map(|share| share.gpus.clone().unwrap_or_default()).collect();
                gpus.sort_unstable();
                assert!(gpus.windows(2).all(|pair| pair[0] < pair[1]), "{claimed:?}");
            }
        }
        assert!(placed > 500);
    }
}
