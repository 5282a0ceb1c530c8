//! Finding the machine's GPUs with `nvidia-smi`, for a node whose file says nothing of them.

use std::{env, fmt, fs, io, process::Stdio, time::Duration};

use neap_keeper::machine;
use neap_messages::text::Typed;
use neap_node::Settings;
use tokio::{process::Command, time::timeout};
use tracing::{info, warn};

use crate::{
    config::{GpuId, NodeConfig, visible_gpus},
    private::write_private,
};

/// An agent that is restarted must be back well within the node timeout.
const ANSWER_WITHIN: Duration = Duration::from_secs(5);
/// The file in the node's folder that has the last good answer of `nvidia-smi`.
const LAST_LISTING: &str = "nvidia-smi.txt";

/// Which of a local cluster's nodes this is. They divide the machine's GPUs between them.
#[derive(Clone, Copy)]
pub struct GpuShare {
    /// It counts from 0.
    pub position: usize,
    pub nodes: usize,
}

impl GpuShare {
    /// The supervisor passes each agent its share in this variable.
    pub const VARIABLE: &str = "NEAP_GPU_SHARE";
    const ALL: Self = Self { position: 0, nodes: 1 };

    fn inherited() -> Option<Self> {
        let text = env::var(Self::VARIABLE).ok()?;
        let (position, nodes) = text.split_once('/')?;
        let share = Self { position: position.parse().ok()?, nodes: nodes.parse().ok()? };
        if share.position < share.nodes { Some(share) } else { None }
    }
}

impl fmt::Display for GpuShare {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.position, self.nodes)
    }
}

/// A card, as `nvidia-smi -L` lists it.
#[derive(Debug, PartialEq)]
struct Card {
    index: u32,
    uuid: String,
    /// The UUIDs of the MIG instances into which it is divided.
    instances: Vec<String>,
}

impl Card {
    /// A card that is divided can be used only through its instances.
    fn devices(&self) -> Vec<String> {
        if self.instances.is_empty() { vec![self.index.to_string()] } else { self.instances.clone() }
    }
}

fn has_setting(config: &NodeConfig) -> bool {
    config.gpus.is_some() || config.resource.iter().flatten().any(|(name, _)| name.as_str() == "gpu")
}

/// Lists the GPUs that were found, unless the node's file says something of GPUs itself.
pub fn with_found(mut config: NodeConfig, found: Option<&[GpuId]>) -> NodeConfig {
    if let Some(found) = found
        && !has_setting(&config)
    {
        config.gpus = Some(found.iter().cloned().map(Typed).collect());
    }
    config
}

/// Returns the GPUs that this node is to lend, or `None` if none were found. With an empty list, its tasks see no device,
/// since all belong to other nodes. Any trouble is only logged.
pub async fn discover(config: &NodeConfig, settings: &Settings) -> Option<Vec<GpuId>> {
    if has_setting(config) {
        return None;
    }
    let cards = list_cards(settings).await;
    if cards.is_empty() {
        return None;
    }
    let GpuShare { position, nodes } = GpuShare::inherited().unwrap_or(GpuShare::ALL);
    let mine: Vec<String> = usable(&cards, visible_gpus()).into_iter().skip(position).step_by(nodes).collect();
    info!("the machine has {} GPUs, and this node lends [{}]", cards.len(), mine.join(", "));
    Some(mine.iter().filter_map(|device| device.parse().ok()).collect())
}

/// If `nvidia-smi` fails, its last good answer since the machine started stands. Otherwise a restart of the agent would take GPUs from running tasks.
async fn list_cards(settings: &Settings) -> Vec<Card> {
    let last_listing = settings.dir.0.join(LAST_LISTING);
    let this_boot = format!("boot {}\n", machine::boot_id());
    let saved = fs::read_to_string(&last_listing).unwrap_or_default();
    let earlier = saved.strip_prefix(&this_boot);
    match run_nvidia_smi().await {
        Ok(None) if earlier.is_none() => {
            info!("nvidia-smi is not on PATH, so no GPUs are looked for");
            Vec::new()
        }
        Ok(Some(listing)) => {
            // At the agent's first start, the folder is not there yet.
            let created = settings.dir.create(settings.run_as).map_err(Into::into);
            if let Err(error) = created.and_then(|()| write_private(&last_listing, &(this_boot + &listing))) {
                warn!("{error}");
            }
            parse(&listing)
        }
        failed => {
            let problem = failed.err().unwrap_or("is no longer on PATH".into());
            let cards = parse(earlier.unwrap_or_default());
            warn!(
                "nvidia-smi {problem}; going on with the {} GPUs that it found before. `gpus` in the node's file overrides that",
                cards.len()
            );
            cards
        }
    }
}

/// Returns what `nvidia-smi -L` prints, or `None` if there is no such program.
async fn run_nvidia_smi() -> Result<Option<String>, String> {
    let mut command = Command::new("nvidia-smi");
    command.arg("-L").stdin(Stdio::null()).kill_on_drop(true);
    let output = match timeout(ANSWER_WITHIN, command.output()).await {
        Ok(Ok(output)) => output,
        Ok(Err(error)) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        Ok(Err(error)) => return Err(format!("cannot be run: {error}")),
        Err(_) => return Err(format!("did not answer within {ANSWER_WITHIN:?}")),
    };
    let listing = String::from_utf8_lossy(&output.stdout).into_owned();
    if output.status.success() && !parse(&listing).is_empty() {
        return Ok(Some(listing));
    }
    let errors = String::from_utf8_lossy(&output.stderr);
    let first_line = listing.lines().chain(errors.lines()).next().unwrap_or_default();
    Err(format!("listed no GPUs ({}): {first_line:?}", output.status))
}

/// Reads lines like `GPU 0: Tesla T4 (UUID: GPU-…)` and `  MIG 1g.5gb Device 0: (UUID: MIG-…)`, and passes over all others.
fn parse(listing: &str) -> Vec<Card> {
    let mut cards: Vec<Card> = Vec::new();
    for line in listing.lines().map(str::trim) {
        let Some((description, rest)) = line.rsplit_once("(UUID: ") else { continue };
        let Some(uuid) = rest.strip_suffix(')') else { continue };
        if let Some(numbered) = description.strip_prefix("GPU ")
            && let Some((index, _name)) = numbered.split_once(':')
            && let Ok(index) = index.parse()
        {
            cards.push(Card { index, uuid: uuid.into(), instances: Vec::new() });
        } else if description.starts_with("MIG ")
            && let Some(card) = cards.last_mut()
        {
            card.instances.push(uuid.into());
        }
    }
    cards
}

/// The devices of `cards`, each once. If `CUDA_VISIBLE_DEVICES` is set, `visible` has its entries, and only those count.
fn usable(cards: &[Card], visible: Option<Vec<String>>) -> Vec<String> {
    let mut named = Vec::new();
    match visible {
        None => named.extend(cards.iter().flat_map(Card::devices)),
        Some(entries) => {
            for entry in entries {
                // Like CUDA, this stops at the first entry that names no device.
                let Some(devices) = devices_named(cards, &entry) else { break };
                named.extend(devices);
            }
        }
    }
    let mut devices = Vec::new();
    for device in named {
        if !devices.contains(&device) {
            devices.push(device);
        }
    }
    devices
}

/// CUDA also takes the beginning of a UUID.
fn devices_named(cards: &[Card], entry: &str) -> Option<Vec<String>> {
    for card in cards {
        if card.index.to_string() == entry || card.uuid.starts_with(entry) {
            return Some(card.devices());
        }
        if let Some(instance) = card.instances.iter().find(|uuid| uuid.starts_with(entry)) {
            return Some(vec![instance.clone()]);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    const LISTING: &str = "\
GPU 0: Tesla T4 (UUID: GPU-aa11-00)
GPU 1: NVIDIA A100-SXM4-40GB (UUID: GPU-bb22-00)
  MIG 3g.20gb     Device  0: (UUID: MIG-cc33-00)
  MIG 3g.20gb     Device  1: (UUID: MIG-dd44-00)
GPU 2: Tesla T4 (UUID: GPU-ee55-00)
";

    fn usable_with(visible: &[&str]) -> Vec<String> {
        usable(&parse(LISTING), Some(visible.iter().map(|entry| entry.to_string()).collect()))
    }

    #[test]
    fn a_divided_card_is_lent_as_its_instances() {
        assert_eq!(usable(&parse(LISTING), None), ["0", "MIG-cc33-00", "MIG-dd44-00", "2"]);
    }

    #[test]
    fn only_visible_devices_that_exist_are_lent_and_each_once() {
        assert_eq!(usable_with(&["2", "GPU-aa", "0", "MIG-dd44-00"]), ["2", "0", "MIG-dd44-00"]);
        assert_eq!(usable_with(&["0", "7", "2"]), ["0"]);
        assert!(usable_with(&[]).is_empty());
    }

    #[test]
    fn a_garbled_listing_never_gives_a_device_twice() {
        for seed in 0..500 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut bytes = LISTING.repeat(2).into_bytes();
            for _ in 0..rng.usize(..20) {
                let position = rng.usize(..bytes.len());
                bytes[position] = rng.u8(..);
            }
            let devices = usable(&parse(&String::from_utf8_lossy(&bytes)), None);
            assert_eq!(BTreeSet::from_iter(&devices).len(), devices.len(), "seed {seed}");
        }
    }
}
