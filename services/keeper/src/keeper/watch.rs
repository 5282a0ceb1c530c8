//! Feeding the [`Guard`] while there are opportunistic containers, and carrying out its evictions.

use std::{rc::Rc, time::Duration};

use neap_messages::{Class, Resources, capacity::Tenant};
use tokio::time::timeout;

use super::{Keeper, controls::Controls};
use crate::clock::now;
use crate::{
    guard::{self, Guard, Guest},
    protocol::Reading,
};

const UNMEASURED: Duration = Duration::from_secs(1);

impl Keeper {
    pub(super) async fn watch(self: Rc<Self>) {
        let mut guard = Guard::default();
        loop {
            if self.live.borrow().values().any(|controls| controls.is_guest()) {
                _ = timeout(self.patrol(&mut guard).unwrap_or(UNMEASURED), self.alert.notified()).await;
            } else {
                guard = Guard::default();
                self.alert.notified().await;
            }
        }
    }

    pub(super) fn read(&self) -> Option<Reading> {
        self.gauge.borrow_mut().read(self.isolator.sample())
    }

    /// Returns how soon to look again.
    fn patrol(&self, guard: &mut Guard) -> Option<Duration> {
        let (live, restraint) = (self.live.borrow(), self.crowd.borrow().restraint.clone());
        let uses = live.values().map(|controls| (controls.share.get(), controls.used().cpu));
        self.reins.borrow_mut().share_out(uses);
        let reading = self.read()?;
        self.crowd.borrow_mut().is_short = guard::is_short(&reading, &restraint);
        if guard.observe(&reading, &restraint, now().mono) {
            let guests = live.iter().filter(|(_, controls)| controls.is_guest()).map(|(&id, controls)| {
                let used = Resources::new(controls.used().cpu, controls.memory_now());
                let (attempt, priority) = (controls.attempt, self.kept.borrow()[&id].priority);
                let tenant = Tenant { id, attempt, priority, size: used.clone(), least: used };
                Guest { tenant, is_leaving: controls.is_stopping() }
            });
            for eviction in guard.choose(guests.collect(), &self.read()?, &restraint) {
                live[&eviction.id].evict(&eviction);
            }
        }
        Some(guard::pace(&reading, &restraint))
    }
}

impl Controls {
    fn is_guest(&self) -> bool {
        self.share.get().class == Class::Opportunistic
    }
}
