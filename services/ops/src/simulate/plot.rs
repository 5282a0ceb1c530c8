//! The plot of a simulation: for CPU and for memory, guaranteed use over time with opportunistic use on top of it.

use std::time::Duration;

use neap_messages::{Millis, Resources};
use neap_sim::replay::Outcome;

const WIDTH: f64 = 840.0;
const HEIGHT: f64 = 200.0;
/// Samples are averaged down to this many points.
const POINTS: usize = 700;
const GUARANTEED_COLOUR: &str = "#4878a8";
const OPPORTUNISTIC_COLOUR: &str = "#e8a33d";

pub fn draw(nodes: &[Outcome], step: Duration) -> String {
    let cpu = panel("CPU", nodes, step, |amount| amount.cpu.0);
    let memory = panel("Memory", nodes, step, |amount| amount.mem.0);
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 930 570" font-family="sans-serif" font-size="12">
<rect width="930" height="570" fill="white"/>
<rect x="640" y="20" width="12" height="12" fill="{GUARANTEED_COLOUR}"/><text x="657" y="31">guaranteed use</text>
<rect x="770" y="20" width="12" height="12" fill="{OPPORTUNISTIC_COLOUR}"/><text x="787" y="31">opportunistic use</text>
<g transform="translate(56 44)">{cpu}</g>
<g transform="translate(56 324)">{memory}</g>
</svg>
"#
    )
}

fn panel(title: &str, nodes: &[Outcome], step: Duration, axis: fn(&Resources) -> u64) -> String {
    let capacity: f64 = nodes.iter().map(|node| axis(&node.capacity) as f64).sum();
    let steps = nodes.first().map_or(0, |node| node.course.len());
    let area = |colour: &str, amount: &dyn Fn(&(Resources, Resources)) -> u64| {
        let share = |at: usize| nodes.iter().map(|node| amount(&node.course[at]) as f64).sum::<f64>() / capacity;
        let shares: Vec<f64> = (0..steps).map(share).collect();
        let means = shares.chunks(steps.div_ceil(POINTS)).map(|run| run.iter().sum::<f64>() / run.len() as f64);
        let spacing = WIDTH / (means.len() - 1).max(1) as f64;
        let point = |(at, share): (usize, f64)| format!("{:.1},{:.1} ", at as f64 * spacing, HEIGHT * (1.0 - share));
        let points: String = means.enumerate().map(point).collect();
        format!(r#"<polygon fill="{colour}" points="0,{HEIGHT} {points}{WIDTH},{HEIGHT}"/>"#)
    };
    let mut parts = vec![
        format!(r#"<text y="-12" font-size="15" font-weight="bold">{title}, as a share of capacity</text>"#),
        area(OPPORTUNISTIC_COLOUR, &|(guaranteed, opportunistic)| axis(guaranteed) + axis(opportunistic)),
        area(GUARANTEED_COLOUR, &|(guaranteed, _)| axis(guaranteed)),
    ];
    for quarter in 0..=4 {
        let x = WIDTH * f64::from(quarter) / 4.0;
        let y = HEIGHT * f64::from(4 - quarter) / 4.0;
        let percent = 25 * quarter;
        let time = Millis::from(step * steps as u32 * quarter / 4);
        parts.push(format!(r#"<path d="M0 {y}h{WIDTH}" stroke="black" stroke-opacity="0.15"/>"#));
        parts.push(format!(r#"<text x="-8" y="{y}" dy="4" text-anchor="end">{percent}%</text>"#));
        parts.push(format!(r#"<text x="{x}" y="{HEIGHT}" dy="18" text-anchor="middle">{time}</text>"#));
    }
    parts.join("\n")
}
