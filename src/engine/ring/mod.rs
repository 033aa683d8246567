//! A consistent-hash ring with virtual nodes, weights and zones.
//!
//! ```
//! use shardmap::engine::ring::Ring;
//!
//! let mut ring = Ring::with_nodes(2, ["cache-a", "cache-b", "cache-c"]);
//! assert_eq!(ring.owners("sun.jpg", 2)[..], ["cache-b", "cache-c"]);
//! ring.remove("cache-b");
//! assert_eq!(ring.owner("sun.jpg"), Some("cache-c"));
//! ```

mod arcs;
mod bounded;
mod directory;
mod points;

use std::{collections::HashMap, fmt, mem};

use itertools::Itertools;
use smallvec::SmallVec;

use self::{
    directory::{Directory, Entry},
    points::Points,
};

/// Node names in order of preference. Up to four need no allocation.
pub type Owners<'a> = SmallVec<[&'a str; 4]>;

/// Indexes into [`Ring::nodes`].
type Picked = SmallVec<[u32; 8]>;

/// The position of `bytes` on the ring: 32-bit FNV-1a, then a mix that spreads similar inputs.
#[inline]
pub fn hash(bytes: &[u8]) -> u32 {
    let step = |h: u32, &byte: &u8| (h ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    // In eights, which the compiler unrolls.
    let (eights, rest) = bytes.as_chunks::<8>();
    let h = rest.iter().fold(eights.iter().flatten().fold(0x811c_9dc5, step), step);
    let h = (h ^ (h >> 13)).wrapping_mul(0x5bd1_e995);
    h ^ (h >> 15)
}

/// A member of a ring.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Node {
    /// Its name, from which its points are hashed.
    pub name: String,
    /// Its points, in percent of the ring's `vnodes`. With 0 it owns nothing.
    pub weight: u32,
    /// Its failure domain. A node without one is a zone of its own.
    pub zone: Option<String>,
}

impl Node {
    /// A node of weight 100, in no zone.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), weight: 100, zone: None }
    }

    /// The same node with this weight.
    pub fn with_weight(self, weight: u32) -> Self {
        Self { weight, ..self }
    }

    /// The same node in this zone.
    pub fn with_zone(self, zone: impl Into<String>) -> Self {
        Self { zone: Some(zone.into()), ..self }
    }

    /// How many points it has: rounded down, but at least one for any positive weight.
    pub fn points(&self, vnodes: u32) -> u64 {
        (u64::from(vnodes) * u64::from(self.weight) / 100).max(u64::from(self.weight > 0))
    }
}

impl From<&str> for Node {
    fn from(name: &str) -> Self {
        Self::new(name)
    }
}

impl From<String> for Node {
    fn from(name: String) -> Self {
        Self::new(name)
    }
}

/// Maps keys to nodes. Its answers depend on the set of nodes, never on the order they came in.
///
/// It takes up to 56 bytes for each point, or 1 MB if that is more. So bound `vnodes` and weights
/// that come from outside.
#[derive(Clone)]
pub struct Ring {
    vnodes: u32,
    /// By name.
    nodes: Vec<Node>,
    /// For each node, a number that it shares with the other nodes of its zone.
    zones: Vec<u32>,
    /// How many nodes, and how many zones, have a point.
    live_nodes: usize,
    live_zones: usize,
    points: Points,
    /// Absent if there is no point, or are too many nodes.
    directory: Option<Directory>,
}

impl Ring {
    /// An empty ring, on which a node of weight 100 will have `vnodes` points.
    pub fn new(vnodes: u32) -> Self {
        Self::with_nodes(vnodes, Vec::<Node>::new())
    }

    /// A ring of these nodes. Of several with one name, the first counts.
    pub fn with_nodes(vnodes: u32, nodes: impl IntoIterator<Item = impl Into<Node>>) -> Self {
        let mut nodes: Vec<Node> = nodes.into_iter().map(Into::into).collect();
        nodes.sort_by(|a, b| a.name.cmp(&b.name));
        nodes.dedup_by(|a, b| a.name == b.name);
        let mut first_in_zone = HashMap::new();
        let zones: Vec<u32> = (nodes.iter().zip(0..))
            .map(|(node, index)| match &node.zone {
                Some(zone) => *first_in_zone.entry(zone).or_insert(index),
                None => index,
            })
            .collect();
        let live = || nodes.iter().zip(&zones).filter(|(node, _)| node.weight > 0);
        let (live_nodes, live_zones) = (live().count(), live().unique_by(|live| live.1).count());
        let points = Points::new(&nodes, vnodes);
        let mut ring =
            Self { vnodes, nodes, zones, live_nodes, live_zones, points, directory: None };
        if ring.nodes.len() <= directory::MAX_NODES {
            ring.write_directory();
        }
        ring
    }

    /// Precomputes the first owners at every point, so that most lookups need not walk the ring.
    fn write_directory(&mut self) {
        let points = self.points.all();
        let points = points.iter().rev().zip(self.owners_backward(points.len(), directory::OWNERS));
        let mut entries =
            points.map(|(point, owners)| Entry::new(point.position, &owners)).collect_vec();
        entries.reverse();
        self.directory = Directory::new(&self.nodes, &entries);
    }

    /// Adds a node, unless one has its name, and says whether it did. It rebuilds the ring, so
    /// give many nodes to [`Ring::with_nodes`] instead.
    pub fn add(&mut self, node: impl Into<Node>) -> bool {
        let node = node.into();
        let is_new = self.index_of(&node.name).is_none();
        if is_new {
            self.nodes.push(node);
            *self = Self::with_nodes(self.vnodes, mem::take(&mut self.nodes));
        }
        is_new
    }

    /// Takes out the node with this name, if there is one.
    pub fn remove(&mut self, name: &str) -> Option<Node> {
        let removed = self.nodes.remove(self.index_of(name)?);
        *self = Self::with_nodes(self.vnodes, mem::take(&mut self.nodes));
        Some(removed)
    }

    /// The nodes, by name.
    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    /// The first owner of `key`, unless the ring has no point.
    #[inline]
    pub fn owner(&self, key: impl AsRef<[u8]>) -> Option<&str> {
        let position = hash(key.as_ref());
        match &self.directory {
            Some(directory) => Some(directory.owners_at(position)[0]),
            None => self.walk(position, 1).first().copied(),
        }
    }

    /// The first `count` distinct nodes clockwise from `key`, or fewer if the ring has fewer.
    /// A zone is used twice only once every zone has been used.
    #[inline(always)]
    pub fn owners(&self, key: impl AsRef<[u8]>, count: usize) -> Owners<'_> {
        self.owners_at(hash(key.as_ref()), count)
    }

    /// [`Ring::owners`] for a key that is already hashed.
    #[inline(always)]
    pub fn owners_at(&self, position: u32, count: usize) -> Owners<'_> {
        let count = count.min(self.live_nodes);
        match &self.directory {
            Some(directory) if count <= directory::OWNERS => {
                let [first, second, third] = directory.owners_at(position);
                Owners::from_buf_and_len([first, second, third, ""], count)
            }
            _ => self.walk(position, count),
        }
    }

    #[cold]
    fn walk(&self, position: u32, count: usize) -> Owners<'_> {
        let clockwise = self.points.clockwise(self.points.before(position));
        self.pick(clockwise, count).iter().map(|&node| self.name(node)).collect()
    }

    /// Takes the first node of each zone, then, if zones run out, the first other nodes.
    #[inline]
    fn pick(&self, clockwise: impl Iterator<Item = u32> + Clone, count: usize) -> Picked {
        let mut picked = Picked::new();
        let mut walk = clockwise.clone();
        while picked.len() < count.min(self.live_zones)
            && let Some(node) = walk.find(|&node| self.is_new_zone(node, &picked))
        {
            picked.push(node);
        }
        let mut walk = clockwise;
        while picked.len() < count.min(self.live_nodes)
            && let Some(node) = walk.find(|node| !picked.contains(node))
        {
            picked.push(node);
        }
        picked
    }

    /// The owners at each point before `end`, from the last of them to the first.
    ///
    /// A point's owners are among its own node and the next point's owners. That saves a walk from
    /// each point, which would be long when a zone has few points.
    fn owners_backward(&self, end: usize, count: usize) -> impl Iterator<Item = Picked> {
        let first = self.pick(self.points.clockwise(end), count);
        let around = self.points.clockwise(end).filter(|node| first.contains(node));
        let mut nearest: Picked = around.unique().take(first.len()).collect();
        self.points.all()[..end].iter().rev().map(move |point| {
            nearest.retain(|node| *node != point.node);
            nearest.insert(0, point.node);
            let owners = self.pick(nearest.iter().copied(), count);
            nearest.retain(|node| owners.contains(node));
            owners
        })
    }

    #[inline]
    fn is_new_zone(&self, node: u32, picked: &[u32]) -> bool {
        picked.iter().all(|&other| self.zones[other as usize] != self.zones[node as usize])
    }

    #[inline]
    fn name(&self, node: u32) -> &str {
        &self.nodes[node as usize].name
    }

    fn index_of(&self, name: &str) -> Option<usize> {
        self.nodes.binary_search_by(|node| node.name.as_str().cmp(name)).ok()
    }
}

impl PartialEq for Ring {
    fn eq(&self, other: &Self) -> bool {
        self.vnodes == other.vnodes && self.nodes == other.nodes
    }
}

impl Eq for Ring {}

impl fmt::Debug for Ring {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { vnodes, nodes, .. } = self;
        f.debug_struct("Ring").field("vnodes", vnodes).field("nodes", nodes).finish_non_exhaustive()
    }
}
