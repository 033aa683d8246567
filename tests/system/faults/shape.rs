//! The kind of map that a run uses: its specs, and the commands that suit its placement.

use rand::{RngExt, rngs::StdRng, seq::SliceRandom};
use serde_json::{Value, json};
use shardmap::engine::spec::Placement;

pub const NODES: usize = 4;
/// Where positions are not hashes, records lie at this many of them.
const POSITIONS: u64 = 1000;

#[derive(Clone, Copy, Debug)]
pub struct Shape {
    pub placement: Placement,
    pub replicas: usize,
    /// Whether its specs have `replication`.
    pub has_primaries: bool,
    /// The first position in use.
    origin: u64,
}

pub fn node_name(index: usize) -> String {
    format!("store-{index}")
}

impl Shape {
    pub fn new(placement: Placement, replicas: usize) -> Self {
        let now = jiff::Timestamp::now().as_second().cast_unsigned();
        let origin = if placement == Placement::TimeRange { now - POSITIONS / 2 } else { 0 };
        Self { placement, replicas, has_primaries: false, origin }
    }

    pub fn with_primaries(self) -> Self {
        Self { has_primaries: true, ..self }
    }

    /// One shard for each node, pinned, so that each is sure to hold data. Each `turn` hands every
    /// shard to the next node.
    pub fn rotated(&self, turn: usize) -> Value {
        let cuts: Vec<_> = (1..NODES).map(|n| (n * 100 / NODES) as u64).collect();
        let mut spec = self.spec(&Vec::from_iter(0..NODES), &cuts);
        for (n, shard) in spec["shards"].as_array_mut().unwrap().iter_mut().enumerate() {
            let owners = (0..self.replicas).map(|replica| node_name((n + turn + replica) % NODES));
            shard["owners"] = owners.collect();
        }
        spec
    }

    /// Two to four nodes and, unless it is a ring, up to eight shards.
    pub fn random(&self, random: &mut StdRng) -> Value {
        let mut nodes = Vec::from_iter(0..NODES);
        nodes.shuffle(random);
        nodes.truncate(random.random_range(self.replicas.max(2)..=NODES));
        // Round bounds recur, so that nodes lose a range and later gain that very one again.
        let mut cuts = Vec::from_iter((1..8).map(|n| n * 12));
        cuts.shuffle(random);
        cuts.truncate(random.random_range(2..8));
        cuts.sort_unstable();
        let mut spec = self.spec(&nodes, &cuts);
        spec["ring"]["vnodes"] = random.random_range(8..64).into();
        spec
    }

    /// Each of `cuts` is where a shard starts, in hundredths of the positions in use.
    fn spec(&self, nodes: &[usize], cuts: &[u64]) -> Value {
        let nodes: Vec<_> = nodes.iter().map(|&n| json!({"name": node_name(n)})).collect();
        let mut spec = json!({
            "placement": self.placement,
            "ring": {"nodes": nodes, "replicas": self.replicas},
            "migration": {"mode": "Acknowledged"},
        });
        if self.has_primaries {
            spec["replication"] = json!({});
        }
        if self.placement != Placement::Ring {
            let size = if self.placement == Placement::HashRange { 1 << 32 } else { POSITIONS };
            let inner = cuts.iter().map(|cut| self.origin + size * cut / 100);
            let bounds: Vec<u64> = [0].into_iter().chain(inner).chain([1 << 32]).collect();
            let shards = bounds.windows(2).enumerate().map(|(n, pair)| {
                json!({"id": format!("shard-{n}"), "start": pair[0], "end": pair[1] - 1})
            });
            spec["shards"] = shards.collect();
        }
        spec
    }

    pub fn key(&self, key: u64) -> String {
        format!("{{{}}}:{key}", key * 37 % POSITIONS)
    }

    /// Where the writer gives the position, each put names another, so two that race to create a
    /// key leave it at two positions.
    pub fn put(&self, key: u64, value: u64) -> redis::Cmd {
        let mut command = redis::Cmd::new();
        let by_clock = self.placement == Placement::TimeRange && value.is_multiple_of(2);
        if self.placement.uses_filters() && !by_clock {
            command.arg("SHARDMAP.SETAT").arg(self.origin + value * 61 % POSITIONS);
        } else {
            command.arg("SET");
        }
        command.arg(self.key(key)).arg(value);
        command
    }
}

/// `spec`, with a migration that stops once reads have switched.
pub fn held(mut spec: Value) -> Value {
    spec["migration"]["holdSourcesSeconds"] = 3600.into();
    spec
}

/// `spec`, with a copy that never ends.
pub fn throttled(mut spec: Value) -> Value {
    spec["migration"]["maxBytesPerSecond"] = 1.into();
    spec
}
