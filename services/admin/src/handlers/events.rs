//! Queries for stored events.

use std::sync::LazyLock;

use neap_bus::ANSWER_WITHIN;
use neap_messages::{
    Code, EventSeq, Refusal,
    admin::{self, LONGEST_WAIT},
    command::Caller,
    event::{Event, What},
    shorten,
};
use tokio::time::timeout;

use super::{Handlers, SERVICE_TIMEOUT, unavailable};
use crate::{Fit, Views};

static KINDS: LazyLock<Vec<String>> = LazyLock::new(What::kinds);
/// An error message quotes at most this much of a kind that does not exist.
const MAX_QUOTED_LENGTH: usize = 80;

impl Handlers {
    pub(super) async fn events(&self, caller: &Caller, query: admin::Events) -> Result<admin::EventPage, Refusal> {
        check_kinds(&query.kinds)?;
        let resolve = |views: &Views| {
            let job = match &query.job {
                Some(job) => Some(views.find(caller, job)?.id),
                None => None,
            };
            if let Some(node) = &query.node {
                // This refuses a node that does not exist.
                views.ledger().node(node)?;
            }
            Ok((job, views.ledger().last_event()))
        };
        let (job, last_happened) = self.read(resolve).await?;

        // A caller that follows the events waits here for the next one. If none comes, the page is empty.
        let from = query.from.max(EventSeq(1));
        let mut stored = self.stored_events.clone();
        _ = timeout(query.wait.min(LONGEST_WAIT).duration(), stored.wait_for(|tail| tail.last_event >= from)).await;
        // The answer must hold every event that happened before the query.
        let tail = match timeout(SERVICE_TIMEOUT, stored.wait_for(|tail| tail.last_event >= last_happened)).await {
            Ok(Ok(tail)) => *tail,
            _ => return Err(Code::Unavailable.because("the latest events are still being stored")),
        };
        let latest = tail.last_event;

        let wanted = |event: &Event| {
            let topic = event.what.topic();
            let kind_matches = query.kinds.is_empty() || query.kinds.iter().any(|kind| kind == topic.kind);
            let job_matches = job.is_none() || topic.job == job;
            let node_matches = query.node.is_none() || topic.node == query.node.as_ref();
            kind_matches && job_matches && node_matches
        };
        let too_slow = |_| Code::Unavailable.because("the store is too slow to find the events");
        let scan = timeout(ANSWER_WITHIN, self.events.scan(tail, from, query.since, wanted)).await;
        let scan = scan.map_err(too_slow)?.map_err(unavailable)?;
        let missed = scan.first_kept.unwrap_or(latest.next()).0.saturating_sub(from.0);
        let next = scan.through.unwrap_or(latest).next().max(from);
        Ok(admin::EventPage { events: scan.events, next, latest, missed }.fitted())
    }
}

fn check_kinds(kinds: &[String]) -> Result<(), Refusal> {
    if let Some(unknown) = kinds.iter().find(|kind| !KINDS.contains(kind)) {
        let unknown = shorten(unknown, MAX_QUOTED_LENGTH);
        let known = KINDS.join(", ");
        return Err(Code::Invalid.because(format!("{unknown:?} is no kind of event: choose from {known}")));
    }
    Ok(())
}
