//! What each user has lately had in each queue: a moving average of their charges, which fades with a half-life.
//!
//! Only planners and views read it, and no record's effect depends on it. It is not kept at level 1.

use neap_journal::snapshot::{Average, Averages};
use neap_messages::{
    Class, Millis, QueueName, Resources, Timestamp, UserName, queue_rules::QueueRules, upgrade::Level,
};
use neap_policy::shares::{
    tree::{Member, Members},
    turns::Recent,
};

use crate::Ledger;

/// An account that has had nothing for this many half-lives is forgotten. A millionth of its use was left.
const HALF_LIVES_KEPT: u32 = 20;

type AccountKey = (QueueName, UserName);

impl Ledger {
    /// Everyone who has lately had anything of `class`, with only that filled in.
    pub fn members_with_recent_use<W>(&self, class: Class) -> Members<'_, W> {
        let mut members = Members::new();
        let Some(recent) = &self.recent else { return members };
        for (key, averages) in &recent.accounts {
            let Averages { guaranteed, opportunistic, .. } = self.advanced(key, averages.clone(), recent.time);
            let Average { cpu, mem, counted } = if class == Class::Guaranteed { guaranteed } else { opportunistic };
            members.insert((&key.0, &key.1), Member { recent: Recent { cpu, mem, counted }, ..Member::default() });
        }
        members
    }

    /// Brings an account's averages up to `now`. This must come before any change to its charges, or to its half-life.
    pub(crate) fn update_recent_use(&mut self, key: AccountKey, now: Timestamp) {
        if self.level < Level::TWO {
            return;
        }
        let averages = match self.recent.as_ref().and_then(|recent| recent.accounts.get(&key)) {
            Some(averages) if averages.time == now => return,
            Some(averages) => self.advanced(&key, averages.clone(), now),
            None => {
                self.forget_faded_use(now);
                Averages { time: now, ..Averages::default() }
            }
        };
        let recent = self.recent.get_or_insert_default();
        recent.time = now;
        recent.accounts.insert(key, averages);
    }

    pub(crate) fn update_all_recent_use(&mut self, now: Timestamp) {
        let remembered = self.recent.iter().flat_map(|recent| recent.accounts.keys().cloned());
        let present = self.accounts().iter().map(|(queue, user, _)| (queue.clone(), user.clone()));
        for key in remembered.chain(present).collect::<Vec<_>>() {
            self.update_recent_use(key, now);
        }
    }

    fn forget_faded_use(&mut self, now: Timestamp) {
        let Some(mut recent) = self.recent.take() else { return };
        recent.accounts.retain(|key, averages| {
            let kept_for = self.half_life(&key.0).duration().saturating_mul(HALF_LIVES_KEPT);
            self.accounts().get(&key.0, &key.1).is_some() || now.since(averages.time) < kept_for
        });
        self.recent = Some(recent);
    }

    fn half_life(&self, queue: &QueueName) -> Millis {
        self.rules_of(queue).0.iter().find_map(|(_, rules)| rules.half_life).unwrap_or(QueueRules::DEFAULT_HALF_LIFE)
    }

    fn advanced(&self, key: &AccountKey, mut averages: Averages, now: Timestamp) -> Averages {
        let half_life = self.half_life(&key.0).duration();
        if half_life.is_zero() {
            return Averages { time: now, ..Averages::default() };
        }
        let kept = (-now.since(averages.time).div_duration_f64(half_life)).exp2();
        let charged = self.accounts().get(&key.0, &key.1).map(|account| account.charged.clone()).unwrap_or_default();
        blend(&mut averages.guaranteed, &charged[Class::Guaranteed], kept);
        blend(&mut averages.opportunistic, &charged[Class::Opportunistic], kept);
        averages.time = now;
        averages
    }
}

/// Keeps the part `kept` of the average, and takes the rest from `charged`.
fn blend(average: &mut Average, charged: &Resources, kept: f64) {
    let blended = |average: f64, charged: u64| average * kept + charged as f64 * (1.0 - kept);
    average.cpu = blended(average.cpu, charged.cpu.0);
    average.mem = blended(average.mem, charged.mem.0);
    for name in charged.counted.keys() {
        average.counted.entry(name.clone()).or_default();
    }
    for (name, count) in &mut average.counted {
        *count = blended(*count, charged.count(name));
    }
}
