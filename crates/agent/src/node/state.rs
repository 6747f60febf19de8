//! Reads all the parts of a node's state. One that fails takes nothing from the others.

use nodeproof_node::{Role, State, Unread};

use super::{cgroups, files::Files, kernel, links, mounts, processes, routes, rules, traffic_control};

/// The sysctls that decide whether the kubelet can open and take connections.
const OF_SOCKETS: [&str; 5] = ["port_range", "reserved_ports", "somaxconn", "syn_backlog", "default_ttl"];

pub fn read() -> State {
    let (names, mut state) = (links::names(), State::default());
    let unread = &mut state.unread;
    state.chains = rules::read(unread);
    state.routes = routes::routes(&names).noting("routes", unread);
    state.policy_rules = routes::policy_rules().noting("policyRules", unread);
    state.ipsec_policies = routes::ipsec_policies().noting("ipsecPolicies", unread);
    state.neighbours = links::neighbours(&names).noting("neighbours", unread);
    state.links = links::links().noting("links", unread);
    state.qdiscs = traffic_control::qdiscs(&names).noting("qdiscs", unread);
    state.filters = traffic_control::filters(&state.qdiscs, &names).noting("filters", unread);
    let is_a_pod_s = |name: &str| state.links.iter().any(|link| link.name == name && link.is_a_pod_s());
    state.sysctls = kernel::sysctls(&is_a_pod_s).noting("sysctls", unread).into_iter().collect();
    (state.conntrack, state.drops) = (kernel::conntrack(&state.sysctls), kernel::drops());
    state.mounts = mounts::mounts().noting("mounts", unread);
    state.processes = processes::processes().noting("processes", unread);
    state.health = processes::health(&state.processes);
    let Files { files, plugins, unread: of_files } = Files::read(&state.processes);
    unread.extend(of_files);
    State { files, plugins, cgroups: cgroups::limits(), ..state }
}

/// What matters most where the kubelet cannot be reached, and the reply has to fit in a termination message.
pub fn brief(State { mut files, mut processes, mut links, mut sysctls, health, .. }: State) -> State {
    files.retain(|file| matches!(file.role, Role::Kubelet | Role::KubeletFlags));
    links.retain(|link| !link.is_a_pod_s() && !link.addresses.is_empty());
    links.truncate(4);
    sysctls.retain(|key, _| OF_SOCKETS.iter().any(|name| key.ends_with(name)));
    processes.retain(|process| process.is_stopped || process.frozen_by.is_some());
    processes.iter_mut().for_each(|process| process.limits.clear());
    let why = "exec does not work on the node, and a termination message holds no more".to_owned();
    State {
        files,
        processes,
        links,
        sysctls,
        health,
        unread: vec![Unread { part: Unread::THE_REST.into(), why }],
        ..State::default()
    }
}
