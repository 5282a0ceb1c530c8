//! What an image adds to a task's start, once the node has it.

use std::fs;

use neap_harness::{Layer, Registry, TestImage};

use crate::{median, start_delay, tabulate, up};

const RUNS: usize = 41;
const DATE: &str = "/bin/date";

pub fn images() {
    let cluster = up("");
    let registry = Registry::start();
    // Both sides run this machine's own `date`. That of busybox cannot print nanoseconds.
    let date = Layer::default().libraries_of(DATE).file(DATE, fs::read(DATE).expect("the program can be read"));
    let with_image = format!("--image {}", registry.push("date:1", &TestImage::busybox("1").layer(date)));
    cluster.neap(&format!("run {with_image} -- true")).ok();
    let submit = |options: &str| cluster.neap(&format!("submit {options} --stdout stamp -- {DATE} +%s%N")).ok();

    // The job is submitted beforehand, so this leaves out the client's requests to the registry.
    compare("continue to start", &with_image, |options| {
        let job = submit(&format!("{options} --suspended"));
        start_delay(&cluster, || cluster.neap(&format!("continue {job}")).ok())
    });
    compare("submit to start", &with_image, |options| start_delay(&cluster, || submit(options)));
}

/// The runs with and without the image take turns, so that a change in the machine's load meets both.
fn compare(name: &str, with_image: &str, measure: impl Fn(&str) -> f64) {
    let mut plain = Vec::new();
    let mut in_image = Vec::new();
    for _ in 0..RUNS {
        plain.push(measure(""));
        in_image.push(measure(with_image));
    }
    let added = median(&in_image) - median(&plain);
    tabulate(&format!("{name} without an image, ms"), plain);
    tabulate("  with a cached image", in_image);
    tabulate("  the difference of the medians", vec![added]);
}
