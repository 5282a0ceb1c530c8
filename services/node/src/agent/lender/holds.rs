//! Holds: other programs' claims on the node's room.

use neap_messages::{Code, Cpu, HoldName, Memory, Now, Refusal, Resources, UserName, capacity::Hold, limits};
use serde::{Deserialize, Serialize};

use super::{
    Lender,
    demands::{Cause, Deadline},
};
use crate::{
    local::{Answer, Claim},
    protocol::Reading,
};

/// Who is at the other end of the socket.
#[derive(Clone, Debug)]
pub struct Peer {
    pub user: UserName,
    /// Root, or the agent's own user.
    pub privileged: bool,
    pub process: Option<Holder>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holder {
    pub pid: i32,
    /// In clock ticks since boot.
    pub started: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Held {
    name: HoldName,
    size: Resources,
    owner: UserName,
    pub(super) until: Until,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Until {
    Gone(Holder),
    Time(Deadline),
}

impl Held {
    pub(super) fn public(&self) -> Hold {
        let expires = match self.until {
            Until::Gone(_) => None,
            Until::Time(deadline) => Some(deadline.wall),
        };
        Hold { name: self.name.clone(), size: self.size.clone(), owner: self.owner.clone(), expires }
    }
}

impl Lender {
    /// `occupied` is what the containers take, leaving or not, or `None` while the agent cannot know.
    pub fn hold(
        &mut self,
        claim: &Claim,
        peer: &Peer,
        occupied: Option<&Resources>,
        now: Now,
    ) -> Result<Answer, Refusal> {
        let position = self.admit(claim, peer, now)?;
        if !occupied.zip(self.room_beside(&claim.name)).is_some_and(|(occupied, room)| occupied.fits_in(&room)) {
            return Ok(Answer::Waiting);
        }
        if let Some(length) = claim.lasts {
            self.saved.holds[position].until = Until::Time(Deadline::after(length, now));
        }
        Ok(Answer::Held)
    }

    /// Takes or changes the hold, and returns its place in the list.
    fn admit(&mut self, claim: &Claim, peer: &Peer, now: Now) -> Result<usize, Refusal> {
        self.check_local_changes()?;
        claim.size.validate()?;
        let unseen =
            || Code::Invalid.because("the agent cannot see the process that asks, so it could not tell when it ends");
        let holder = peer.process.ok_or_else(unseen)?;
        let earlier = self.position(&claim.name, peer)?;
        match earlier.map(|position| (position, &self.saved.holds[position])) {
            Some((_, Held { until: Until::Gone(other), .. })) if *other != holder => {
                return Err(Code::Conflict.because(format!("process {} has a hold named {}", other.pid, claim.name)));
            }
            Some((_, Held { until: Until::Time(_), .. })) if claim.lasts.is_none() => {
                return Err(Code::Conflict.because(format!("there is a hold named {} already", claim.name)));
            }
            Some((position, hold)) if hold.size == claim.size => return Ok(position),
            Some(_) | None => {}
        }
        let others = self.saved.holds.iter().filter(|hold| hold.name != claim.name);
        if others.clone().count() >= limits::HOLDS {
            return Err(Code::TooLarge.because(format!("a node is limited to {} holds", limits::HOLDS)));
        }
        let mut available = self.offered().minus(&others.map(|hold| &hold.size).sum());
        if let Some(Reading { machine, containers, .. }) = &self.reading {
            let own = earlier.map(|position| self.saved.holds[position].size.clone()).unwrap_or_default();
            available.mem = available.mem.min(self.supply.physical.minus(&machine.minus(containers).minus(&own)).mem);
        }
        if let Some(resource) = claim.size.exceeds(&available) {
            let problem =
                format!("the hold cannot be met: it needs more {resource} than the node can free ({available})");
            return Err(Code::TooLarge.because(problem));
        }

        if self.saved.holds.is_empty() {
            self.saved.foreign_before_holds = self.foreign.peak().cloned();
        }
        let until = earlier.map_or(Until::Gone(holder), |position| self.saved.holds.remove(position).until);
        self.saved.holds.push(Held {
            name: claim.name.clone(),
            size: claim.size.clone(),
            owner: peer.user.clone(),
            until,
        });
        self.refresh();
        let grace = claim.grace.unwrap_or(self.lending().default_grace());
        let cause = Cause::Hold(claim.name.clone());
        self.saved.demands.replace(cause.clone(), self.allowed(&cause), grace, now);
        Ok(self.saved.holds.len() - 1)
    }

    pub fn release(&mut self, name: &HoldName, peer: &Peer) -> Result<Answer, Refusal> {
        let unknown = || Code::NotFound.because(format!("there is no hold named {name}: `neap node show` lists them"));
        let position = self.position(name, peer)?.ok_or_else(unknown)?;
        self.end_hold(position);
        Ok(Answer::Released)
    }

    pub fn holders(&self) -> impl Iterator<Item = Holder> {
        self.saved.holds.iter().filter_map(|hold| match hold.until {
            Until::Gone(holder) => Some(holder),
            Until::Time(_) => None,
        })
    }

    pub fn holder_gone(&mut self, holder: Holder) {
        while let Some(position) = self.saved.holds.iter().position(|hold| hold.until == Until::Gone(holder)) {
            self.end_hold(position);
        }
    }

    pub(super) fn expire_holds(&mut self, now: Now) {
        self.saved.holds.retain(|hold| !matches!(hold.until, Until::Time(deadline) if deadline.has_passed(now)));
    }

    fn position(&self, name: &HoldName, peer: &Peer) -> Result<Option<usize>, Refusal> {
        match self.saved.holds.iter().enumerate().find(|(_, hold)| hold.name == *name) {
            Some((_, hold)) if hold.owner != peer.user && !peer.privileged => {
                Err(Code::Denied.because(format!("the hold {name} belongs to {}", hold.owner)))
            }
            found => Ok(found.map(|(position, _)| position)),
        }
    }

    /// What the containers must fit in for a hold to be met. Later holds do not keep it waiting, and a hold on memory
    /// makes no demand on CPU, nor the other way round.
    pub(super) fn room_beside(&self, name: &HoldName) -> Option<Resources> {
        let holds = &self.saved.holds[..=self.saved.holds.iter().position(|hold| hold.name == *name)?];
        let (size, room) = (&holds.last()?.size, self.offered().minus(&holds.iter().map(|hold| &hold.size).sum()));
        let mem = self.supply.left(self.lending()).map_or(room.mem, |left| left.mem.min(room.mem));
        let cpu = if size.cpu > Cpu(0) { room.cpu } else { Cpu::MAX };
        Some(Resources { cpu, mem: if size.mem > Memory(0) { mem } else { Memory::MAX }, ..room })
    }

    /// A command that has ended uses nothing more, so its peak need not keep the room.
    fn end_hold(&mut self, position: usize) {
        if let (Until::Gone(_), Some(before)) =
            (self.saved.holds.remove(position).until, &self.saved.foreign_before_holds)
            && self.saved.holds.is_empty()
        {
            self.foreign.forget_above(before);
        }
    }
}
