//! The nodes whose probe pods run, and the links between them.

use std::{collections::HashMap, sync::Arc};

use futures::{FutureExt, future::join_all};
use nodeproof_model::{Observation, Outcome, Probe, Protocol};

use crate::{Seen, cluster::Work, namespace::ProbeNamespace, probed_node::ProbedNode, ring::Ring, skip};

/// A node's place is its index.
pub(crate) struct Peers<'a> {
    pub namespace: &'a ProbeNamespace,
    /// What `pod-network` has found not to work on a node.
    pub broken_links: &'a (dyn Fn(&str) -> Seen + Sync),
    pub nodes: &'a [Arc<ProbedNode>],
    pub ring: Ring,
}

impl<'a> Peers<'a> {
    /// The work of each node, given its place.
    pub fn each<F: Future<Output = Seen> + Send + 'a>(&self, work: impl Fn(usize) -> F) -> Vec<Work<'a>> {
        (0..self.nodes.len()).map(|place| work(place).boxed()).collect()
    }

    /// The same, for work that takes no other node.
    pub fn alone<F: Future<Output = Seen> + Send + 'a>(
        &self,
        work: impl Fn(&'a ProbeNamespace, &'a ProbedNode) -> F,
    ) -> Vec<Work<'a>> {
        self.each(|place| work(self.namespace, &self.nodes[place]))
    }

    /// The two partners of [`Ring::two`].
    pub fn two(&self, place: usize) -> impl Iterator<Item = &'a ProbedNode> + use<'a> {
        let nodes = self.nodes;
        self.ring.two(place).into_iter().map(|other| &*nodes[other])
    }

    /// Each node's links to and from its `partners`, which may include itself.
    ///
    /// A link is tried once, when the first of its ends asks for it. If any cannot be tried, neither end is proved.
    pub fn links<F: Future<Output = Seen> + Send + 'a>(
        &self,
        partners: impl Fn(usize) -> Seen<Vec<usize>>,
        link: impl Fn(&'a ProbedNode, &'a ProbedNode) -> F,
    ) -> Vec<Work<'a>> {
        let (nodes, mut links) = (self.nodes, HashMap::new());
        let mut of = |place: usize| {
            let both_ways = |other| [(place, other), (other, place)].into_iter().take(1 + usize::from(other != place));
            let shared = |(from, to): (usize, usize)| {
                links.entry((from, to)).or_insert_with(|| link(&nodes[from], &nodes[to]).boxed().shared()).clone()
            };
            let partners = if self.ring.witness == Some(place) { Vec::new() } else { partners(place)? };
            Seen::Ok(join_all(partners.into_iter().flat_map(both_ways).map(shared)))
        };
        let work = |links: Seen<futures::future::JoinAll<_>>| {
            async move { Ok(links?.await.into_iter().collect::<Seen<Vec<Vec<_>>>>()?.concat()) }.boxed()
        };
        (0..nodes.len()).map(|place| work(of(place))).collect()
    }

    /// Those of `partners` with which `pod-network` has found nothing wrong, and so are worth a longer test.
    ///
    /// If there is none, up to two other partners stand in, so that broken neighbours leave a node provable.
    pub fn working(&self, place: usize, mut partners: Vec<usize>) -> Seen<Vec<usize>> {
        let name = &self.nodes[place].name;
        let failed = (self.broken_links)(name)?;
        // A waiver for UDP leaves a link that carries connections.
        let failed = failed.iter().filter(|seen| seen.is_failure() || seen.protocol == Some(Protocol::Tcp));
        let failed: Vec<_> = failed.collect();
        let is_on = |other: &str, seen: &&Observation| {
            seen.ends().all(|end| end == name || end == other) && seen.ends().any(|end| end == other)
        };
        let works = |other: &usize| !failed.iter().any(|seen| is_on(&self.nodes[*other].name, seen));
        partners.retain(works);
        if partners.is_empty() {
            partners.extend(self.ring.partners(place).into_iter().filter(works).take(2));
        }
        match partners.is_empty() {
            false => Ok(partners),
            true if failed.iter().any(|seen| seen.is_failure()) => Err(Outcome::Blocked { by: Probe::PodNetwork }),
            true if !failed.is_empty() => Err(skip("its links to other nodes do not work, which is waived")),
            true => Err(skip("there is no other node to try it with")),
        }
    }
}
