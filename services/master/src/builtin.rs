//! The built-in master's core. A brief holds all that a decision needs, so there is no state to lose in a crash.

use neap_messages::{
    AskId, Token,
    master::{Brief, Order, Orders, Tenure},
};
use neap_policy::retries::{self, Decision};

/// All instances of the built-in master decide alike, so they share one tenure, and any number of them can run.
pub fn decide(brief: Brief) -> Orders {
    let mut orders = Vec::new();
    // Only a scheduler of 0.1.0 waits to be asked for the submitted tasks. Later ones open the job themselves.
    if let Some(ask) = brief.unasked {
        orders.push(Order::Ask { id: AskId(0), ask });
        orders.push(Order::Seal);
    }
    for setback in &brief.setbacks {
        orders.push(match retries::decide(setback, brief.recovery) {
            Decision::Retry { after } => Order::Retry { index: setback.index, attempt: setback.attempt, after },
            Decision::GiveUp => Order::GiveUp { index: setback.index, attempt: setback.attempt },
        });
    }
    Orders { job: brief.job, tenure: Tenure::claim(brief.tenure, Token::default()), orders }
}
