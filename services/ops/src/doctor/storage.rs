//! The limits that NATS sets on the cluster's account and streams. Only a login that may use the store can ask for them.

use neap_bus::{
    Bus, Fault,
    limits::{AccountLimits, Part, StreamLimits},
};
use neap_messages::Memory;

use super::{Check, LEAST_MAX_PAYLOAD, Verdict};

/// An account or a stream that is fuller than this gets a warning.
const WORRYING_PERCENT: u64 = 80;

pub async fn examine(bus: &Bus) -> Check {
    read_and_judge(bus).await.unwrap_or_else(|fault| {
        Check::new("storage", fault).but(
            Verdict::Unknown,
            "enable JetStream for the account, and give the servers this version's permissions with `neap deploy refresh`",
        )
    })
}

/// For the operator, whose own login cannot ask.
pub fn out_of_reach() -> Check {
    Check::new("storage", "this login cannot see the limits of the account and its streams")
        .but(Verdict::Unknown, "run this with a control host's planner.creds")
}

async fn read_and_judge(bus: &Bus) -> Result<Check, Fault> {
    let mut streams = Vec::new();
    let mut missing = Vec::new();
    for part in Part::ALL {
        match bus.stream_limits(part).await? {
            Some(stream) => streams.push((part, stream)),
            None => missing.push(part),
        }
    }
    let replicas = streams.first().map_or(1, |(_, stream)| stream.replicas);
    let account = bus.account_limits(replicas).await?;
    let mut worst = of_account(&account, &missing);
    for (part, stream) in &streams {
        if let Some(problem) = of_stream(*part, stream)
            && problem.verdict > worst.verdict
        {
            worst = problem;
        }
    }
    Ok(worst)
}

fn is_nearly_full(used: u64, limit: u64) -> bool {
    used >= limit / 100 * WORRYING_PERCENT
}

fn of_stream(part: Part, stream: &StreamLimits) -> Option<Check> {
    let name = &stream.name;
    if let Some(limit) = stream.max_message_bytes.map(Memory)
        && limit < LEAST_MAX_PAYLOAD
    {
        return Some(Check::new("storage", format!("the stream {name} takes messages of only {limit}")).but(
            Verdict::Failed,
            "raise its max_msg_size to 1MB or more with `nats stream edit`, or a large write stops the scheduler or the events",
        ));
    }
    let limit = stream.max_bytes?;
    // The events make room by dropping their oldest.
    if part == Part::Events || !is_nearly_full(stream.used_bytes, limit) {
        return None;
    }
    let found = format!("the stream {name} holds {} of {}", Memory(stream.used_bytes), Memory(limit));
    let fix = "raise its max_bytes with `nats stream edit`, since a full stream refuses writes";
    Some(Check::new("storage", found).but(Verdict::Warning, fix))
}

fn of_account(account: &AccountLimits, missing_parts: &[Part]) -> Check {
    let missing = missing_parts.len() as u64;
    if let Some(most) = account.max_streams
        && account.streams + missing > most
    {
        let found = format!("the account may have {most} streams, has {}, and needs {missing} more", account.streams);
        return Check::new("storage", found).but(Verdict::Failed, "raise the account's limit on streams");
    }
    let used = Memory(account.used_bytes);
    let Some(limit) = account.max_bytes else {
        return Check::new("storage", format!("the account holds {used}, and has no limit"));
    };
    let needed: u64 = missing_parts.iter().map(|part| account.size_for(*part)).sum();
    let unreserved = limit.saturating_sub(account.reserved_bytes);
    if account.requires_size && needed > unreserved {
        let found =
            format!("the missing streams need {}, and other streams leave {}", Memory(needed), Memory(unreserved));
        return Check::new("storage", found).but(Verdict::Failed, "give the cluster an account of its own");
    }
    let check = Check::new("storage", format!("the account holds {used} of {}", Memory(limit)));
    if !is_nearly_full(account.used_bytes, limit) {
        return check;
    }
    check.but(Verdict::Warning, "raise the account's limit on disk storage, since a full account refuses writes")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn verdict(check: Option<Check>) -> Value {
        json!(check.map(|check| check.verdict))
    }

    fn stream(used_bytes: u64, max_message_bytes: Option<u64>) -> StreamLimits {
        StreamLimits { name: "s".into(), replicas: 1, used_bytes, max_bytes: Some(1000), max_message_bytes }
    }

    #[test]
    fn a_stream_that_fills_up_gets_a_warning_unless_it_drops_its_oldest() {
        assert_eq!(verdict(of_stream(Part::Journal, &stream(799, None))), Value::Null);
        assert_eq!(verdict(of_stream(Part::Journal, &stream(800, None))), "warning");
        assert_eq!(verdict(of_stream(Part::Events, &stream(1000, None))), Value::Null);
    }

    #[test]
    fn a_stream_that_takes_only_small_messages_fails() {
        assert_eq!(verdict(of_stream(Part::Events, &stream(0, Some(64 << 10)))), "failed");
    }

    #[test]
    fn an_account_that_fills_up_gets_a_warning() {
        let account = |used_bytes| AccountLimits {
            used_bytes,
            reserved_bytes: 0,
            max_bytes: Some(1000),
            max_stream_bytes: None,
            max_streams: Some(4),
            streams: 4,
            requires_size: false,
        };
        assert_eq!(json!(of_account(&account(799), &[]).verdict), "ok");
        assert_eq!(json!(of_account(&account(800), &[]).verdict), "warning");
    }
}
