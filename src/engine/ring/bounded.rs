//! Places shards on the ring so that no node gets much more than its share.

use itertools::Itertools;

use super::{Picked, Ring, hash};

impl Ring {
    /// The owners of each of `ids`, in the same order. The order of `ids` changes no answer.
    ///
    /// Without `max_load_percent` they are [`Ring::owners`]. With it, a node has room for that
    /// percentage of its share by weight of all replicas, rounded down, and at least for its share
    /// rounded up. Ids are placed in byte order, and walk past full nodes. `pinned` names a node
    /// once for each replica that it holds outside the ring, and those take up room too.
    ///
    /// Distinct owners and distinct zones come first. A node stays over its cap only if none of its
    /// replicas can move to a node with room and keep them.
    pub fn assign<'a>(
        &self,
        ids: &[impl AsRef<str>],
        replicas: usize,
        max_load_percent: Option<u32>,
        pinned: impl IntoIterator<Item = &'a str>,
    ) -> Vec<Vec<&str>> {
        let Some(percent) = max_load_percent else {
            return ids.iter().map(|id| self.owners(id.as_ref(), replicas).into_vec()).collect();
        };
        let replicas = replicas.min(self.live_nodes);
        let mut room = self.room(ids.len() * replicas, percent, pinned);
        let order = (0..ids.len()).sorted_by_key(|&index| ids[index].as_ref()).collect_vec();
        let mut placed = vec![Picked::new(); ids.len()];
        for &index in &order {
            let first = self.points.before(hash(ids[index].as_ref().as_bytes()));
            for _ in 0..replicas {
                let Some(node) = self.next_owner(first, &placed[index], &room) else { break };
                room[node as usize] -= 1;
                placed[index].push(node);
            }
        }
        // The last ids may have found room only on nodes that they already had. Earlier ids can
        // move there in their place.
        for &index in order.iter().rev() {
            self.relieve(&mut placed[index], &mut room);
        }
        placed.iter().map(|owners| owners.iter().map(|&node| self.name(node)).collect()).collect()
    }

    /// How many more replicas each node may take. A drained node has no room.
    fn room<'a>(
        &self,
        unpinned: usize,
        percent: u32,
        pinned: impl IntoIterator<Item = &'a str>,
    ) -> Vec<i128> {
        let mut held = vec![0; self.nodes.len()];
        let on_ring = pinned.into_iter().filter_map(|name| self.index_of(name));
        on_ring.filter(|&node| self.nodes[node].weight > 0).for_each(|node| held[node] += 1);
        let total = unpinned as i128 + held.iter().sum::<i128>();
        let weights = self.nodes.iter().map(|node| i128::from(node.weight)).sum::<i128>().max(1);
        let room = self.nodes.iter().zip(held).map(|(node, held)| {
            let share = total * i128::from(node.weight);
            let cap = share * i128::from(percent) / (100 * weights);
            cap.max((share + weights - 1) / weights) - held
        });
        room.collect()
    }

    /// The first allowed node with room from the point `first`, or else the least overfull one.
    fn next_owner(&self, first: usize, owners: &[u32], room: &[i128]) -> Option<u32> {
        let allowed = |&node: &u32| {
            if owners.len() < self.live_zones {
                self.is_new_zone(node, owners)
            } else {
                !owners.contains(&node)
            }
        };
        let live =
            (0..self.nodes.len() as u32).filter(|&node| self.nodes[node as usize].weight > 0);
        // Knowing what is to be had saves walking the whole ring when every allowed node is full.
        let mut needed = i128::MIN;
        for node in live.filter(allowed) {
            needed = needed.max(room[node as usize].min(1));
            if needed == 1 {
                break;
            }
        }
        self.points.clockwise(first).filter(allowed).find(|&node| room[node as usize] >= needed)
    }

    /// Moves each of `owners` that is overfull to a node with room, if that uses no fewer zones.
    fn relieve(&self, owners: &mut Picked, room: &mut [i128]) {
        for replica in 0..owners.len() {
            let from = owners[replica];
            if room[from as usize] >= 0 {
                continue;
            }
            let others: Picked = owners.iter().copied().filter(|&node| node != from).collect();
            let needs_new_zone = self.is_new_zone(from, &others);
            let to = (0..self.nodes.len() as u32).find(|&to| {
                room[to as usize] > 0
                    && !others.contains(&to)
                    && (!needs_new_zone || self.is_new_zone(to, &others))
            });
            if let Some(to) = to {
                room[from as usize] += 1;
                room[to as usize] -= 1;
                owners[replica] = to;
            }
        }
    }
}
