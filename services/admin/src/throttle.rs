//! A limit on how fast each user may change things, so that one runaway script cannot fill the journal.

use std::{collections::BTreeMap, num::NonZeroU32, time::Duration};

use neap_messages::{Code, Moment, Refusal, UserName};

/// A user may be this far ahead of the steady rate.
const BURST: Duration = Duration::from_secs(2);

pub struct Throttle {
    per_second: NonZeroU32,
    /// When each user's commands so far would have been sent at the steady rate.
    due: BTreeMap<UserName, Moment>,
}

impl Throttle {
    pub fn new(per_second: NonZeroU32) -> Self {
        Self { per_second, due: BTreeMap::new() }
    }

    /// Counts one command of `user`, or refuses it if the user is too far ahead of the steady rate.
    pub fn admit(&mut self, user: &UserName, now: Moment) -> Result<(), Refusal> {
        let due = self.due.entry(user.clone()).or_default();
        if due.since(now) >= BURST {
            let advice = "slow down, or put many tasks in one job with --array or --each-line";
            return Err(Code::OverLimit
                .because(format!("a user is limited to {} commands a second: {advice}", self.per_second)));
        }
        *due = now.max(*due) + Duration::from_secs(1) / self.per_second.get();
        Ok(())
    }

    pub fn forget_idle(&mut self, now: Moment) {
        self.due.retain(|_, due| *due > now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_user_has_a_burst_and_then_the_steady_rate() {
        let mut throttle = Throttle::new(10.try_into().unwrap());
        let mut admitted = |user: &str, second| {
            let now = Moment(Duration::from_secs(second));
            throttle.forget_idle(now);
            (0..100).filter(|_| throttle.admit(&user.parse().unwrap(), now).is_ok()).count()
        };
        assert_eq!(admitted("a", 5), 20, "the burst is two seconds' worth");
        assert_eq!(admitted("b", 5), 20, "another user has a burst of their own");
        assert_eq!(admitted("a", 6), 10, "after the burst comes the steady rate");
        assert_eq!(admitted("a", 60), 20, "a pause restores the burst");
    }
}
