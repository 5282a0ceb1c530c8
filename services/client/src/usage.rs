//! Who has used what.

use neap_messages::{
    Code, Refusal,
    usage::{AskUsage, UsageRow},
};

use crate::client::Client;

impl Client {
    /// Sums up a period's usage by user, queue, kind or node. The rows come in the order of their keys.
    pub async fn usage(&self, mut ask: AskUsage) -> Result<Vec<UsageRow>, Refusal> {
        let too_old = || Code::Conflict.because("an admin runs 0.1.0, which counts no usage: upgrade it");
        let mut rows = Vec::new();
        loop {
            let page = self.ask_if_known(ask.clone()).await?.ok_or_else(too_old)?;
            rows.extend(page.rows);
            ask.from = page.next;
            if ask.from.is_none() {
                return Ok(rows);
            }
        }
    }
}
