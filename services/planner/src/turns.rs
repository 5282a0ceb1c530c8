//! Whose turn it is. The [`Tree`] leads to a user, whose jobs go by priority, then by age.

use neap_ledger::{Job, Ledger};
use neap_messages::{Class, Resources};
use neap_policy::shares::tree::{Members, Tree, Waiting};

use crate::{claims::Claims, waiters::Waiters};

/// One user's waiting jobs in one queue.
pub struct Line<'a> {
    jobs: Box<dyn Iterator<Item = &'a Job> + 'a>,
    /// The job that is being served.
    current: Option<Waiters<'a>>,
}

impl<'a> Line<'a> {
    /// Offers the jobs their turn, in order, until `serve` gives one some room, and returns that room. A job that gets
    /// nothing is dropped for the rest of the round.
    pub fn take_turn(&mut self, mut serve: impl FnMut(&mut Waiters<'a>) -> Option<Resources>) -> Option<Resources> {
        loop {
            if let Some(given) = self.current.as_mut().and_then(&mut serve) {
                return Some(given);
            }
            self.current = Some(Waiters::new(self.jobs.next()?));
        }
    }
}

/// Everyone who waits for room of `class`, with proposals in flight counted as used.
pub fn everyone<'a>(ledger: &'a Ledger, claims: &Claims, class: Class) -> Tree<'a, Line<'a>> {
    let mut in_line = ledger.accounts().values().filter(|account| account.waiting(ledger, class).next().is_some());
    let has_rivals = in_line.nth(1).is_some();
    let mut members = if has_rivals { ledger.members_with_recent_use(class) } else { Members::new() };
    for ((queue, user), account) in ledger.accounts() {
        let member = members.entry((queue, user)).or_default();
        member.used = account.charged[class].clone();
        if let Some(next) = account.waiting(ledger, class).next() {
            member.waiting = Some(Waiting {
                next_job: next.id,
                wants: next.asks.values().map(|open| &open.ask.size.least).sum(),
                work: Line { jobs: Box::new(account.waiting(ledger, class)), current: None },
            });
        }
    }
    for claim in claims.all().filter(|claim| claim.class == class) {
        if let Some(job) = ledger.jobs().get(&claim.job) {
            members.entry((&job.spec.queue, &job.owner)).or_default().used += &claim.total();
        }
    }
    Tree::new(members, |queue| ledger.queue(queue))
}
