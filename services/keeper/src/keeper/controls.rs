//! The keeper's hold on a container that has not ended.

use std::{
    cell::{Cell, OnceCell, RefCell},
    rc::Weak,
};

use neap_messages::{
    Attempt, Class, Memory, Moment, Reason, Resources,
    node::{Grant, Usage},
};
use rustix::process::{Signal, kill_process};
use tokio::sync::{Notify, watch};

use super::{output::Reader, restraint::Share};
use crate::{guard::Eviction, isolation::Group, protocol::Order, sizing::Sizer};

pub struct Controls {
    pub attempt: Attempt,
    pub lease: Cell<Option<Moment>>,
    pub share: Cell<Share>,
    pub sizer: RefCell<Sizer>,
    pub was_resized: Cell<bool>,
    pub group: OnceCell<Weak<dyn Group>>,
    /// Wakes the loop that samples it.
    pub nudge: Notify,
    pub reader: watch::Sender<Reader>,
    pub usage: RefCell<Option<Usage>>,
    pub stop: watch::Sender<Option<Reason>>,
    /// What the reason for stopping it leaves out.
    pub note: Cell<Option<String>>,
}

impl Controls {
    pub fn new(Order { attempt, grant, launch, lease, .. }: &Order, sizer: Sizer) -> Self {
        let size = grant.size.cpu;
        Self {
            attempt: *attempt,
            lease: Cell::new(*lease),
            share: Share { size, class: grant.class, cap: launch.cpu_cap.then_some(size) }.into(),
            sizer: sizer.into(),
            was_resized: false.into(),
            group: OnceCell::new(),
            nudge: Notify::new(),
            reader: watch::Sender::new(Reader::new()),
            usage: RefCell::default(),
            stop: watch::Sender::new(None),
            note: Cell::default(),
        }
    }

    /// As of the last sample.
    pub fn used(&self) -> Resources {
        self.usage.borrow().as_ref().map(|usage| usage.used.clone()).unwrap_or_default()
    }

    pub fn memory_now(&self) -> Memory {
        self.group.get().and_then(Weak::upgrade).map(|group| group.sample().mem).unwrap_or_default()
    }

    pub fn is_stopping(&self) -> bool {
        self.stop.borrow().is_some()
    }

    pub async fn stopped(&self) -> Reason {
        let reason = self.stop.subscribe().wait_for(Option::is_some).await.map(|reason| *reason);
        reason.ok().flatten().expect("it holds the sender")
    }

    /// SIGTERM now, and SIGKILL after the stop timeout. The first reason stands.
    pub fn stop(&self, reason: Reason, note: Option<&str>) {
        if !self.is_stopping() {
            self.stop.send_replace(Some(reason));
            self.note.set(note.map(Into::into));
            self.sizer.borrow_mut().part();
            self.nudge.notify_one();
        }
    }

    pub fn evict(&self, eviction: &Eviction) {
        self.stop(Reason::Evicted, Some(eviction.why));
        let Some(group) = self.group.get().and_then(Weak::upgrade) else { return };
        if eviction.at_once {
            group.members().into_iter().for_each(|pid| _ = kill_process(pid, Signal::KILL));
        }
        // A process frees its memory only when it runs, which in the idle class may be never.
        if eviction.is_for_memory {
            _ = group.set_share(self.share.get().size, Class::Guaranteed);
        }
    }

    pub fn resize(&self, grant: Grant) {
        self.was_resized.set(true);
        self.sizer.borrow_mut().retarget(grant);
        self.nudge.notify_one();
    }
}
