//! The master's core. A brief holds all that a decision needs, so there is no state to lose in a crash.

use neap_messages::{
    AskId, Millis, Reason, Recovery, Token,
    master::{Brief, Order, Orders, Setback, Tenure},
};

/// A job's own master is started again after this many crashes in quick succession, whatever its retries.
const MASTER_CRASHES: u32 = 3;

/// All its instances decide alike, so they share one tenure, and any number of them can run.
pub fn decide(Brief { job, tenure, recovery, unasked, setbacks }: Brief) -> Orders {
    let opening = unasked.into_iter().flat_map(|ask| [Order::Ask { id: AskId(0), ask }, Order::Seal]);
    let verdicts = setbacks.iter().map(|setback| verdict(setback, recovery));
    Orders { job, tenure: Tenure::claim(tenure, Token::default()), orders: opening.chain(verdicts).collect() }
}

fn verdict(setback: &Setback, Recovery { retries, requeue, service }: Recovery) -> Order {
    let &Setback { index, attempt, reason, failures, short_runs, is_master } = setback;
    let has_crashed = is_master && matches!(reason, Reason::Signalled | Reason::Oom) && short_runs <= MASTER_CRASHES;
    let again = if reason.is_interruption() { requeue || is_master } else { failures <= retries || has_crashed };
    let after = match reason {
        Reason::Evicted => back_off(attempt.saturating_sub(failures)),
        _ if (service || is_master) && !reason.is_interruption() => back_off(short_runs),
        _ => Millis(0),
    };
    if again || service { Order::Retry { index, attempt, after } } else { Order::GiveUp { index, attempt } }
}

/// A second after the first time, and twice as long after each further one, up to five minutes.
fn back_off(times: u32) -> Millis {
    Millis::secs(2u64.saturating_pow(times.saturating_sub(1)).min(300))
}
