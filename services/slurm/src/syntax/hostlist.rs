//! Lists of hosts, as in `node-[01-03,07],login`.

use super::{digits, split_list};

/// The most names that one list may stand for.
const MOST_HOSTS: usize = 65_536;

pub fn expand(list: &str) -> Result<Vec<String>, String> {
    let mut hosts = Vec::new();
    for entry in split_list(list) {
        let names = expand_entry(entry).filter(|names| hosts.len() + names.len() <= MOST_HOSTS);
        hosts.extend(names.ok_or_else(|| format!("write it like node-[1-3,7], with at most {MOST_HOSTS} hosts"))?);
    }
    Ok(hosts)
}

fn expand_entry(mut entry: &str) -> Option<Vec<String>> {
    let mut names = vec![String::new()];
    while let Some((prefix, rest)) = entry.split_once('[') {
        let (ranges, rest) = rest.split_once(']')?;
        let mut longer = Vec::new();
        for name in &names {
            for range in ranges.split(',') {
                let (first, last) = range.split_once('-').unwrap_or((range, range));
                let width = first.len().min(u8::MAX.into());
                let numbers = digits::<u32>(first)?..=digits(last)?;
                if numbers.is_empty() || longer.len() + (numbers.end() - numbers.start()) as usize >= MOST_HOSTS {
                    return None;
                }
                longer.extend(numbers.map(|number| format!("{name}{prefix}{number:0width$}")));
            }
        }
        names = longer;
        entry = rest;
    }
    if entry.contains(']') { None } else { Some(names.into_iter().map(|name| name + entry).collect()) }
}

/// Joins neighbours that differ only in the number at their end. The order stays as it is.
pub fn compress(hosts: &[impl AsRef<str>]) -> String {
    let hosts: Vec<(&str, &str)> = hosts.iter().map(|host| split_number(host.as_ref())).collect();
    let mut entries = Vec::new();
    for group in hosts.chunk_by(|a, b| a.0 == b.0 && !a.1.is_empty() && !b.1.is_empty()) {
        let (prefix, number) = group[0];
        if group.len() == 1 {
            entries.push(format!("{prefix}{number}"));
            continue;
        }
        let mut ranges = Vec::new();
        for run in group.chunk_by(|a, b| successor(a.1).as_deref() == Some(b.1)) {
            let (first, last) = (run[0].1, run[run.len() - 1].1);
            ranges.push(if run.len() == 1 { first.to_owned() } else { format!("{first}-{last}") });
        }
        entries.push(format!("{prefix}[{}]", ranges.join(",")));
    }
    entries.join(",")
}

/// The name without the number at its end, and that number. It is empty if there is none.
pub fn split_number(host: &str) -> (&str, &str) {
    let (prefix, number) = host.split_at(host.trim_end_matches(|c: char| c.is_ascii_digit()).len());
    if digits::<u32>(number).is_some() { (prefix, number) } else { (host, "") }
}

/// The next number, with as many leading zeros as keep the width.
fn successor(number: &str) -> Option<String> {
    let width = number.len();
    Some(format!("{:0width$}", digits::<u32>(number)?.checked_add(1)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_keep_their_leading_zeros() {
        assert_eq!(expand("n[08-10,3],login").unwrap(), ["n08", "n09", "n10", "n3", "login"]);
        assert_eq!(compress(&["n08", "n09", "n10", "n3", "login"]), "n[08-10,3],login");
        assert_eq!(expand("r[1-2]n[1-2]").unwrap(), ["r1n1", "r1n2", "r2n1", "r2n2"]);
        assert!(expand("n[1-99999999]").is_err());
    }

    #[test]
    fn any_list_of_names_comes_back_in_its_order() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2_000 {
            let mut hosts = Vec::new();
            for _ in 0..random.usize(1..8) {
                let prefix = random.choice(["n", "n0", "gpu-", "a.b"]).unwrap();
                let number = random.choice(["", "8", "9", "10", "11", "99999999999"]).unwrap();
                hosts.push(format!("{prefix}{number}"));
            }
            assert_eq!(expand(&compress(&hosts)).unwrap(), hosts);
        }
    }
}
