//! The last half hour of each node, in memory. Anything longer is a job for Prometheus.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use neap_messages::{NodeName, Timestamp, view::Levels};
use serde::Serialize;

use crate::Views;

const SPAN: Duration = Duration::from_secs(1800);
/// Samples are one `STEP` apart for every `NODES_PER_STEP` nodes: 2 s for up to 500 nodes, 4 s for up to 1,000, and so on.
/// That bounds the history at about 25 MiB.
const STEP: Duration = Duration::from_secs(2);
const NODES_PER_STEP: usize = 500;
const POINTS_SHOWN: usize = 150;

#[derive(Default)]
pub struct History {
    pub cluster: Series,
    pub nodes: BTreeMap<NodeName, Series>,
}

#[derive(Default)]
pub struct Series(VecDeque<Point>);

/// The levels are in the order of [`Levels::NAMES`].
#[derive(Clone, Copy, Serialize)]
pub struct Point {
    /// Seconds since 1970.
    time: u32,
    cpu: [f32; 6],
    mem: [f32; 6],
}

impl Point {
    pub fn new(levels: &Levels, time: Timestamp) -> Self {
        let cpu = levels.all().map(|level| level.cpu.0 as f32);
        let mem = levels.all().map(|level| level.mem.0 as f32);
        Self { time: time.0.as_second() as u32, cpu, mem }
    }
}

impl History {
    /// Adds a point to every series, and returns how long to wait before the next sample.
    pub fn sample(&mut self, views: &Views, now: Timestamp) -> Duration {
        let step = STEP * views.ledger().nodes().len().div_ceil(NODES_PER_STEP).max(1) as u32;
        let kept = SPAN.div_duration_f64(step) as usize + 1;
        if views.is_caught_up() {
            for node in views.ledger().nodes().values() {
                let levels = views.levels(node);
                self.nodes.entry(node.name.clone()).or_default().push(Point::new(&levels, now), kept);
            }
        }
        if !self.nodes.is_empty() {
            let total = if views.is_caught_up() { views.cluster_levels() } else { Levels::default() };
            self.cluster.push(Point::new(&total, now), kept);
        }
        step
    }
}

impl Series {
    /// Adds a point, and drops the oldest so that at most `kept` remain.
    fn push(&mut self, point: Point, kept: usize) {
        self.0.drain(..(self.0.len() + 1).saturating_sub(kept));
        self.0.shrink_to(kept);
        self.0.push_back(point);
    }

    /// The points of the last `seconds`, thinned out to about [`POINTS_SHOWN`], followed by `present`.
    pub fn recent(&self, seconds: u32, present: Point) -> Vec<Point> {
        let mut points: Vec<Point> =
            self.0.iter().copied().filter(|point| present.time.saturating_sub(point.time) <= seconds).collect();
        let seconds_per_point = (seconds / POINTS_SHOWN as u32).max(1);
        points.dedup_by_key(|point| point.time / seconds_per_point);
        points.push(present);
        points
    }
}
