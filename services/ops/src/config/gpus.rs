//! Which of a machine's GPUs a node may lend.

use std::{
    collections::{BTreeMap, BTreeSet},
    env, fmt,
    str::FromStr,
};

use neap_messages::{BadValue, Code, Refusal, ResourceName, capacity::Lending, text::Typed};

/// A GPU as `CUDA_VISIBLE_DEVICES` names it: by its index, or by the UUID of a card or of a MIG instance.
#[derive(Clone, PartialEq)]
pub struct GpuId(String);

impl FromStr for GpuId {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        if let Ok(index) = text.parse::<u32>() {
            return Ok(Self(index.to_string()));
        }
        let is_uuid = text.starts_with("GPU-") || text.starts_with("MIG-");
        if is_uuid && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-/".contains(&byte)) {
            return Ok(Self(text.into()));
        }
        Err(BadValue::new(text, "a GPU", "give one index or UUID, as `nvidia-smi -L` lists them"))
    }
}

impl fmt::Display for GpuId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Checks the GPUs that a node's file lists, and offers all of them unless the file's `resources` give a number.
pub fn offer(
    listed: &[Typed<GpuId>],
    resources: Option<&BTreeMap<ResourceName, u32>>,
    lending: &mut Lending,
) -> Result<Vec<String>, Refusal> {
    let devices: Vec<String> = listed.iter().map(|id| id.0.to_string()).collect();
    if BTreeSet::from_iter(&devices).len() < devices.len() {
        return Err(Code::Invalid.because("gpus lists a device twice"));
    }
    let gpu: ResourceName = "gpu".parse().expect("that is a valid name");
    match resources.and_then(|resources| resources.get(&gpu)) {
        Some(count) if *count as usize > devices.len() => {
            let problem = format!("the resource gpu is {count}, but gpus lists only {}", devices.len());
            return Err(Code::Invalid.because(problem));
        }
        None if !devices.is_empty() => _ = lending.counted.insert(gpu, devices.len() as u64),
        Some(_) | None => {}
    }
    Ok(devices)
}

/// The GPUs that this process may see, if it is limited to some. Like CUDA, it stops at the first entry that is not a GPU.
pub fn visible() -> Option<Vec<String>> {
    let list = env::var("CUDA_VISIBLE_DEVICES").ok()?;
    let ids = list.split(',').map_while(|id| id.trim().parse::<GpuId>().ok());
    Some(ids.map(|id| id.0).collect())
}
