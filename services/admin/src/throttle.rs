//! Limits on how much each user may ask of admin, so that one runaway script can neither fill the journal nor keep admin
//! from serving others.
//!
//! Only a command past its rate is refused with `OverLimit`. The other refusals are `Unavailable`, which every client
//! answers by pausing and asking again, so they slow a program down and do not end it.

use std::{collections::BTreeMap, fmt, num::NonZeroU32, time::Duration};

use neap_messages::{Code, Moment, Refusal, UserName};

/// A user may be this far ahead of a steady rate.
const BURST: Duration = Duration::from_secs(2);
const ORDERS_PER_SECOND: u32 = 20_000;
/// A user's requests of one kind may take one part in this many of admin's time.
const TIME_SHARES: u32 = 2;

/// Each kind of request has limits of its own, so that a flood of queries does not keep its sender from cancelling a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Query,
    Command,
    Upload,
    Order,
}

impl Kind {
    /// Together these stay below admin's limit for all users.
    fn max_in_flight(self) -> usize {
        match self {
            Self::Query => 2048,
            Self::Command => 1024,
            Self::Upload | Self::Order => 256,
        }
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Query => "queries",
            Self::Command => "commands",
            Self::Upload => "uploads",
            Self::Order => "orders",
        })
    }
}

/// When all that was counted so far would have been done at the steady rate.
#[derive(Clone, Copy, Default)]
struct Pace(Moment);

impl Pace {
    fn is_too_fast(self, now: Moment) -> bool {
        self.0.since(now) >= BURST
    }

    fn count(&mut self, cost: Duration, now: Moment) {
        self.0 = now.max(self.0) + cost;
    }
}

/// One user's requests of one kind.
#[derive(Default)]
struct Account {
    in_flight: usize,
    /// Counts commands, or orders.
    rate: Pace,
    /// Counts the time that admin spent on the requests.
    time: Pace,
}

pub struct Throttle {
    commands_per_second: NonZeroU32,
    accounts: BTreeMap<(UserName, Kind), Account>,
}

impl Throttle {
    pub fn new(commands_per_second: NonZeroU32) -> Self {
        Self { commands_per_second, accounts: BTreeMap::new() }
    }

    fn account(&mut self, user: &UserName, kind: Kind) -> &mut Account {
        self.accounts.entry((user.clone(), kind)).or_default()
    }

    /// Counts one command of `user`, or refuses it if the user is too far ahead of the steady rate.
    pub fn admit(&mut self, user: &UserName, now: Moment) -> Result<(), Refusal> {
        let limit = self.commands_per_second.get();
        let rate = &mut self.account(user, Kind::Command).rate;
        if rate.is_too_fast(now) {
            let advice = "slow down, or put many tasks in one job with --array or --each-line";
            return Err(Code::OverLimit.because(format!("a user is limited to {limit} commands a second: {advice}")));
        }
        rate.count(Duration::from_secs(1) / limit, now);
        Ok(())
    }

    /// Counts a master's orders. A message is taken whole, however many it has, and the next one then waits longer. A message
    /// with none is always taken, since it is the sign of life without which the scheduler ends the job.
    pub fn admit_orders(&mut self, user: &UserName, orders: u32, now: Moment) -> Result<(), Refusal> {
        let rate = &mut self.account(user, Kind::Order).rate;
        if orders > 0 && rate.is_too_fast(now) {
            return Err(Code::Unavailable.because(format!("a user is limited to {ORDERS_PER_SECOND} orders a second")));
        }
        rate.count(Duration::from_secs(1) * orders / ORDERS_PER_SECOND, now);
        Ok(())
    }

    /// Lets a request begin. The caller must [`Self::finish`] it.
    pub fn begin(&mut self, user: &UserName, kind: Kind, now: Moment) -> Result<(), Refusal> {
        self.check_time(user, kind, now)?;
        let limit = kind.max_in_flight();
        let account = self.account(user, kind);
        if account.in_flight >= limit {
            return Err(Code::Unavailable.because(format!("a user is limited to {limit} {kind} at a time")));
        }
        account.in_flight += 1;
        Ok(())
    }

    pub fn finish(&mut self, user: &UserName, kind: Kind) {
        self.account(user, kind).in_flight -= 1;
    }

    pub fn check_time(&mut self, user: &UserName, kind: Kind, now: Moment) -> Result<(), Refusal> {
        if self.account(user, kind).time.is_too_fast(now) {
            return Err(Code::Unavailable.because(format!("a user's {kind} are limited to half of admin's time")));
        }
        Ok(())
    }

    pub fn count_time(&mut self, user: &UserName, kind: Kind, spent: Duration, now: Moment) {
        self.account(user, kind).time.count(spent * TIME_SHARES, now);
    }

    pub fn forget_idle(&mut self, now: Moment) {
        self.accounts.retain(|_, account| account.in_flight > 0 || account.rate.0 > now || account.time.0 > now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn throttle() -> Throttle {
        Throttle::new(10.try_into().unwrap())
    }

    fn user(name: &str) -> UserName {
        name.parse().unwrap()
    }

    fn at(second: u64) -> Moment {
        Moment(Duration::from_secs(second))
    }

    #[test]
    fn each_user_has_a_burst_and_then_the_steady_rate() {
        let mut throttle = throttle();
        let mut admitted = |name: &str, second| {
            throttle.forget_idle(at(second));
            (0..100).filter(|_| throttle.admit(&user(name), at(second)).is_ok()).count()
        };
        assert_eq!(admitted("a", 5), 20, "the burst is two seconds' worth");
        assert_eq!(admitted("b", 5), 20, "another user has a burst of their own");
        assert_eq!(admitted("a", 6), 10, "after the burst comes the steady rate");
        assert_eq!(admitted("a", 60), 20, "a pause restores the burst");
    }

    #[test]
    fn costly_queries_pause_only_their_senders_further_queries() {
        let mut throttle = throttle();
        throttle.count_time(&user("a"), Kind::Query, Duration::from_secs(3), at(10));
        throttle.forget_idle(at(13));

        assert_eq!(throttle.begin(&user("a"), Kind::Query, at(13)).unwrap_err().code, Code::Unavailable);
        assert_eq!(throttle.begin(&user("a"), Kind::Command, at(13)), Ok(()));
        assert_eq!(throttle.begin(&user("b"), Kind::Query, at(13)), Ok(()));
        assert_eq!(throttle.begin(&user("a"), Kind::Query, at(15)), Ok(()));
    }

    #[test]
    fn a_user_has_only_so_many_uploads_at_a_time() {
        let mut throttle = throttle();
        let begun = (0..1000).filter(|_| throttle.begin(&user("a"), Kind::Upload, at(1)).is_ok()).count();
        assert_eq!(begun, Kind::Upload.max_in_flight());

        throttle.forget_idle(at(100));
        assert!(throttle.begin(&user("a"), Kind::Upload, at(100)).is_err());
        throttle.finish(&user("a"), Kind::Upload);
        assert_eq!(throttle.begin(&user("a"), Kind::Upload, at(100)), Ok(()));
    }

    #[test]
    fn a_flood_of_orders_delays_the_next_but_not_a_sign_of_life() {
        let mut throttle = throttle();
        assert_eq!(throttle.admit_orders(&user("a"), 3 * ORDERS_PER_SECOND, at(1)), Ok(()));
        assert_eq!(throttle.admit_orders(&user("a"), 1, at(1)).unwrap_err().code, Code::Unavailable);
        assert_eq!(throttle.admit_orders(&user("a"), 0, at(1)), Ok(()));
        assert_eq!(throttle.admit_orders(&user("a"), 1, at(3)), Ok(()));
    }
}
