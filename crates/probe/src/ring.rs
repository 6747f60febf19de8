//! Which nodes exchange traffic: all with all while they are few, and beyond that each with its neighbours.

use crate::cluster::Role;

/// Up to so many nodes, beside the control plane, the mesh is full.
const FULL_MESH: usize = 8;
/// On either side. With two, a broken node leaves each of its neighbours three others.
const NEIGHBOURS: usize = 2;

pub(crate) struct Ring {
    /// The places of all but the witness, in order.
    members: Vec<usize>,
    /// The control plane, which has something to do with every node.
    pub witness: Option<usize>,
}

impl Ring {
    pub fn of(roles: impl Iterator<Item = Role>) -> Ring {
        let (witness, members): (Vec<_>, Vec<_>) = roles.enumerate().partition(|(_, role)| *role == Role::ControlPlane);
        Ring { members: members.into_iter().map(|(place, _)| place).collect(), witness: witness.first().map(|it| it.0) }
    }

    /// The nodes with which a member exchanges traffic, both ways. The next one round the ring is first.
    pub fn partners(&self, member: usize) -> Vec<usize> {
        let (count, at) = (self.members.len(), self.members.binary_search(&member).unwrap_or_default());
        let steps: Vec<usize> = match count <= FULL_MESH {
            true => (1..count).collect(),
            false => (1..=NEIGHBOURS).chain(count - NEIGHBOURS..count).collect(),
        };
        steps.into_iter().map(|step| self.members[(at + step) % count]).chain(self.witness).collect()
    }

    /// The next member, and the witness or else the one before. With two, one that is broken leaves this node provable.
    pub fn two(&self, member: usize) -> Vec<usize> {
        match self.partners(member)[..] {
            [next, .., last] => vec![next, last],
            ref few => few.to_vec(),
        }
    }

    /// Like [`Ring::two`], but spares the witness if it can, for work that no node could do with all.
    pub fn neighbours(&self, member: usize) -> Vec<usize> {
        let mut partners = self.partners(member);
        partners.retain(|other| Some(*other) != self.witness);
        if let [next, .., before] = partners[..] { vec![next, before] } else { self.two(member) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ring(members: usize) -> Ring {
        Ring::of(std::iter::repeat_n(Role::Subject, members).chain([Role::ControlPlane]))
    }

    #[test]
    fn the_mesh_is_full_while_it_is_small() {
        assert_eq!(ring(1).partners(0), [1]);
        assert_eq!(ring(8).partners(5), [6, 7, 0, 1, 2, 3, 4, 8]);
        assert_eq!(ring(9).partners(0), [1, 2, 7, 8, 9]);
        assert_eq!([ring(1).two(0), ring(9).two(0)], [vec![1], vec![1, 9]]);
        assert_eq!([ring(2).neighbours(0), ring(9).neighbours(0)], [[1, 2], [1, 8]]);
    }

    #[test]
    fn partners_are_mutual_at_every_size() {
        for size in 1..40 {
            let ring = ring(size);
            for member in 0..size {
                let partners = ring.partners(member);
                assert!(!partners.contains(&member));
                assert!(partners.iter().all(|&other| other == size || ring.partners(other).contains(&member)));
            }
        }
    }
}
