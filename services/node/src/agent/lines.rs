//! Getting each task its line of an `--each-line` file, a page at a time.

use std::{collections::VecDeque, time::Duration};

use neap_bus::Bus;
use neap_messages::{Attempt, Code, JobId, LinePage, Lines, Refusal, Token, node::FetchLines};

const PAGES_CACHED: usize = 8;

pub struct LineCache {
    bus: Bus,
    /// By job as well as by upload, since an upload's id is chosen by its user.
    pages: VecDeque<(JobId, Token, LinePage)>,
}

impl LineCache {
    pub fn new(bus: Bus) -> Self {
        Self { bus, pages: VecDeque::new() }
    }

    /// Waits for as long as admin is away.
    pub async fn get(&mut self, Attempt { job, index, .. }: Attempt, lines: &Lines) -> Result<String, Refusal> {
        let of_job = self.pages.iter().filter(|(cached, upload, _)| *cached == job && *upload == lines.upload);
        if let Some(line) = of_job.filter_map(|(_, _, page)| page.line(index)).next() {
            return Ok(line.clone());
        }
        let page = loop {
            match self.bus.request(None, FetchLines { job, index }, Duration::from_secs(3)).await {
                Err(refusal) if refusal.code == Code::Unavailable => {
                    tokio::time::sleep(Duration::from_millis(200)).await
                }
                answer => break answer?,
            }
        };
        let line = page.line(index).cloned();
        self.pages.push_front((job, lines.upload, page));
        self.pages.truncate(PAGES_CACHED);
        line.ok_or_else(|| Code::NotFound.because(format!("the job's input has no line {index}")))
    }
}
