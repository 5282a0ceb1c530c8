//! The plot of a simulation, as SVG: two panels, each with one area in front of another.

use std::{fs, path::Path, time::Duration};

use neap_messages::Millis;

use crate::error::Error;

const WIDTH: f64 = 840.0;
const HEIGHT: f64 = 200.0;
/// Samples are averaged down to this many points.
const POINTS: usize = 700;
const FRONT_COLOUR: &str = "#4878a8";
const BACK_COLOUR: &str = "#e8a33d";

pub struct Plot {
    /// What the area in front shows, and what the one behind it does.
    pub legend: [&'static str; 2],
    pub panels: [Panel; 2],
    /// The time between two samples.
    pub step: Duration,
}

/// Both areas have a share between 0 and 1 for each step.
pub struct Panel {
    pub title: String,
    pub front: Vec<f64>,
    pub back: Vec<f64>,
}

/// Writes an empty file, so that a wrong path is found before a long replay.
pub fn check_path(path: &Path) -> Result<(), Error> {
    fs::write(path, "").map_err(Error::io("write", path))
}

impl Plot {
    pub fn write(&self, path: &Path) -> Result<(), Error> {
        let [front, back] = self.legend;
        let steps = self.panels.iter().map(|panel| panel.front.len()).max().unwrap_or(0);
        let [upper, lower] = self.panels.each_ref().map(|panel| panel.draw(steps, self.step));
        let svg = format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 930 570" font-family="sans-serif" font-size="12">
<rect width="930" height="570" fill="white"/>
<rect x="640" y="20" width="12" height="12" fill="{FRONT_COLOUR}"/><text x="657" y="31">{front}</text>
<rect x="770" y="20" width="12" height="12" fill="{BACK_COLOUR}"/><text x="787" y="31">{back}</text>
<g transform="translate(56 44)">{upper}</g>
<g transform="translate(56 324)">{lower}</g>
</svg>
"#
        );
        fs::write(path, svg).map_err(Error::io("write", path))
    }
}

impl Panel {
    /// The axis of time is `steps` long, which may be more than this panel has.
    fn draw(&self, steps: usize, step: Duration) -> String {
        let mut parts = vec![
            format!(r#"<text y="-12" font-size="15" font-weight="bold">{}</text>"#, self.title),
            area(&self.back, steps, BACK_COLOUR),
            area(&self.front, steps, FRONT_COLOUR),
        ];
        for quarter in 0..=4 {
            let x = WIDTH * f64::from(quarter) / 4.0;
            let y = HEIGHT * f64::from(4 - quarter) / 4.0;
            let percent = 25 * quarter;
            let time = Millis::secs((step * steps as u32 * quarter / 4).as_secs());
            parts.push(format!(r#"<path d="M0 {y}h{WIDTH}" stroke="black" stroke-opacity="0.15"/>"#));
            parts.push(format!(r#"<text x="-8" y="{y}" dy="4" text-anchor="end">{percent}%</text>"#));
            parts.push(format!(r#"<text x="{x}" y="{HEIGHT}" dy="18" text-anchor="middle">{time}</text>"#));
        }
        parts.join("\n")
    }
}

fn area(shares: &[f64], steps: usize, colour: &str) -> String {
    let width = WIDTH * shares.len() as f64 / steps.max(1) as f64;
    let means = shares.chunks(steps.div_ceil(POINTS).max(1)).map(|run| run.iter().sum::<f64>() / run.len() as f64);
    let spacing = width / means.len().saturating_sub(1).max(1) as f64;
    let point = |(at, share): (usize, f64)| format!("{:.1},{:.1} ", at as f64 * spacing, HEIGHT * (1.0 - share));
    let points: String = means.enumerate().map(point).collect();
    format!(r#"<polygon fill="{colour}" points="0,{HEIGHT} {points}{width:.1},{HEIGHT}"/>"#)
}
