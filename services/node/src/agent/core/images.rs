//! Telling the scheduler which images the node has, and how far its pulls have got.

use std::time::Duration;

use neap_messages::{
    Moment, Now,
    image::{ImageReport, NodeImages},
    node::Session,
};

use super::Agent;
use crate::agent::Effect;

/// Each report that has news is a record in the journal, so a pull's progress is told no more often than this.
const PROGRESS_EVERY: Duration = Duration::from_secs(2);
/// Nothing confirms a report.
const REPEAT_EVERY: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct ImageReports {
    images: NodeImages,
    last: Option<(ImageReport, Moment)>,
}

impl Agent {
    /// Takes the node's images as they are now. It may be called whether or not they have changed.
    pub fn images_changed(&mut self, images: NodeImages, now: Now) -> Vec<Effect> {
        if images == self.image_reports.images {
            return Vec::new();
        }
        self.step(now, |agent| agent.image_reports.images = images)
    }

    pub(super) fn report_images_if_due(&mut self, session: Session) {
        let now = self.now.mono;
        let ImageReports { images, last } = &mut self.image_reports;
        let last_of_session = last.as_ref().filter(|(report, _)| report.session == session);
        let is_due = match last_of_session {
            // A session begins without images.
            None => !images.is_empty(),
            Some((report, time)) if report.images == *images => now.since(*time) >= REPEAT_EVERY,
            Some((report, time)) => {
                let is_only_progress =
                    report.images.cached == images.cached && report.images.pulls.len() == images.pulls.len();
                !is_only_progress || now.since(*time) >= PROGRESS_EVERY
            }
        };
        if is_due {
            let serial = last_of_session.map_or(1, |(report, _)| report.serial + 1);
            let report = ImageReport::new(session, serial, images.clone());
            *last = Some((report.clone(), now));
            self.effects.push(Effect::ReportImages(report));
        }
    }
}
