//! The last half hour of each node, in memory. Anything longer is a job for Prometheus.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use neap_messages::{
    NodeName, Resources, Timestamp,
    event::{Event, What},
    view::Levels,
};
use serde::Serialize;

use super::changes::{Change, Changes, capacity_after};
use crate::Views;

const SPAN: Duration = Duration::from_secs(1800);
/// Samples are one `STEP` apart for every `NODES_PER_STEP` nodes: 2 s for up to 500 nodes, 4 s for up to 1,000, and so on.
/// That bounds the samples at about 25 MiB.
const STEP: Duration = Duration::from_secs(2);
const NODES_PER_STEP: usize = 500;
const POINTS_SHOWN: usize = 150;

#[derive(Default)]
pub struct History {
    cluster: Series,
    nodes: BTreeMap<NodeName, Series>,
    /// Each node's latest capacity. An event says what a capacity has become, but not what it was.
    capacities: BTreeMap<NodeName, Resources>,
}

#[derive(Default)]
struct Series {
    points: VecDeque<Point>,
    changes: Changes,
}

/// The levels are in the order of [`Levels::NAMES`].
#[derive(Clone, Copy, Serialize)]
struct Point {
    /// Seconds since 1970.
    time: u32,
    cpu: [f32; 6],
    mem: [f32; 6],
}

/// What the charts of one node, or of the cluster, show.
#[derive(Serialize)]
pub struct Recent {
    /// How far back they reach.
    seconds: u32,
    /// The last point is the present.
    points: Vec<Point>,
    changes: Vec<Change>,
}

impl Point {
    fn new(levels: &Levels, time: Timestamp) -> Self {
        let cpu = levels.all().map(|level| level.cpu.0 as f32);
        let mem = levels.all().map(|level| level.mem.0 as f32);
        Self { time: time.0.as_second() as u32, cpu, mem }
    }
}

impl History {
    /// Adds a point to every series, and returns how long to wait before the next sample.
    pub fn sample(&mut self, views: &Views, now: Timestamp) -> Duration {
        let nodes = views.ledger().nodes();
        let step = STEP * nodes.len().div_ceil(NODES_PER_STEP).max(1) as u32;
        if !views.is_caught_up() {
            return step;
        }
        let kept = SPAN.div_duration_f64(step) as usize + 1;
        self.nodes.retain(|name, _| nodes.get(name).is_some());
        self.capacities.clear();
        for node in nodes.values() {
            self.nodes.entry(node.name.clone()).or_default().push(Point::new(&views.levels(node), now), kept);
            self.capacities.insert(node.name.clone(), node.capacity().clone());
        }
        if !self.nodes.is_empty() {
            self.cluster.push(Point::new(&views.cluster_levels(), now), kept);
        }
        step
    }

    /// Notes the changes of capacity among these events, which must be live. A replay would repeat those that are known.
    pub fn observe(&mut self, events: &[Event]) {
        for event in events {
            if let What::NodeJoined { node, capacity, .. } = &event.what {
                self.capacities.insert(node.clone(), capacity.clone());
            }
            let Some((node, cause, to)) = capacity_after(&event.what) else { continue };
            let Some(from) = self.capacities.insert(node.clone(), to.clone()) else { continue };
            if from == *to {
                continue;
            }
            let change = Change { time: event.time, node: node.clone(), cause, from, to: to.clone() };
            self.nodes.entry(node.clone()).or_default().changes.push(change.clone());
            self.cluster.changes.push(change);
        }
    }

    pub fn of_cluster(&self, seconds: u32, present: &Levels, now: Timestamp) -> Recent {
        self.cluster.recent(seconds, present, now)
    }

    pub fn of_node(&self, node: &NodeName, seconds: u32, present: &Levels, now: Timestamp) -> Recent {
        self.nodes.get(node).unwrap_or(&Series::default()).recent(seconds, present, now)
    }
}

impl Series {
    /// Adds a point, and drops the oldest so that at most `kept` remain.
    fn push(&mut self, point: Point, kept: usize) {
        self.points.drain(..(self.points.len() + 1).saturating_sub(kept));
        self.points.shrink_to(kept);
        self.points.push_back(point);
    }

    /// The last `seconds`, with the points thinned out to about [`POINTS_SHOWN`].
    fn recent(&self, seconds: u32, present: &Levels, now: Timestamp) -> Recent {
        let seconds = seconds.clamp(1, SPAN.as_secs() as u32);
        let present = Point::new(present, now);
        let mut points: Vec<Point> =
            self.points.iter().copied().filter(|point| present.time.saturating_sub(point.time) <= seconds).collect();
        let seconds_per_point = (seconds / POINTS_SHOWN as u32).max(1);
        points.dedup_by_key(|point| point.time / seconds_per_point);
        points.push(present);
        let changes = self.changes.iter().filter(|change| now.since(change.time).as_secs() < seconds.into());
        Recent { seconds, points, changes: changes.cloned().collect() }
    }
}
