//! Which images leave the cache.

use std::{collections::BTreeMap, time::SystemTime};

use neap_messages::Memory;

use super::folders::{Cached, Key};

pub fn total(cached: &BTreeMap<Key, Cached>) -> Memory {
    Memory(cached.values().map(|image| image.pulled.size.0).fold(0, u64::saturating_add))
}

/// Those that were used longest ago, until the rest fit in `room` or are all in use.
pub fn choose(cached: &BTreeMap<Key, Cached>, room: Memory, is_in_use: impl Fn(&Key, &Cached) -> bool) -> Vec<Key> {
    let mut unused: Vec<(SystemTime, &Key)> = Vec::new();
    for (key, image) in cached {
        if !is_in_use(key, image) {
            unused.push((image.last_used, key));
        }
    }
    unused.sort();
    let mut excess = total(cached).0.saturating_sub(room.0);
    let mut leaving = Vec::new();
    for (_, key) in unused {
        if excess == 0 {
            break;
        }
        excess = excess.saturating_sub(cached[key].pulled.size.0);
        leaving.push(key.clone());
    }
    leaving
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use neap_images::puller::Pulled;

    use super::*;

    #[test]
    fn the_least_recently_used_go_first_and_none_that_is_in_use() {
        let image = |(owner, last_used): (&str, u64)| {
            let digest = format!("sha256:{}", "0".repeat(64)).parse().unwrap();
            let key = Key { owner: owner.parse().unwrap(), digest, uid: 1, gid: 1 };
            let pulled = Pulled { size: Memory::gib(1), env: Vec::new() };
            let last_used = SystemTime::UNIX_EPOCH + Duration::from_secs(last_used);
            (key, Cached { folder: owner.into(), pulled, last_used })
        };
        let cached = [("ann", 4), ("bob", 2), ("busy", 1), ("cy", 3)].map(image).into();
        let leaving = |gib: u64| -> Vec<String> {
            let keys = choose(&cached, Memory::gib(gib), |key, _| key.owner.as_str() == "busy");
            keys.iter().map(|key| key.owner.to_string()).collect()
        };
        assert!(leaving(4).is_empty());
        assert_eq!(leaving(2), ["bob", "cy"]);
        assert_eq!(leaving(0), ["bob", "cy", "ann"]);
    }
}
