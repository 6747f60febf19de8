//! A pod's hostPort answers on its node's address.

use futures::future::try_join_all;
use nodeproof_agent::{PORT, SMALL_PAYLOAD};
use nodeproof_model::Protocol;
use serde_json::json;

use crate::{declaration::*, harness, skip};

pub(super) const PROBE: Declaration = Declaration {
    probe: Probe::HostPort,
    proves: "a pod's hostPort answers on the node's address",
    needs: &[Probe::Scheduler],
    layer: 118,
    advice: "Look for the portmap plugin in the node's /etc/cni/net.d, and at its rules in the nat table.",
    paths: &[(
        &[Path::HostPort],
        "TCP from the pods of two partners to a port between 20000 and 29999. On someone else's cluster or network it \
             takes `--privileged`",
    )],
    waived_with: &[Probe::PodNetwork],
    applies: |cluster| match cluster.options.probing.privileged {
        true => Ok(()),
        false => Err(skip("a hostPort is beyond the restricted level, so it takes --privileged")),
    },
    prepare: Some(|namespace, _| {
        Extras::of_container(json!({ "ports": [{ "containerPort": PORT, "hostPort": port(namespace) }] }))
    }),
    run: Run::FromPods(|peers| peers.each(|place| probe(peers, place))),
    ..USUAL
};

/// Under the NodePorts and the kernel's own range, and another in each round.
fn port(namespace: &ProbeNamespace) -> u16 {
    20_000 + namespace.name.bytes().fold(0, |sum: u32, byte| (sum * 31 + u32::from(byte)) % 10_000) as u16
}

async fn probe(peers: &Peers<'_>, place: usize) -> Seen {
    let (namespace, node) = (peers.namespace, &*peers.nodes[place]);
    let ip = node.addresses.iter().find(|ip| node.client.can_dial(**ip));
    let ip =
        *ip.ok_or_else(|| harness("probing host-port", "the node has no address in a family that its pods have"))?;
    let checks = || {
        let to = ((ip, port(namespace)).into(), Protocol::Tcp);
        let check = Check::echo(namespace, Path::HostPort, &node.client.name, to, SMALL_PAYLOAD).to(&node.name);
        namespace.options.sample_all(vec![check], 0)
    };
    let mut callers: Vec<&ProbedNode> = peers.two(place).collect();
    callers.extend(callers.is_empty().then_some(node));
    Ok(try_join_all(callers.into_iter().map(|caller| caller.run(namespace, checks()))).await?.concat())
}
