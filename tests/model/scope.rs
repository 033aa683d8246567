//! What may happen in one run of the checker.

use serde_json::json;
use shardmap::engine::spec::{Placement, Spec};

use crate::clock::Skew;

pub const NODES: [&str; 3] = ["a", "b", "c"];
pub const ROUTERS: usize = 2;
/// The one key can be at position 0 or 1.
pub const POSITIONS: usize = 2;

#[derive(Clone, Debug)]
pub struct Scope {
    pub placement: Placement,
    /// The map has settled on the first, and an edit picks any other. See [`Scope::spec`].
    pub layouts: Vec<&'static str>,
    /// Whether the key is at position 0 from the start.
    pub key_exists: bool,
    /// What each router's client asks for, in order.
    pub requests: [Vec<Request>; ROUTERS],
    /// How many of the routers follow filters.
    pub subscribers: usize,
    /// The ways in which a clock may jump. One is wrong at a time.
    pub skews: Vec<Skew>,
    /// Whether a swap takes every node at once, as restoring a whole store does.
    pub swaps_together: bool,
    /// A node that keeps its disk. If none does, a map that is made again may rightly start empty.
    pub never_swaps: Option<usize>,
    /// The nodes that are accused, in order, if not any at any time. No other fault comes first and the
    /// last never returns, which spares many states.
    pub victims: Vec<usize>,
    /// Whether anything may come between any two tasks of a node. Otherwise it does those that
    /// touch no record all at once.
    pub is_step_by_step: bool,
    pub budget: Budget,
    pub sabotage: Option<Sabotage>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Request {
    /// A lookup whose messages arrive one at a time. Those that arrive at once need no request:
    /// every one of them is tried in every state.
    Get,
    /// A put that names this position.
    Put(u8),
    /// The same, with a value that expires.
    Expiring(u8),
    /// A put that names none, and so goes where the clock says.
    Set,
    Delete,
}

/// How often each thing may still happen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Budget {
    pub edits: u8,
    /// A router gives up a try, and starts over or returns an error.
    pub failures: u8,
    pub restarts: u8,
    /// A store is wiped, or is lost along with its node.
    pub losses: u8,
    /// A filter subscription is cut.
    pub cuts: u8,
    /// A node builds a filter again, slowly enough for writes to overtake the scan.
    pub rebuilds: u8,
    /// Time passes. Nodes then bury and purge what they may, at any moment.
    pub waits: u8,
    /// A clock goes wrong, or is set right again.
    pub jumps: u8,
    /// A node's disk is copied to its spare.
    pub backups: u8,
    /// A node restarts on its spare disk: an empty one, a backup, or the one that it had before.
    pub swaps: u8,
    /// A person runs `shardmap recover`.
    pub recoveries: u8,
    pub recreations: u8,
    pub restores: u8,
    /// A node is accused, and left out.
    pub accusations: u8,
}

impl Budget {
    pub const NONE: Self = Self {
        edits: 0,
        failures: 0,
        restarts: 0,
        losses: 0,
        cuts: 0,
        rebuilds: 0,
        waits: 0,
        jumps: 0,
        backups: 0,
        swaps: 0,
        recoveries: 0,
        recreations: 0,
        restores: 0,
        accusations: 0,
    };
    pub const ONE_EDIT: Self = Self { edits: 1, ..Self::NONE };
    pub const TWO_EDITS: Self = Self { edits: 2, ..Self::NONE };
}

/// A rule that the model's nodes or routers ignore, to show that the checker would notice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sabotage {
    NoFence,
    NoWaitForSubscribers,
    NoWaitAfterRestart,
    NoDoubleWrites,
    NoOutbidding,
    /// Targets publish their filters only when sources rebuild theirs.
    TargetFiltersLast,
    /// Sources rebuild their filters as soon as targets publish theirs.
    SourceFiltersFirst,
    CopiesSkipFilters,
    /// Sources release what they held even in a rollback.
    RollbackReleasesSources,
    /// A node that restarts forgets that it has done its duty.
    DutyRepeated,
    NoSurvey,
    NoIntent,
    /// A router does not notice that a holder has passed over its intent.
    IntentUnverified,
    NoCheck,
    /// The grace of a tombstone counts from the delete, whatever the time in its version.
    GraceIgnoresVersion,
    /// A node purges without asking the other holders.
    PurgeUnasked,
    /// It asks, and minds only their values.
    PurgeIgnoresTombstones,
    /// Each process believes its own clock.
    OneClock,
    /// A node does not check its store against the watermark in its member.
    NoWatermark,
    /// The controller strikes a store whatever it held, as if the spec discarded everything.
    StrikesLastCopy,
    /// It strikes a store while routers may still believe its filters.
    StrikesWithinLease,
    /// A node that has not heard of a strike takes a write that leaves the struck store out.
    WritesAheadOfStrike,
    /// The controller pays no heed to what nodes say that they hold.
    NoAdoption,
    /// It adopts what the first node holds, without waiting for the others to stop.
    AdoptsFirstClaim,
    /// Accepted stores are served as they are, without merging.
    NoMerge,

    // With replication.
    /// A node answers reads whether or not it has leases.
    NoPeerLeases,
    /// It takes writes that leave a peer out while that peer's lease runs.
    WritesWithinPeerLease,
    /// After a restart, it does not assume that it has granted any.
    ForgetsPeerLeases,
    /// It needs no lease from a holder that is returning.
    NoLeaseFromReturning,
    /// It hands its leases back before its subscribers know that it is out of sync.
    HandsBackAtOnce,
    /// It grants filter leases that outlast its own right to answer.
    FilterLeaseUncapped,
    /// It admits a later sequence, as it does without replication.
    LaterSequenceIsSafe,
    /// A follower takes records from a primary that is at an earlier sequence.
    DeposedPrimaryCommits,
    /// A primary forwards a record before it has stored it.
    PrimaryStoresLast,
    /// It does not mind a follower that keeps a higher version.
    PrimaryNeverOutbids,
    /// It takes a retry for a new write.
    RetryRunsAfresh,
    NoRepair,
    NoWritesToReturning,
    NoCatchUp,
    /// Catching up keeps the higher version, as a copy does.
    CatchUpMerges,
    /// A target copies from a holder that is out of sync.
    CopiesFromStale,
    /// The controller does not wait for nodes to hear of a lower minInSync, or of a return.
    DoesNotWaitToBeHeard,
    /// It leaves a node out although too few holders stay in sync.
    SparesAnyNode,
    /// It turns replication off while a node is out of sync.
    TurnsOffAtOnce,
    /// When the last copy in sync is lost, it goes on from a stale one.
    ServesStaleCopy,
    /// An adoption forgets who was out of sync.
    AdoptsAsInSync,
}

impl Scope {
    pub fn new(placement: Placement, layouts: &[&'static str], budget: Budget) -> Self {
        Self {
            placement,
            layouts: layouts.into(),
            key_exists: true,
            requests: Default::default(),
            subscribers: 0,
            skews: Vec::new(),
            swaps_together: false,
            never_swaps: None,
            victims: Vec::new(),
            is_step_by_step: false,
            budget,
            sabotage: None,
        }
    }

    pub fn asking(self, first: &[Request], second: &[Request]) -> Self {
        Self { requests: [first.into(), second.into()], ..self }
    }

    pub fn without_key(self) -> Self {
        Self { key_exists: false, ..self }
    }

    pub fn with_subscribers(self, subscribers: usize) -> Self {
        Self { subscribers, ..self }
    }

    pub fn swapping_together(self) -> Self {
        Self { swaps_together: true, ..self }
    }

    pub fn accusing(self, victims: &[usize]) -> Self {
        Self { victims: victims.into(), ..self }
    }

    pub fn step_by_step(self) -> Self {
        Self { is_step_by_step: true, ..self }
    }

    pub fn with_skews(self, skews: &[Skew]) -> Self {
        Self { skews: skews.into(), ..self }
    }

    /// `ab` is one shard over both positions, on nodes a and b. `a|bc` is a shard for each position.
    /// `-` in place of the owners is no shard, and `!` is none with leave to discard the position.
    ///
    /// In a Ring map, `abc/2` is a ring of three nodes with two replicas. A `+` and a digit at the end
    /// are `replication`, with that `minInSync`.
    pub fn spec(&self, layout: usize) -> Spec {
        let mut spec = self.spec_without_replication(layout);
        let replication = self.min_in_sync(layout).map(|min| json!({"minInSync": min}));
        spec.replication = replication.map(|json| serde_json::from_value(json).unwrap());
        spec
    }

    pub fn min_in_sync(&self, layout: usize) -> Option<u8> {
        self.layouts[layout].split_once('+').map(|(_, min)| min.parse().unwrap())
    }

    pub fn has_replication(&self) -> bool {
        self.layouts.iter().any(|layout| layout.contains('+'))
    }

    fn spec_without_replication(&self, layout: usize) -> Spec {
        if let Some((nodes, replicas)) = self.ring(layout) {
            let nodes: Vec<_> = nodes.chars().map(|name| json!({"name": name})).collect();
            let ring = json!({"nodes": nodes, "replicas": replicas, "vnodes": 2});
            let spec =
                json!({"placement": "Ring", "ring": ring, "migration": {"mode": "Acknowledged"}});
            return serde_json::from_value(spec).unwrap();
        }
        let columns: Vec<&str> = self.layouts[layout].split('|').collect();
        let (mut shards, mut discards) = (Vec::new(), Vec::new());
        for (start, owners) in columns.iter().enumerate() {
            let end = start + POSITIONS - columns.len();
            if owners.contains('!') {
                discards.push(json!({"start": start, "end": end}));
            }
            let owners: Vec<char> = owners.chars().filter(char::is_ascii_lowercase).collect();
            if !owners.is_empty() {
                let id = format!("s{start}");
                shards.push(json!({"id": id, "start": start, "end": end, "owners": owners}));
            }
        }
        if self.sabotage == Some(Sabotage::StrikesLastCopy) {
            discards.push(json!({"start": 0, "end": POSITIONS}));
        }
        let migration = json!({"mode": "Acknowledged", "discardRanges": discards});
        let spec = json!({"placement": self.placement, "shards": shards, "migration": migration});
        serde_json::from_value(spec).unwrap()
    }

    fn ring(&self, layout: usize) -> Option<(&str, u8)> {
        self.layouts[layout]
            .split_once('/')
            .map(|(nodes, replicas)| (nodes, replicas[..1].parse().unwrap()))
    }

    /// The fewest copies that any shard of any layout has.
    pub fn replicas(&self) -> u8 {
        if let Some((_, replicas)) = self.ring(0) {
            return replicas;
        }
        let shards = self.layouts.iter().flat_map(|layout| layout.split('|'));
        let copies = shards.map(|owners| owners.bytes().filter(u8::is_ascii_lowercase).count());
        copies.filter(|&copies| copies > 0).min().unwrap() as u8
    }
}
