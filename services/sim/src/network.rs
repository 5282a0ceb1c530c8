//! The clock, what is due to happen, and a network that loses, repeats and delays.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use fastrand::Rng;
use neap_keeper_core::protocol::{FromKeeper, ToKeeper};
use neap_messages::{
    ContainerId, Moment, NodeName, Now, PeerName, Revision, Timestamp, Token,
    codec::Format,
    inbox::{Envelope, Inbox, ReplyTo},
    subject::{Role, Sender},
};
use uuid::Uuid;

/// The time that every hop takes at least.
pub const HOP: Duration = Duration::from_micros(200);
/// NATS's default `max_payload`. A message or a batch that is larger could never be delivered or stored.
pub const MAX_PAYLOAD: usize = 1 << 20;

#[derive(Clone, Debug, Default)]
pub struct Faults {
    pub loss: f64,
    pub duplication: f64,
    /// Each message is held for up to this long, so that they overtake each other.
    pub delay: Duration,
    /// Each write of a keeper takes up to this long.
    pub disk_delay: Duration,
    /// Those who can neither send nor receive.
    pub cut_off: BTreeSet<Address>,
    /// Those who can only receive.
    pub unheard: BTreeSet<Address>,
    /// Nodes whose announcements are all dropped, so that they pass for nodes of 0.1.0.
    pub unstated: BTreeSet<Address>,
    /// NATS is down for everyone.
    pub outage: bool,
    /// By how many seconds the wall clock is wrong for each process, by name.
    pub skews: BTreeMap<PeerName, i64>,
}

pub type Address = Sender;

pub(crate) fn address(role: Role, name: &str) -> Address {
    Sender { role, name: name.parse().expect("the simulator's names are valid") }
}

#[derive(Clone)]
pub(crate) struct Packet {
    pub from: Address,
    pub to: Role,
    /// The packet goes to all of that role, if no recipient is named.
    pub recipient: Option<PeerName>,
    pub verb: &'static str,
    reply: Option<ReplyTo>,
    body: Vec<u8>,
}

impl Packet {
    pub fn open<I: Inbox>(&self) -> Envelope<I> {
        let message = I::decode(self.verb, self.from.role, Format::MessagePack, &self.body);
        Envelope {
            from: self.from.clone(),
            reply: self.reply.clone(),
            message: message.expect("a core's message is valid"),
        }
    }
}

pub(crate) enum Happening {
    Packet(Packet),
    Tick,
    /// A write reaches the store. `life` tells whether the scheduler that made it is still the same.
    Append {
        scheduler: usize,
        life: u32,
        revision: Revision,
        batch: Vec<u8>,
    },
    /// The answer to a write reaches its scheduler.
    Appended {
        scheduler: usize,
        life: u32,
        is_stored: bool,
    },
    /// The followers of the journal read on.
    ReadJournal,
    ToKeeper {
        node: NodeName,
        link: u32,
        message: ToKeeper,
    },
    FromKeeper {
        node: NodeName,
        link: u32,
        message: FromKeeper,
    },
    /// A keeper's core wants its tick.
    KeeperTick {
        node: NodeName,
    },
    /// A node's disk has done the oldest write that waits for it.
    DiskDone {
        node: NodeName,
    },
    /// A simulated task may have come to its end.
    Look {
        node: NodeName,
        id: ContainerId,
    },
}

pub(crate) struct Network {
    pub random: Rng,
    pub faults: Faults,
    elapsed: Duration,
    agenda: BTreeMap<(Duration, u64), Happening>,
    scheduled: u64,
}

impl Network {
    pub fn new(seed: u64) -> Self {
        Self {
            random: Rng::with_seed(seed),
            faults: Faults::default(),
            elapsed: Duration::ZERO,
            agenda: BTreeMap::new(),
            scheduled: 0,
        }
    }

    pub fn now(&self) -> Now {
        let wall = Timestamp::from_micros(self.elapsed.as_micros() as i64).unwrap_or_default();
        Now { mono: Moment(self.elapsed), wall }
    }

    /// The time as the process with that name sees it.
    pub fn now_at(&self, name: impl Into<PeerName>) -> Now {
        let skew = self.faults.skews.get(&name.into()).map_or(0, |seconds| seconds * 1_000_000);
        Now { wall: Timestamp::from_micros(self.elapsed.as_micros() as i64 + skew).unwrap_or_default(), ..self.now() }
    }

    pub fn token(&mut self) -> Token {
        Token(Uuid::from_u128(self.random.u128(..)))
    }

    pub fn schedule(&mut self, after: Duration, happening: Happening) {
        self.scheduled += 1;
        self.agenda.insert((self.elapsed + after, self.scheduled), happening);
    }

    /// Moves the clock on to the next thing that happens, or else to `deadline`.
    pub fn next(&mut self, deadline: Duration) -> Option<Happening> {
        let due = self.agenda.first_entry().filter(|entry| entry.key().0 <= deadline);
        self.elapsed = due.as_ref().map_or(deadline, |entry| entry.key().0);
        due.map(|entry| entry.remove())
    }

    pub fn latency(&mut self) -> Duration {
        HOP + self.faults.delay.mul_f64(self.random.f64().powi(4))
    }

    pub fn reaches(&self, address: &Address) -> bool {
        !self.faults.outage && !self.faults.cut_off.contains(address)
    }

    pub fn send<I: Inbox>(&mut self, from: &Address, recipient: Option<PeerName>, message: &I, reply: Option<ReplyTo>) {
        let verb = message.verb();
        if verb == "announce" && self.faults.unstated.contains(from) {
            return;
        }
        let body = message.encode(Format::MessagePack);
        assert!(body.len() <= MAX_PAYLOAD, "NATS would refuse a {verb} message of {} bytes", body.len());
        let packet = Packet { from: from.clone(), to: I::OWNER, recipient, verb, reply, body };
        let copies = if self.random.f64() < self.faults.duplication { 2 } else { 1 };
        for _ in 0..copies {
            if self.reaches(from) && !self.faults.unheard.contains(from) && self.random.f64() >= self.faults.loss {
                let latency = self.latency();
                self.schedule(latency, Happening::Packet(packet.clone()));
            }
        }
    }
}
