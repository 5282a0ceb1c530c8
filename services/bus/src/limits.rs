//! What the NATS account lets a cluster store, and how large its streams may be under that.

use std::time::Duration;

use async_nats::Client;
use neap_messages::{ClusterName, limits::UPLOADS_BYTES, permissions::stream_name};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{Bus, Fault};

const ANSWER_WITHIN: Duration = Duration::from_secs(2);
pub(crate) const ACCOUNT_INFO: &str = "$JS.API.INFO";
/// JetStream's code for "stream not found".
const NO_SUCH_STREAM: u64 = 10059;

/// One of a cluster's streams.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Journal,
    Events,
    Snapshots,
    Uploads,
}

impl Part {
    pub const ALL: [Self; 4] = [Self::Journal, Self::Events, Self::Snapshots, Self::Uploads];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Journal => "journal",
            Self::Events => "events",
            Self::Snapshots => "snapshots",
            Self::Uploads => "uploads",
        }
    }

    /// The stream's name. That of an object store's stream has a prefix.
    pub(crate) fn stream(self, cluster: &ClusterName) -> String {
        let name = stream_name(cluster, self.as_str());
        match self {
            Self::Journal | Self::Events => name,
            Self::Snapshots | Self::Uploads => format!("OBJ_{name}"),
        }
    }

    /// The size that the stream gets if it must have one, and the account has room.
    pub(crate) fn wanted_bytes(self) -> u64 {
        match self {
            Self::Events => 128 << 20,
            Self::Journal | Self::Snapshots => 1 << 30,
            // The eighth is for descriptions, and for objects that wait to be swept.
            Self::Uploads => UPLOADS_BYTES + UPLOADS_BYTES / 8,
        }
    }

    /// The stream's part of an account that has less room.
    fn percent_of_account(self) -> u64 {
        match self {
            Self::Events => 10,
            Self::Journal | Self::Snapshots => 25,
            Self::Uploads => 35,
        }
    }
}

/// The account's limits for streams with some number of copies. Bytes are those of one copy, and `None` is no limit.
#[derive(Debug, PartialEq, Eq)]
pub struct AccountLimits {
    pub used_bytes: u64,
    /// The largest sizes of its streams together.
    pub reserved_bytes: u64,
    pub max_bytes: Option<u64>,
    pub max_stream_bytes: Option<u64>,
    pub max_streams: Option<u64>,
    pub streams: u64,
    /// Whether every stream must have a largest size.
    pub requires_size: bool,
}

/// An account, or one of its tiers, as `$JS.API.INFO` describes it.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Tier {
    storage: u64,
    reserved_storage: u64,
    streams: u64,
    limits: TierLimits,
    tiers: std::collections::BTreeMap<String, Tier>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TierLimits {
    max_storage: i64,
    max_streams: i64,
    storage_max_stream_bytes: i64,
    max_bytes_required: bool,
}

/// For most limits, JetStream writes "none" as either 0 or -1.
fn limit(value: i64) -> Option<u64> {
    u64::try_from(value).ok().filter(|value| *value > 0)
}

impl AccountLimits {
    fn of(account: &Tier, replicas: usize) -> Self {
        let copies = replicas.max(1) as u64;
        let no_room = Tier::default();
        // The limit of a tier is for one copy, and that of an account without tiers is for all copies together.
        let (tier, copies_in_limit) = match account.tiers.get(&format!("R{copies}")) {
            Some(tier) => (tier, 1),
            None if account.tiers.is_empty() => (account, copies),
            None => (&no_room, 1),
        };
        Self {
            used_bytes: tier.storage / copies,
            reserved_bytes: tier.reserved_storage / copies_in_limit,
            max_bytes: u64::try_from(tier.limits.max_storage).ok().map(|bytes| bytes / copies_in_limit),
            max_stream_bytes: limit(tier.limits.storage_max_stream_bytes),
            max_streams: limit(tier.limits.max_streams),
            streams: tier.streams,
            requires_size: tier.limits.max_bytes_required,
        }
    }

    /// The largest size for a stream that is about to be created.
    pub fn size_for(&self, part: Part) -> u64 {
        let share = self.max_bytes.map(|bytes| bytes / 100 * part.percent_of_account());
        // To NATS, a size of 0 would be no limit.
        part.wanted_bytes().min(share.unwrap_or(u64::MAX)).min(self.max_stream_bytes.unwrap_or(u64::MAX)).max(1)
    }
}

/// A stream that exists. `None` is no limit.
pub struct StreamLimits {
    pub name: String,
    pub replicas: usize,
    pub used_bytes: u64,
    pub max_bytes: Option<u64>,
    pub max_message_bytes: Option<u64>,
}

/// Sends a request to one of NATS's own APIs, which speak JSON.
pub(crate) async fn ask_nats<T: DeserializeOwned>(
    client: &Client,
    subject: String,
    body: &Value,
) -> Result<T, ApiError> {
    let failure = |description: String| ApiError { err_code: 0, description };
    let payload = if body.is_null() { String::new() } else { body.to_string() };
    let reply = tokio::time::timeout(ANSWER_WITHIN, client.request(subject, payload.into())).await;
    let reply =
        reply.map_err(|_| failure("NATS does not answer".into()))?.map_err(|error| failure(error.to_string()))?;
    let mut reply: Value = serde_json::from_slice(&reply.payload).map_err(|error| failure(error.to_string()))?;
    if let Some(error) = reply.get_mut("error") {
        return Err(serde_json::from_value(error.take()).unwrap_or_default());
    }
    serde_json::from_value(reply).map_err(|error| failure(error.to_string()))
}

#[derive(Debug, Default, Deserialize, thiserror::Error)]
#[serde(default)]
#[error("{description}")]
pub struct ApiError {
    pub(crate) err_code: u64,
    description: String,
}

/// Only control services may ask for these.
impl Bus {
    pub async fn account_limits(&self, replicas: usize) -> Result<AccountLimits, Fault> {
        match ask_nats(&self.client, ACCOUNT_INFO.into(), &Value::Null).await {
            Ok(account) => Ok(AccountLimits::of(&account, replicas)),
            Err(error) => Err(Fault::new("read the limits of", "the account", error)),
        }
    }

    /// Returns `None` if the stream has not been created.
    pub async fn stream_limits(&self, part: Part) -> Result<Option<StreamLimits>, Fault> {
        let name = part.stream(&self.cluster);
        let info: Value = match ask_nats(&self.client, format!("$JS.API.STREAM.INFO.{name}"), &Value::Null).await {
            Ok(info) => info,
            Err(error) if error.err_code == NO_SUCH_STREAM => return Ok(None),
            Err(error) => return Err(Fault::new("reach", &name, error)),
        };
        let config = &info["config"];
        Ok(Some(StreamLimits {
            name,
            replicas: config["num_replicas"].as_u64().unwrap_or(1) as usize,
            used_bytes: info["state"]["bytes"].as_u64().unwrap_or(0),
            max_bytes: config["max_bytes"].as_i64().and_then(limit),
            max_message_bytes: config["max_msg_size"].as_i64().and_then(limit),
        }))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn limits(account: Value, replicas: usize) -> AccountLimits {
        AccountLimits::of(&serde_json::from_value(account).unwrap(), replicas)
    }

    #[test]
    fn the_streams_together_fit_the_account_whatever_its_size() {
        let mut random = fastrand::Rng::with_seed(17);
        for _ in 0..1000 {
            let storage = random.u64(1 << 20..1 << 40) >> random.u8(..8);
            let limits = limits(json!({ "limits": { "max_storage": storage } }), 3);
            let reserved: u64 = Part::ALL.iter().map(|part| 3 * limits.size_for(*part)).sum();
            assert!(reserved <= storage, "{reserved} of {storage}");
        }
    }

    #[test]
    fn a_tier_is_chosen_by_the_number_of_copies() {
        let account = json!({ "tiers": { "R3": { "storage": 30, "limits": { "max_storage": 900 } } } });
        assert_eq!(limits(account.clone(), 3).max_bytes, Some(900));
        assert_eq!(limits(account.clone(), 3).used_bytes, 10);
        assert_eq!(limits(account, 1).max_bytes, Some(0));
    }
}
