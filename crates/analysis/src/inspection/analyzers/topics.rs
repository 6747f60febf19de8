//! Which settings bear on which failures.

use nodeproof_node::Neighbour;

use crate::inspection::scene::*;

/// When it applies, the parts in which to look, and words of which a key has to have one. Keys are compared in lower
/// case with only their letters and digits. No words stand for any key but those about logging.
type Topic = (fn(&Scene) -> bool, &'static [Part], &'static str);

const KUBELET: &[Part] = &[Part::KubeletSetting];
const BOTH: &[Part] = &[Part::KubeletSetting, Part::RuntimeSetting];
const CGROUP: &[Part] = &[Part::CgroupLimit];
const CNI: &[Part] = &[Part::CniConfig];
const SYSCTL: &[Part] = &[Part::Sysctl];

const TOPICS: &[Topic] = &[
    (|it| it.seen.path == Path::Threads, BOTH, "pids tasksmax nproc"),
    (|it| it.seen.path == Path::Threads || it.says(&["fork", "thread"]), CGROUP, "pidsmax"),
    (|it| it.seen.failed_with(ErrorKind::Slow), CGROUP, "cpumax cfsquota"),
    (|it| it.says(&["oom", "memory", "exit 137"]), CGROUP, "memorymax memoryhigh limitinbytes"),
    (|it| it.seen.path == Path::OpenFiles, BOTH, "nofile ulimit"),
    (|it| it.seen.path == Path::MemoryLimit, BOTH, "cgroup"),
    (|it| it.flow.probe == Probe::VolumeUpdates, KUBELET, "syncfrequency changedetection"),
    (
        |it| matches!(it.seen.path, Path::DnsResolver | Path::DnsSearchPath | Path::DnsHeadless),
        KUBELET,
        "clusterdns clusterdomain resolvconf",
    ),
    (
        |it| it.seen.path == Path::ApiByName && it.seen.failed_with(ErrorKind::Resolve),
        KUBELET,
        "clusterdns clusterdomain",
    ),
    (|it| it.seen.path == Path::DnsOutside, &[Part::KubeletSetting, Part::Resolver], "resolvconf nameserver"),
    (|it| asks_kubelet(it) && it.says(&["tls", "x509", "certificate"]), BOTH, "tls certificate"),
    (
        |it| asks_kubelet(it) && it.says(&["unauthorized", "forbidden", "credentials"]),
        KUBELET,
        "authentication authorization",
    ),
    (|it| asks_kubelet(it) && !it.says(&["tls", "x509"]), BOTH, "debugginghandlers stream address nodeip logsdir"),
    (
        |it| it.seen.path == Path::Placement || it.says(&["outof", "evict"]),
        KUBELET,
        "maxpods podspercore reserved eviction taints",
    ),
    (|it| starts_a_pod(it) && it.says(&["cgroup"]), BOTH, "cgroup"),
    (|it| starts_a_pod(it) && it.says(&["image"]), BOTH, "sandboximage pinnedimages snapshotter registry"),
    (
        |it| starts_a_pod(it) && it.says(&["oci runtime", "shim", "runc"]),
        &[Part::RuntimeSetting],
        "runtime rlimit seccomp limit",
    ),
    (|it| starts_a_pod(it) && it.says(&["thread", "fork", "temporarily unavailable"]), BOTH, "pids tasksmax nproc"),
    (|it| it.seen.path == Path::NodeCondition && it.says(&["cni", "network"]), CNI, ""),
    (|it| it.seen.path == Path::NodeCondition, BOTH, "syntax endpoint"),
    (|it| it.says(&["unauthorized"]) && calls_cni(it), CNI, "token"),
    (|it| calls_cni(it) && !it.says(&["unauthorized"]), CNI, ""),
    (|it| it.seen.path == Path::HostPort, CNI, "portmap fileinuse"),
    (|it| it.seen.path == Path::OwnService, CNI, "hairpin promisc"),
    (|it| matches!(it.seen.path, Path::Outside | Path::DirectSource), CNI, "masq snat"),
    (|it| it.seen.path == Path::Download, CNI, "bandwidth rate"),
    (|it| it.is_about_size(), CNI, "mtu"),
    (|it| it.flow.probe == Probe::PodNetwork && it.is_cut(), CNI, "fileinuse subnet routes gateway sysctl"),
    (|it| it.seen.path == Path::IdleConnection, SYSCTL, "tcptimeoutestablished"),
    (|it| it.seen.protocol == Some(Protocol::Udp) && it.is_through_a_service() && it.is_cut(), SYSCTL, "udptimeout"),
    (|it| it.is_through_a_service() && it.is_cut(), SYSCTL, "bridgenfcallip tcptimeoutsyn"),
    (
        |it| it.views.iter().any(|view| view.node.state.conntrack.is_some_and(|it| it.count >= it.most - it.most / 20)),
        SYSCTL,
        "conntrackmax",
    ),
    (|it| it.is_about_size(), SYSCTL, "pmtu ipfrag ip6frag"),
    (
        |it| it.says(&["assign requested address", "address not available", "address already in use"]),
        SYSCTL,
        "localportrange reservedports",
    ),
    (
        |it| it.views.iter().flat_map(|view| &view.trace.sightings).any(|(_, packet)| packet.hops_left <= 1),
        SYSCTL,
        "defaultttl hoplimit",
    ),
    (|it| it.seen.address.is_some_and(|address| address.is_ipv6()), SYSCTL, "disableipv6 ipv6confallforwarding"),
    (
        |it| it.views.iter().any(|view| view.trace.drops.keys().any(|name| name.contains("Listen"))),
        SYSCTL,
        "somaxconn synbacklog",
    ),
    (has_silent_neighbour, SYSCTL, "arpignore arpfilter proxyarp mediumid gcthresh3"),
    // Without a trace there is no lookup to show it.
    (|it| it.is_cut() && it.views.iter().all(|view| view.trace.sightings.is_empty()), SYSCTL, "ipv4ipforward"),
];

pub(super) fn bears_on(scene: &Scene, part: Part, key: &str) -> bool {
    let key: String = key.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect();
    let fits =
        |words: &str| if words.is_empty() { !key.contains("log") } else { words.split(' ').any(|it| key.contains(it)) };
    TOPICS.iter().any(|(applies, parts, words)| parts.contains(&part) && fits(words) && applies(scene))
}

fn asks_kubelet(scene: &Scene) -> bool {
    matches!(scene.seen.path, Path::Logs | Path::Exec | Path::PortForward)
}

fn starts_a_pod(scene: &Scene) -> bool {
    scene.seen.path == Path::PodStart
}

pub(super) fn calls_cni(scene: &Scene) -> bool {
    matches!(scene.seen.path, Path::PodStart | Path::PodStop) && scene.says(&["network", "cni", "plugin"])
}

/// Whether a next hop of the flow does not answer ARP, or a pod's packets do not even reach its node.
pub(super) fn has_silent_neighbour(scene: &Scene) -> bool {
    let is_silent = |view: &View| {
        let hops =
            view.trace.lookups.iter().filter_map(|it| Some(it.route.as_ref().ok()?.via.unwrap_or(it.packet.to.ip())));
        let has_failed = |it: &&Neighbour| matches!(it.state.as_str(), "failed" | "incomplete");
        let is_sender = scene.flow.sender == Some(Sender::Pod(view.node.name.to_owned()));
        let is_unheard = is_sender
            && view.trace.sightings.is_empty()
            && view.trace.unread.is_empty()
            && !view.trace.lookups.is_empty();
        is_unheard
            || view.node.state.neighbours.iter().filter(has_failed).any(|it| hops.clone().any(|hop| hop == it.address))
    };
    scene.is_cut() && scene.views.iter().any(is_silent)
}
