//! The scheduler on the bus.

use actix::prelude::*;
use neap_bus::{Appended, Bus, Journal, fatal, now};
use neap_messages::{
    Token,
    inbox::{Envelope, ToScheduler},
    journal::Entry,
};
use tokio::sync::oneshot;
use tracing::{info, warn};

use crate::{Effect, Scheduler, Settings, TICK};

pub struct SchedulerActor {
    core: Scheduler,
    bus: Bus,
    journal: Journal,
    following: Option<SpawnHandle>,
    retired: Option<oneshot::Sender<()>>,
}

/// Hands the lead on, so that the next scheduler need not wait. The channel is signalled when that is in the journal.
pub struct Resign(pub oneshot::Sender<()>);

impl Message for Resign {
    type Result = ();
}

impl SchedulerActor {
    pub async fn launch(bus: Bus, journal: Journal, settings: Settings) -> Addr<Self> {
        let inbox = bus.listen::<ToScheduler>(None).await;
        let core = Scheduler::new(bus.me().name.clone(), Token::random(), settings);
        Self::create(|ctx| {
            ctx.add_stream(inbox);
            Self { core, bus, journal, following: None, retired: None }
        })
    }

    fn perform(&mut self, effects: Vec<Effect>, ctx: &mut Context<Self>) {
        for effect in effects {
            match effect {
                Effect::Append(revision, batch) => {
                    let journal = self.journal.clone();
                    let appended = async move { journal.append(revision, batch).await };
                    ctx.spawn(appended.into_actor(self).map(|outcome, this, ctx| this.appended(outcome, ctx)));
                }
                Effect::Lead => {
                    info!("taking the lead at revision {}", self.core.replica().revision());
                    self.following.take().map(|stream| ctx.cancel_future(stream));
                }
                Effect::Follow => self.following = Some(ctx.add_stream(self.journal.follow())),
                Effect::Retire => _ = self.retired.take().map(|retired| retired.send(())),
                Effect::ToNode(node, message) => self.bus.send(Some(&node.into()), &message),
                Effect::ToPlanner(planner, message) => self.bus.send(Some(&planner), &message),
                Effect::ToMaster(master, message) => self.bus.send(Some(&master), &message),
                Effect::Reply(to, result) => self.bus.reply(&to, result),
            }
        }
    }

    fn appended(&mut self, outcome: Appended, ctx: &mut Context<Self>) {
        let effects = match outcome {
            Appended::Stored => self.core.stored(now()),
            Appended::Fenced => {
                warn!("another scheduler has the lead; standing by");
                self.core.fenced()
            }
        };
        self.perform(effects, ctx);
    }
}

impl Actor for SchedulerActor {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.perform(vec![Effect::Follow], ctx);
        ctx.run_interval(TICK, |this, ctx| {
            let effects = this.core.tick(now());
            this.perform(effects, ctx);
        });
    }
}

impl StreamHandler<Envelope<ToScheduler>> for SchedulerActor {
    fn handle(&mut self, envelope: Envelope<ToScheduler>, ctx: &mut Context<Self>) {
        let effects = self.core.handle(envelope, now());
        self.perform(effects, ctx);
    }
}

impl StreamHandler<Entry> for SchedulerActor {
    fn handle(&mut self, entry: Entry, ctx: &mut Context<Self>) {
        let effects = self.core.follow(&entry, now()).unwrap_or_else(|error| fatal(error));
        self.perform(effects, ctx);
    }
}

impl Handler<Resign> for SchedulerActor {
    type Result = ();

    fn handle(&mut self, Resign(retired): Resign, ctx: &mut Context<Self>) {
        self.retired = Some(retired);
        let effects = self.core.resign(now());
        self.perform(effects, ctx);
    }
}
