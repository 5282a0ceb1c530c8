//! Reading the cluster's events in order, and following new ones.

use neap_messages::{
    EventSeq, Refusal,
    admin::{EventPage, Events, LONGEST_WAIT},
};

use crate::client::Client;

/// Reads the events that match a query, a page at a time.
pub struct EventReader {
    client: Client,
    query: Events,
    /// The cluster's newest event at the time of the first page.
    newest_at_start: Option<EventSeq>,
}

impl Client {
    /// Returns a reader of the events that match `query`. A job's name in the query is resolved now, so the reader stays
    /// with that job when a newer one takes the name.
    pub async fn events(&self, mut query: Events) -> Result<EventReader, Refusal> {
        if let Some(job) = query.job {
            query.job = Some(self.job(job).await?.id.into());
        }
        Ok(EventReader { client: self.clone(), query, newest_at_start: None })
    }
}

impl EventReader {
    /// Returns the next page. When there is nothing new, it waits for up to a second, and may then return no events.
    /// The page's `missed` counts events that the cluster dropped before they were read.
    ///
    /// No event is lost if the future is dropped, as in a `select!`.
    pub async fn next_page(&mut self) -> Result<EventPage, Refusal> {
        let mut page = if self.newest_at_start.is_none() {
            self.client.ask(self.query.clone()).await?
        } else {
            self.client.keep_asking(self.query.clone()).await?
        };
        // A reader that starts at 0 asks for whatever is kept, and so misses nothing.
        if self.query.from == EventSeq(0) {
            page.missed = 0;
        }
        self.newest_at_start.get_or_insert(page.latest);
        self.query.from = page.next;
        self.query.wait = LONGEST_WAIT;
        Ok(page)
    }

    /// Whether it has read all the events that existed when it read its first page.
    pub fn has_caught_up(&self) -> bool {
        self.newest_at_start.is_some_and(|newest| self.query.from > newest)
    }
}
