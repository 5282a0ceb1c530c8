//! What the same thresholds would yield to a planner that knew the future.

use neap_messages::Resources;

use super::Scenario;

impl Scenario {
    /// The oracle starts a task whenever present use admits one, and no later use will have it evicted. Returns how many finish.
    pub(super) fn foresee(&self, capacity: &Resources, mut uses: Vec<Resources>) -> u64 {
        let thresholds = self.oversubscription.thresholds();
        let admit = thresholds.admit.of(capacity).meet(capacity);
        let reclaim = thresholds.reclaim.of(capacity).meet(capacity);
        let steps = self.task_time.div_duration_f64(self.step).ceil() as usize;
        let mut started = 0;
        for first in 0..(uses.len() + 1).saturating_sub(steps) {
            let run = &mut uses[first..first + steps];
            while run[0].plus(&self.task).fits_in(&admit)
                && run.iter().all(|used| used.plus(&self.task).fits_in(&reclaim))
            {
                for used in run.iter_mut() {
                    *used += &self.task;
                }
                started += 1;
            }
        }
        // A task that ends between two samples leaves its room to the next.
        (f64::from(started) * steps as f64 * self.step.div_duration_f64(self.task_time)) as u64
    }
}
