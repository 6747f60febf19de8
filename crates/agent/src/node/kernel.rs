//! What `/proc` tells of the network: sysctls, conntrack, and counters of drops.

use std::{collections::BTreeMap, fs, path::Path};

use nodeproof_node::Conntrack;

use super::listing::Listing;

const SYSCTLS: &str = "/proc/sys";
/// The parts of the names of counters that count packets which were dropped.
const OF_DROPS: [&str; 14] = [
    "Drop",
    "Discard",
    "Error",
    "NoRoute",
    "ReversePath",
    "Overflow",
    "Fails",
    "TooBig",
    "TimeExcds",
    "Block",
    "NoStates",
    "NoPols",
    "drop",
    "failed",
];

/// But for secrets, and for those of pods' own links, which come and go.
pub fn sysctls(is_a_pod_s: &dyn Fn(&str) -> bool) -> Listing<(String, String)> {
    Listing::of(|listing| {
        let mut directories = vec![Path::new(SYSCTLS).join("net")];
        while let Some(directory) = directories.pop() {
            // A link may go meanwhile.
            for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
                let (path, name) = (entry.path(), entry.file_name().to_string_lossy().into_owned());
                if path.is_dir() {
                    directories.extend((!is_a_pod_s(&name)).then_some(path));
                } else if !name.ends_with("_key") && !name.contains("secret") {
                    let key = path.strip_prefix(SYSCTLS).unwrap_or(&path).to_string_lossy().into_owned();
                    // Some can only be written.
                    let value =
                        fs::read_to_string(&path).ok().map(|it| Vec::from_iter(it.split_whitespace()).join(" "));
                    listing.add::<()>(Ok(value.map(|value| (key, value))));
                }
            }
        }
        fs::metadata(Path::new(SYSCTLS).join("net")).map(drop)
    })
}

pub fn conntrack(sysctls: &BTreeMap<String, String>) -> Option<Conntrack> {
    let read = |name| sysctls.get(&format!("net/netfilter/nf_conntrack_{name}"))?.parse().ok();
    Some(Conntrack { count: read("count")?, most: read("max")? })
}

/// A kernel has only some of these files.
pub fn drops() -> BTreeMap<String, u64> {
    let read = |name| fs::read_to_string(format!("/proc/net/{name}")).unwrap_or_default();
    let mut all = in_pairs_of_lines(&(read("snmp") + &read("netstat")));
    all.extend(one_to_a_line(&(read("snmp6") + &read("xfrm_stat"))));
    all.extend(by_cpu(&read("stat/nf_conntrack")));
    all.retain(|name, count| *count > 0 && OF_DROPS.iter().any(|part| name.contains(part)));
    all
}

pub fn in_pairs_of_lines(text: &str) -> BTreeMap<String, u64> {
    let (lines, mut all) = (Vec::from_iter(text.lines()), BTreeMap::new());
    for [names, values] in lines.as_chunks().0 {
        let (group, names) = names.split_once(':').unwrap_or_default();
        let pairs = names.split_whitespace().zip(values.split_whitespace().skip(1));
        all.extend(pairs.filter_map(|(name, value)| Some((format!("{group}{name}"), value.parse::<u64>().ok()?))));
    }
    all
}

pub fn one_to_a_line(text: &str) -> BTreeMap<String, u64> {
    let pairs = text.lines().filter_map(|line| line.split_once(char::is_whitespace));
    pairs.filter_map(|(name, value)| Some((name.to_owned(), value.trim().parse().ok()?))).collect()
}

pub fn by_cpu(text: &str) -> BTreeMap<String, u64> {
    let (names, rows) = text.split_once('\n').unwrap_or_default();
    let mut all = BTreeMap::new();
    for (name, value) in rows.lines().flat_map(|row| names.split_whitespace().zip(row.split_whitespace())) {
        let sum: &mut u64 = all.entry(format!("conntrack {name}")).or_default();
        *sum = sum.saturating_add(u64::from_str_radix(value, 16).unwrap_or(0));
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counters_are_read_in_each_of_the_kernel_s_layouts() {
        let pairs = in_pairs_of_lines("Ip: Forwarding OutNoRoutes\nIp: 1 7\nTcp: MaxConn InErrs\nTcp: -1 2\n");
        assert_eq!((pairs["IpOutNoRoutes"], pairs["TcpInErrs"], pairs.len()), (7, 2, 3));
        assert_eq!(one_to_a_line("XfrmOutPolBlock         \t4\n")["XfrmOutPolBlock"], 4);
        assert_eq!(by_cpu("entries drop\n00000010 0000000a\n00000010 00000001\n")["conntrack drop"], 11);
    }
}
