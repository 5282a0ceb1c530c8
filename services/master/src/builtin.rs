//! The master's core. A brief holds all that a decision needs, so there is no state to lose in a crash.

use neap_messages::{
    AskId, Recovery, Token,
    master::{Brief, Order, Orders, Setback, Tenure},
};

pub struct Master {
    instance: Token,
}

impl Master {
    pub fn new(instance: Token) -> Self {
        Self { instance }
    }

    pub fn handle(&self, Brief { job, tenure, recovery, unasked, setbacks }: Brief) -> Orders {
        let opening = unasked.into_iter().flat_map(|ask| [Order::Ask { id: AskId(0), ask }, Order::Seal]);
        let verdicts = setbacks.iter().map(|setback| verdict(setback, recovery));
        Orders { job, tenure: Tenure::claim(tenure, self.instance), orders: opening.chain(verdicts).collect() }
    }
}

fn verdict(&Setback { index, attempt, reason, failures }: &Setback, recovery: Recovery) -> Order {
    let again = if reason.is_interruption() { recovery.requeue } else { failures <= recovery.retries };
    if again { Order::Retry { index, attempt } } else { Order::GiveUp { index, attempt } }
}
