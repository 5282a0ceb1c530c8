//! The part of the NATS client protocol that a task's connection needs.

use neap_messages::limits;
use serde::Deserialize;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};

/// As NATS's own `max_control_line`.
const LINE_BYTES: u64 = 4096;
/// As NATS's own `max_payload`. A request that is merely past neap's limit then gets an ordinary refusal.
const PAYLOAD_BYTES: usize = 2 * limits::MESSAGE_BYTES;

/// One line from a client.
#[derive(Debug, PartialEq)]
pub enum Operation {
    Connect(Connect),
    Ping,
    Pong,
    Subscribe {
        pattern: String,
        id: String,
    },
    /// With `after`, the subscription ends once it has had that many messages in all.
    Unsubscribe {
        id: String,
        after: Option<u64>,
    },
    /// The message follows: `total_bytes`, of which the first `header_bytes` are headers.
    Publish {
        subject: String,
        reply: Option<String>,
        header_bytes: usize,
        total_bytes: usize,
    },
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Connect {
    pub user: Option<String>,
    pub pass: Option<String>,
    /// The client wants a `+OK` for each line.
    pub verbose: bool,
}

/// `None` if the client has gone, or has sent something that is not the protocol.
pub async fn read_operation(from: &mut (impl AsyncBufRead + Unpin)) -> Option<Operation> {
    let mut line = String::new();
    from.take(LINE_BYTES).read_line(&mut line).await.ok()?;
    parse(line.strip_suffix('\n')?)
}

fn parse(line: &str) -> Option<Operation> {
    let (name, rest) = line.trim().split_once([' ', '\t']).unwrap_or((line.trim(), ""));
    let words: Vec<&str> = rest.split_whitespace().collect();
    let publish = |subject: &str, reply: &[&str], header_bytes: &str, total_bytes: &str| {
        let (header_bytes, total_bytes) = (header_bytes.parse().ok()?, total_bytes.parse().ok()?);
        let is_valid = reply.len() <= 1 && header_bytes <= total_bytes && total_bytes <= PAYLOAD_BYTES;
        let reply = reply.first().map(|reply| reply.to_string());
        is_valid.then(|| Operation::Publish { subject: subject.into(), reply, header_bytes, total_bytes })
    };
    match (name.to_ascii_uppercase().as_str(), &words[..]) {
        ("CONNECT", _) => serde_json::from_str(rest).ok().map(Operation::Connect),
        ("PING", []) => Some(Operation::Ping),
        ("PONG", []) => Some(Operation::Pong),
        ("SUB", [pattern, id] | [pattern, _, id]) => {
            Some(Operation::Subscribe { pattern: pattern.to_string(), id: id.to_string() })
        }
        ("UNSUB", [id]) => Some(Operation::Unsubscribe { id: id.to_string(), after: None }),
        ("UNSUB", [id, after]) => Some(Operation::Unsubscribe { id: id.to_string(), after: Some(after.parse().ok()?) }),
        ("PUB", [subject, reply @ .., bytes]) => publish(subject, reply, "0", bytes),
        ("HPUB", [subject, reply @ .., header_bytes, bytes]) => publish(subject, reply, header_bytes, bytes),
        _ => None,
    }
}

/// The value of `Content-Type` among a message's headers.
pub fn content_type(headers: &[u8]) -> Option<&str> {
    let mut fields = str::from_utf8(headers).ok()?.lines().filter_map(|line| line.split_once(':'));
    fields.find(|(name, _)| name.eq_ignore_ascii_case("content-type")).map(|(_, value)| value.trim())
}

/// Whether a subscription to `pattern` gets the messages on `subject`.
pub fn matches(pattern: &str, subject: &str) -> bool {
    let mut tokens = subject.split('.');
    for wanted in pattern.split('.') {
        match tokens.next() {
            Some(_) if wanted == ">" => return true,
            Some(token) if wanted == "*" || wanted == token => {}
            Some(_) | None => return false,
        }
    }
    tokens.next().is_none()
}

/// The server's first line. `version` is that of the oldest NATS server that neap supports.
pub fn greeting() -> Vec<u8> {
    let info = serde_json::json!({
        "server_id": "neap-node", "server_name": "neap-node", "version": "2.9.10", "proto": 1, "go": "",
        "host": "127.0.0.1", "port": 0, "headers": true, "auth_required": true, "max_payload": PAYLOAD_BYTES,
    });
    format!("INFO {info}\r\n").into()
}

pub fn message(subject: &str, subscription: &str, body: &[u8]) -> Vec<u8> {
    [format!("MSG {subject} {subscription} {}\r\n", body.len()).as_bytes(), body, b"\r\n"].concat()
}

pub fn error(text: &str) -> Vec<u8> {
    format!("-ERR '{text}'\r\n").into()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn wildcards_match_as_they_do_in_nats() {
        for pattern in ["a.b.c", "a.*.c", "a.>", ">"] {
            assert!(matches(pattern, "a.b.c"), "{pattern}");
        }
        for pattern in ["a.b", "a.*", "a.b.c.>", "a.b.c.d", "a.x.>"] {
            assert!(!matches(pattern, "a.b.c"), "{pattern}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_line_announces_a_message_that_is_too_large(line in "(PUB|hpub|SUB|UNSUB)( [a.*>]{1,3}){0,3}( [0-9]{1,22}){0,2}") {
            if let Some(Operation::Publish { header_bytes, total_bytes, .. }) = parse(&line) {
                prop_assert!(header_bytes <= total_bytes && total_bytes <= PAYLOAD_BYTES);
            }
        }
    }
}
