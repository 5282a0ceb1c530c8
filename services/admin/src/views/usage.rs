//! Who has used what.

use neap_messages::{
    Code, Refusal,
    command::Caller,
    limits,
    upgrade::Level,
    usage::{AskUsage, UsagePage},
};

use super::{Views, page};

/// This many rows fit in a reply, even with the longest keys.
const ROWS_PER_PAGE: usize = limits::PAGE_ITEMS / 2;

impl Views {
    pub fn usage(&self, caller: &Caller, ask: &AskUsage) -> Result<UsagePage, Refusal> {
        if self.ledger().level() < Level::TWO {
            return Err(Code::Conflict.because("no usage is counted before an operator runs `neap upgrade finish`"));
        }
        if let Some(since) = ask.since
            && let Some(until) = ask.until
            && until <= since
        {
            return Err(Code::Invalid.because("the period must begin before it ends"));
        }
        // A kind may be made from a command, which only the owner may see.
        let rows = self.replica.usage().rows(ask.by, ask.since, ask.until, |owner| caller.owns(owner));
        let (rows, next) = page(rows.into_iter().filter(|row| Some(&row.key) >= ask.from.as_ref()), ROWS_PER_PAGE);
        Ok(UsagePage { rows, next: next.map(|row| row.key) })
    }
}
