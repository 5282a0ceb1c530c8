//! Amounts of memory, nodes, tasks and GPUs.

use neap_messages::Memory;

use super::digits;

/// The most CPUs, tasks or GPUs that an option may name. The product of two such counts fits in 64 bits many times over.
pub const LARGEST_COUNT: u32 = 1_000_000;
const MIB: u64 = Memory::mib(1).0;

/// A bare number is in MiB, and the result is rounded up to whole MiB.
pub fn memory(text: &str) -> Result<Memory, String> {
    let advice = "write a whole number of MiB, or one with K, M, G or T, like 1500M or 64G";
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let unit: u64 = match text[number.len()..].to_ascii_uppercase().as_str() {
        "K" | "KB" => 1 << 10,
        "" | "M" | "MB" => 1 << 20,
        "G" | "GB" => 1 << 30,
        "T" | "TB" => 1 << 40,
        _ => return Err(advice.into()),
    };
    let bytes = digits::<u64>(number).ok_or(advice)?.saturating_mul(unit);
    if bytes > Memory::MAX.0 {
        return Err(format!("it must be at most {}", Memory::MAX));
    }
    Ok(Memory(bytes.next_multiple_of(MIB)))
}

pub fn mib(amount: Memory) -> u64 {
    amount.0 / MIB
}

/// In the largest unit of which it is a whole number, as in `1500M` or `2G`.
pub fn show_memory(amount: Memory) -> String {
    let mut count = amount.0.div_ceil(MIB);
    if count == 0 {
        return "0".into();
    }
    for unit in ["M", "G"] {
        if !count.is_multiple_of(1024) {
            return format!("{count}{unit}");
        }
        count /= 1024;
    }
    format!("{count}T")
}

pub fn count(text: &str) -> Result<u32, String> {
    let count = digits(text).filter(|count| (1..=LARGEST_COUNT).contains(count));
    count.ok_or_else(|| format!("write a whole number from 1 to {LARGEST_COUNT}"))
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct NodeCount {
    pub least: u32,
    pub most: u32,
}

/// `2`, or `2-4`.
pub fn node_count(text: &str) -> Result<NodeCount, String> {
    let (least, most) = text.split_once('-').unwrap_or((text, text));
    let nodes = NodeCount { least: count(least)?, most: count(most)? };
    if nodes.least <= nodes.most { Ok(nodes) } else { Err("the smaller number comes first".into()) }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Gpus {
    pub count: u32,
    pub model: Option<String>,
}

/// `2`, `a100` or `a100:2`.
pub fn gpus(text: &str) -> Result<Gpus, String> {
    let (model, count) = match text.rsplit_once(':') {
        Some((model, count)) => (Some(model), count),
        None if text.starts_with(char::is_alphabetic) => (Some(text), "1"),
        None => (None, text),
    };
    let count = digits(count).filter(|count| *count <= LARGEST_COUNT).ok_or("write it like 2 or a100:2")?;
    Ok(Gpus { count, model: model.map(String::from) })
}

/// The generic resources of `--gres`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Gres {
    pub gpus: Option<Gpus>,
    /// Those that are not GPUs, as they were written.
    pub others: Vec<String>,
}

/// `gpu`, `gpu:2`, `gpu:a100:2` or `none`, with commas between several.
pub fn gres(text: &str) -> Result<Gres, String> {
    let mut gres = Gres::default();
    for entry in text.split(',') {
        let entry = entry.trim_start_matches("gres:").trim_start_matches("gres/");
        let (name, rest) = entry.split_once(':').unwrap_or((entry, "1"));
        if name.eq_ignore_ascii_case("none") {
            gres.gpus = Some(Gpus::default());
        } else if name.eq_ignore_ascii_case("gpu") {
            let more = gpus(rest)?;
            let before = gres.gpus.take().unwrap_or_default();
            gres.gpus = Some(Gpus {
                count: (before.count + more.count).min(LARGEST_COUNT),
                model: more.model.or(before.model),
            });
        } else if !entry.is_empty() {
            gres.others.push(entry.into());
        }
    }
    Ok(gres)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_in_mib_unless_it_has_a_unit() {
        for (text, expected) in [("6000", 6000), ("100mb", 100), ("20g", 20 << 10), ("64GB", 64 << 10), ("1500K", 2)] {
            assert_eq!(memory(text), Ok(Memory::mib(expected)), "{text}");
        }
        for text in ["", "G", "1.5G", "-1", "4 G", "4X", "999999999T"] {
            assert!(memory(text).is_err(), "{text}");
        }
    }

    #[test]
    fn memory_that_is_shown_reads_back_the_same() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1_000 {
            let amount = Memory::mib(random.u64(0..200) << random.u32(0..21));
            assert_eq!(memory(&show_memory(amount)), Ok(amount));
        }
    }

    #[test]
    fn gpus_are_counted_with_or_without_a_model() {
        for (text, count, model) in [("gpu", 1, None), ("gpu:2", 2, None), ("gpu:A100_80GB:2", 2, Some("A100_80GB"))] {
            assert_eq!(gres(text).unwrap().gpus, Some(Gpus { count, model: model.map(String::from) }));
        }
        assert_eq!(gres("lscratch:20,gpu:v100").unwrap().others, ["lscratch:20"]);
    }
}
