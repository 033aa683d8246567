//! The rules that the API server runs, in CEL. `validate` runs the same in Rust and borrows their
//! messages, and a test holds the two against each other.

use serde::Serialize;

/// An entry of `x-kubernetes-validations`.
#[derive(Serialize)]
pub(super) struct Rule {
    rule: &'static str,
    pub message: &'static str,
}

/// Ids and names appear in `id:start:end`, in lists and in commands that status suggests, so they
/// hold nothing that needs quoting.
pub(super) const NAME: &str = "^[A-Za-z0-9][A-Za-z0-9._/-]*$";
pub(super) const DNS_LABEL: &str = "^[a-z0-9]([a-z0-9-]*[a-z0-9])?$";

pub(super) const BOUND_IS_EXACT: Rule = Rule {
    // Only a string differs from its conversion, which fails when it overflows. Kubernetes 1.33
    // cannot bound the cost of comparing types.
    rule: "self != int(self) || int(self) >= -9007199254740991 && int(self) <= 9007199254740991",
    message: "a bound must fit in 64 bits, and beyond ±9007199254740991 it must be quoted, \
              because kubectl rounds larger bare numbers",
};

pub(super) const START_NOT_ABOVE_END: Rule = Rule {
    rule: "int(self.start) <= int(self.end)",
    message: "start must not be above end: both are included, so make them equal for one position",
};

// Building a map fails on a repeated key, and names it. A list of type map would do the same, but
// its managedFields would take a third of the room that etcd gives the object.
pub(super) const IDS_ARE_UNIQUE: Rule = Rule {
    rule: "self.transformMapEntry(i, s, {s.id: true}).size() == self.size()",
    message: "shard ids must be unique: rename or remove the duplicate",
};

pub(super) const NODES_ARE_UNIQUE: Rule = Rule {
    rule: "self.transformMapEntry(i, n, {n.name: true}).size() == self.size()",
    message: "node names must be unique: remove the duplicate, and use weight for a larger share",
};

pub(super) const ONE_SOURCE_OF_NODES: Rule = Rule {
    rule: "!has(self.statefulSet) || !has(self.nodes) || self.nodes.size() == 0",
    message: "set either nodes or statefulSet, not both: kubectl scale sets statefulSet, so \
              resize a map that lists its nodes by editing the list",
};

// kubectl scale makes a statefulSet with no name. A required field would be reported instead of
// any rule, and would not say that.
pub(super) const STATEFUL_SET_HAS_NAME: Rule = Rule {
    rule: "!has(self.statefulSet) || has(self.statefulSet.name) \
           || has(self.nodes) && self.nodes.size() > 0",
    message: "statefulSet.name is required: kubectl scale works only on a map that names a \
              StatefulSet",
};

pub(super) const POINTS_FIT: Rule = Rule {
    // A ring that kubectl scale has made lacks its defaults.
    rule: "!has(self.vnodes) \
           || self.vnodes * (has(self.statefulSet) ? self.statefulSet.replicas * 100 \
           : has(self.nodes) ? self.nodes.map(n, n.weight).sum() : 0) <= 100 * 1000000",
    message: "a ring may have at most 1000000 points (vnodes times the summed weights over 100): \
              lower vnodes or the weights",
};

pub(super) const RING_MAP_HAS_RING: Rule = Rule {
    rule: "self.placement != 'Ring' || has(self.ring)",
    message: "placement Ring needs nodes: set ring.nodes or ring.statefulSet",
};

pub(super) const RING_MAP_HAS_NO_SHARDS: Rule = Rule {
    rule: "self.placement != 'Ring' || !has(self.shards) || self.shards.size() == 0",
    message: "placement Ring has no shards: remove them, or use placement HashRange",
};

pub(super) const RING_MAP_HAS_NO_SHARD_POLICY: Rule = Rule {
    rule: "self.placement != 'Ring' || !(self.limit > 1 || has(self.minDepth) || has(self.domain) \
           || has(self.loadLimit) || has(self.ring) && has(self.ring.maxLoadPercent))",
    message: "limit, minDepth, domain, loadLimit and ring.maxLoadPercent apply to shards, and \
              placement Ring has none: remove them, and use ring.replicas for more copies",
};

pub(super) const HASHES_FIT: Rule = Rule {
    rule: "self.placement != 'HashRange' || !has(self.shards) \
           || self.shards.all(s, int(s.start) >= 0 && int(s.end) <= 4294967295)",
    message: "keys hash to 32 bits under placement HashRange: keep shards within 0 to 4294967295",
};

pub(super) const DEPTH_WITHIN_LIMIT: Rule = Rule {
    rule: "!has(self.minDepth) || self.minDepth <= self.limit",
    message: "minDepth must not be above limit: raise limit or lower minDepth",
};

pub(super) const REPLICATION_NEEDS_NODES: Rule = Rule {
    rule: "!has(self.replication) || self.migration.mode == 'Acknowledged'",
    message: "replication needs migration.mode Acknowledged: an Immediate map has no nodes to keep \
              in sync",
};

pub(super) const EXCLUSIVE_NEEDS_NODES: Rule = Rule {
    rule: "!has(self.handover) || self.handover != 'Exclusive' || self.mode == 'Acknowledged'",
    message: "handover Exclusive needs mode Acknowledged: an Immediate map waits for no node to stop",
};

pub(super) const EXCLUSIVE_HAS_ONE_HOLDER: Rule = Rule {
    rule: "!has(self.migration.handover) || self.migration.handover != 'Exclusive' \
           || self.limit == 1 && !has(self.replication) \
           && (!has(self.ring) || !has(self.ring.replicas) || self.ring.replicas == 1) \
           && (!has(self.shards) || self.shards.all(s, !has(s.owners) || s.owners.size() <= 1))",
    message: "migration.handover Exclusive gives each position one node: keep limit and \
              ring.replicas at 1, pin at most one owner, and remove replication",
};

pub(super) const STATELESS_IS_EXCLUSIVE: Rule = Rule {
    rule: "!has(self.stateless) || !self.stateless \
           || has(self.handover) && self.handover == 'Exclusive'",
    message: "stateless needs handover Exclusive: the nodes of any other map are stores",
};

pub(super) const PARTITIONS_ARE_TIMES: Rule = Rule {
    rule: "!has(self.partitions) || self.placement == 'TimeRange'",
    message: "partitions needs placement TimeRange, whose positions are Unix seconds",
};

pub(super) const PARTITIONS_REPLACE_SHARDS: Rule = Rule {
    rule: "!has(self.partitions) || !(has(self.shards) && self.shards.size() > 0 || self.limit > 1 \
           || has(self.minDepth) || has(self.domain) || has(self.loadLimit))",
    message: "partitions stands in for shards, limit, minDepth, domain and loadLimit: remove them. \
              The shards in use stay, as the first partitions",
};

pub(super) const PARTITIONS_FIT: Rule = Rule {
    rule: "self.ahead + (has(self.keep) ? self.keep : 0) < 5000",
    message: "a map has at most 5000 partitions: lower ahead or keep",
};

pub(super) const EVERY_IS_A_PERIOD: Rule = Rule {
    rule: "self.matches('^[1-9][0-9]?(h|d|w|mo)$')",
    message: "write 1 to 99 hours, days, weeks or months, as in 6h, 1d, 2w or 1mo",
};

// Asking for the hour fails in a zone that the API server does not know.
pub(super) const TIME_ZONE_IS_KNOWN: Rule = Rule {
    rule: "self.matches('^[A-Z][A-Za-z0-9/_+-]*$') && self != 'Local' \
           && timestamp('2000-01-01T00:00:00Z').getHours(self) >= 0",
    message: "write a zone's name as the IANA database has it, such as UTC or Europe/Berlin",
};

// The API server rounds a minimum down to compare it with a whole number, which lets 0 through.
pub(super) const RATE_IS_POSITIVE: Rule =
    Rule { rule: "self > 0.0", message: "no filter is exact: use a rate of at least 0.000001" };

pub(super) const PLACEMENT_IS_IMMUTABLE: Rule = Rule {
    rule: "self == oldSelf",
    message: "placement is immutable, because stored records keep their positions: \
              create a new ShardMap",
};

pub(super) const MODE_IS_IMMUTABLE: Rule = Rule {
    rule: "self == oldSelf",
    message: "mode is immutable, because only an Acknowledged map knows what its nodes hold: \
              create a new ShardMap",
};

// A rule on the field itself would not see it come or go.
pub(super) const HANDOVER_IS_IMMUTABLE: Rule = Rule {
    rule: "(has(self.handover) ? self.handover : 'DoubleWrite') \
           == (has(oldSelf.handover) ? oldSelf.handover : 'DoubleWrite')",
    message: "handover is immutable, because each needs another kind of node: create a new ShardMap",
};
