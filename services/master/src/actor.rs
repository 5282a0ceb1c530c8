//! The built-in master on the bus.

use actix::prelude::*;
use neap_bus::Bus;
use neap_messages::inbox::{Envelope, ToMaster, ToScheduler};
use tracing::{debug, info};

use crate::decide;

pub struct MasterActor {
    bus: Bus,
}

impl MasterActor {
    pub async fn launch(bus: Bus) -> Addr<Self> {
        let inbox = bus.listen::<ToMaster>(Some(&bus.me().name)).await;
        Self::create(|ctx| {
            ctx.spawn(actix::fut::wrap_future(bus.clone().keep_announcing()));
            ctx.add_stream(inbox);
            Self { bus }
        })
    }
}

impl Actor for MasterActor {
    type Context = Context<Self>;
}

impl StreamHandler<Envelope<ToMaster>> for MasterActor {
    fn handle(&mut self, envelope: Envelope<ToMaster>, _: &mut Context<Self>) {
        match envelope.message {
            ToMaster::Brief(brief) => self.bus.send(None, &ToScheduler::from(decide(brief))),
            // The built-in master has nothing to do about a warning. The task is told by SIGTERM at the deadline, and is then run again.
            ToMaster::Warn(warning) => {
                debug!("task {}/{} is due to be preempted at {:?}", warning.job, warning.index, warning.deadline)
            }
            ToMaster::Resized(resized) => debug!("task {}/{} has {}", resized.job, resized.index, resized.size),
            // The next brief says how things stand, if the job still needs anything.
            ToMaster::Refuse(refused) => info!("orders for job {} were refused: {}", refused.job, refused.refusal),
        }
    }
}
