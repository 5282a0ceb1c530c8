//! The planner on the bus.

use actix::prelude::*;
use neap_bus::{Bus, Journal, fatal, now};
use neap_messages::{
    Token,
    inbox::{Envelope, ToPlanner, ToScheduler},
    journal::Entry,
    planner::Proposals,
};

use crate::{Planner, TICK};

pub struct PlannerActor {
    core: Planner,
    bus: Bus,
}

impl PlannerActor {
    pub async fn launch(bus: Bus, journal: &Journal) -> Addr<Self> {
        let inbox = bus.listen::<ToPlanner>(Some(&bus.me().name)).await;
        let heartbeats = bus.overhear::<ToScheduler>("heartbeat").await;
        Self::create(|ctx| {
            ctx.spawn(actix::fut::wrap_future(bus.clone().keep_announcing()));
            ctx.add_stream(heartbeats);
            ctx.add_stream(inbox);
            ctx.add_stream(journal.follow());
            ctx.run_interval(TICK, |this, _| propose(&this.bus, this.core.tick(now())));
            Self { core: Planner::new(bus.me().name.clone(), Token::random()), bus }
        })
    }
}

fn propose(bus: &Bus, batches: Vec<Proposals>) {
    for batch in batches {
        bus.send(None, &ToScheduler::from(batch));
    }
}

impl Actor for PlannerActor {
    type Context = Context<Self>;
}

impl StreamHandler<Envelope<ToPlanner>> for PlannerActor {
    fn handle(&mut self, envelope: Envelope<ToPlanner>, _: &mut Context<Self>) {
        propose(&self.bus, self.core.handle(envelope.message, now()));
    }
}

impl StreamHandler<Envelope<ToScheduler>> for PlannerActor {
    fn handle(&mut self, envelope: Envelope<ToScheduler>, _: &mut Context<Self>) {
        if let ToScheduler::Heartbeat(heartbeat) = envelope.message {
            propose(&self.bus, self.core.overhear(&envelope.from.name.into(), &heartbeat, now()));
        }
    }
}

impl StreamHandler<Entry> for PlannerActor {
    fn handle(&mut self, entry: Entry, _: &mut Context<Self>) {
        propose(&self.bus, self.core.follow(&entry, now()).unwrap_or_else(|error| fatal(error)));
    }
}
