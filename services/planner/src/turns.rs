//! Whose turn it is. The [`Tree`] leads to a user, whose jobs go by priority, then by age.

use std::{
    collections::{BTreeSet, btree_set},
    iter::Peekable,
};

use neap_ledger::{Job, Ledger};
use neap_messages::{Class, Resources};
use neap_policy::shares::tree::{Members, Tree, Waiting};

use crate::{
    claims::Claims,
    cohorts::{Cohorts, Position},
    waiters::Waiters,
};

/// One user's waiting jobs in one queue.
pub struct Line<'a> {
    ledger: &'a Ledger,
    cohorts: &'a Cohorts,
    /// The oldest job of each cohort that has not had a turn yet.
    fronts: Peekable<btree_set::Iter<'a, Position>>,
    /// The next job of each cohort whose earlier jobs have all been served.
    followers: BTreeSet<Position>,
    /// The job that is being served.
    current: Option<Waiters<'a>>,
}

impl<'a> Line<'a> {
    /// Offers the jobs their turn, in order, until `serve` gives one some room, and returns that room. A job that gets
    /// nothing is dropped for the rest of the round, and if it did not fit, so is its whole cohort.
    pub fn take_turn(&mut self, mut serve: impl FnMut(&mut Waiters<'a>) -> Option<Resources>) -> Option<Resources> {
        loop {
            if let Some(waiters) = &mut self.current {
                if let Some(given) = serve(waiters) {
                    return Some(given);
                }
                // A job that got nothing without being blocked has had all its tasks proposed, so the next may fit too.
                if !waiters.is_blocked {
                    self.followers.extend(self.cohorts.behind(waiters.job.id));
                }
            }
            self.current = Some(Waiters::new(self.next_job()?));
        }
    }

    fn next_job(&mut self) -> Option<&'a Job> {
        let follower = self.followers.first();
        let front = self.fronts.next_if(|front| follower.is_none_or(|follower| *front < follower));
        let (_, id) = front.copied().or_else(|| self.followers.pop_first())?;
        Some(&self.ledger.jobs()[&id])
    }
}

/// Everyone who waits for room of `class`, with proposals in flight counted as used.
pub fn everyone<'a>(ledger: &'a Ledger, cohorts: &'a Cohorts, claims: &Claims, class: Class) -> Tree<'a, Line<'a>> {
    let has_rivals = cohorts.fronts(class).len() > 1;
    let mut members = if has_rivals { ledger.members_with_recent_use(class) } else { Members::new() };
    for (queue, user, account) in ledger.accounts().iter() {
        members.entry((queue, user)).or_default().used = account.charged[class].clone();
    }
    for (queue, user, claimed) in claims.by_account(class) {
        members.entry((queue, user)).or_default().used += claimed;
    }
    for ((queue, user), fronts) in cohorts.fronts(class) {
        let (_, first) = fronts.first().expect("a user is listed only while a job of theirs waits");
        let next = &ledger.jobs()[first];
        let fronts = fronts.iter().peekable();
        members.entry((queue, user)).or_default().waiting = Some(Waiting {
            next_job: next.id,
            wants: next.asks.values().map(|open| &open.ask.size.least).sum(),
            work: Line { ledger, cohorts, fronts, followers: BTreeSet::new(), current: None },
        });
    }
    Tree::new(members, |queue| ledger.queue(queue))
}
