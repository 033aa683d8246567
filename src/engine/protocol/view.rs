//! One status, unfolded for routing.

use std::{
    collections::BTreeMap,
    hash::{Hash, Hasher},
    sync::Arc,
};

use smallvec::SmallVec;

use crate::engine::{
    Span, SpanSet,
    arrangement::{Arrangement, PlacedRing},
    layout::{Holders, Layout, Name},
    ring::Ring,
    spec::Placement,
    status::{Recovery, Replication, Side, Status, Step},
};

/// The nodes that a request goes to.
pub type Nodes<'a> = SmallVec<[&'a str; 4]>;

/// Who holds what under one sequence of one map.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct View {
    pub(super) uid: String,
    pub(super) placement: Placement,
    pub(super) sequence: u64,
    pub(super) step: Option<Step>,
    pub(super) step_is_done: bool,
    pub(super) is_copied: bool,
    pub(super) is_exclusive: bool,
    pub(super) recovery: Option<Recovery>,
    pub(super) old: Arc<Unfolded>,
    /// Absent while no migration runs.
    pub(super) new: Option<Arc<Unfolded>>,
    pub(super) stores: BTreeMap<String, String>,
    pub(super) replication: Option<Replication>,
    /// The nodes that are out of sync, and whether each is returning.
    pub(super) out_of_sync: BTreeMap<String, bool>,
}

#[derive(Clone, Debug)]
pub(super) struct Unfolded {
    pub(super) arrangement: Arrangement,
    pub(super) layout: Layout,
    pub(super) parts: Vec<Part>,
    /// The ring and its replicas, which answer faster than the layout, unless a store was lost.
    ring: Option<(Ring, usize)>,
}

/// A range that has one filter: a shard's, or one that a lost store left to others.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Part {
    /// Its positions.
    pub span: Span,
    /// The shards with exactly this range.
    pub shards: Vec<String>,
    /// The nodes that hold all of it, in sync or not. None does if it is lost.
    pub holders: Holders,
}

/// Why a request has nowhere to go. It is never a reason to answer "not found".
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Unroutable {
    /// No shard has the position.
    #[error("no shard covers position {0}")]
    Uncovered(i64),
    /// Only one of a migration's layouts has the position.
    #[error("position {0} takes no writes until the migration under way ends")]
    InTransit(i64),
    /// The last copy of the position was lost.
    #[error("the last copy of position {0} was lost; see the ShardMap's Stalled condition")]
    Lost(i64),
    /// A write could not get the copies that the map promises.
    #[error("position {0} has fewer holders in sync than minInSync; see the ShardMap's conditions")]
    TooFewInSync(i64),
    /// The map has no layout yet.
    #[error("the map has no shards in use")]
    Empty,
}

impl View {
    /// Unfolds the status of the map with this UID.
    pub fn new(uid: &str, placement: Placement, status: &Status) -> Self {
        Self::after(None, uid, placement, status)
    }

    /// The same, but it shares what it can with an earlier view: a large ring takes long to unfold,
    /// and is the same at each step of a migration.
    pub fn after(earlier: Option<&Self>, uid: &str, placement: Placement, status: &Status) -> Self {
        let mut known: Vec<_> =
            earlier.iter().flat_map(|view| view.new.iter().chain([&view.old])).cloned().collect();
        let mut unfold = |arrangement| {
            let same = known.iter().find(|side| side.arrangement == arrangement).cloned();
            same.unwrap_or_else(|| known.push_mut(Arc::new(Unfolded::of(arrangement))).clone())
        };
        let (old, new) = status.arrangements();
        let migration = status.migration.as_ref();
        let stores =
            status.nodes.iter().filter_map(|n| Some((n.name.clone(), n.store_id.clone()?)));
        Self {
            uid: uid.to_owned(),
            placement,
            sequence: status.sequence,
            step: status.step(),
            step_is_done: migration.is_some_and(|migration| migration.step_done_at.is_some()),
            is_copied: status.is_copied(),
            is_exclusive: status.is_exclusive(),
            recovery: status.recovery.clone(),
            old: unfold(old),
            new: migration.map(|_| unfold(new)),
            stores: stores.collect(),
            replication: status.replication,
            out_of_sync: (status.out_of_sync.iter())
                .map(|listed| (listed.node.clone(), listed.returning_sequence.is_some()))
                .collect(),
        }
    }

    /// The map's UID.
    pub fn uid(&self) -> &str {
        &self.uid
    }

    /// How records get their positions.
    pub fn placement(&self) -> Placement {
        self.placement
    }

    /// The status's sequence.
    pub fn sequence(&self) -> u64 {
        self.sequence
    }

    /// Whether a migration is under way.
    pub fn is_migrating(&self) -> bool {
        self.step.is_some()
    }

    /// The nodes whose stores are recorded, which are all that requests can go to.
    pub fn nodes(&self) -> impl ExactSizeIterator<Item = &str> {
        self.stores.keys().map(String::as_str)
    }

    /// The ranges that reads use, each with its own filter. A Ring map has none.
    pub fn parts(&self) -> &[Part] {
        &self.read().parts
    }

    /// The shards over `position` in the layout that reads use.
    pub fn shards_at(&self, position: i64) -> impl Iterator<Item = &str> {
        let shards = self.read().arrangement.shards.iter();
        shards.filter(move |shard| shard.span().contains(position)).map(|shard| &*shard.id)
    }

    /// The nodes that may answer a read of `position`, in order of preference.
    pub fn readers(&self, position: i64) -> Result<Nodes<'_>, Unroutable> {
        let mut nodes = self.read().holders(position)?;
        if !self.out_of_sync.is_empty() {
            nodes.retain(|node| self.is_in_sync(node));
        }
        if nodes.is_empty() { Err(Unroutable::Lost(position)) } else { Ok(nodes) }
    }

    /// The nodes that must all have a write to `position` before it is acknowledged.
    pub fn writers(&self, position: i64) -> Result<Nodes<'_>, Unroutable> {
        let mut nodes = self.written_holders(position)?;
        nodes.retain(|node| !self.is_left_out(node));
        Ok(nodes)
    }

    fn written_holders(&self, position: i64) -> Result<Nodes<'_>, Unroutable> {
        match self.step.map_or(Side::Old, Step::writes) {
            Side::Both => match (self.old.holders(position), self.new_side().holders(position)) {
                (Ok(mut nodes), Ok(mut new)) => {
                    new.retain(|node| !nodes.contains(node));
                    nodes.extend(new);
                    Ok(nodes)
                }
                (Ok(_), Err(_)) | (Err(_), Ok(_)) => Err(Unroutable::InTransit(position)),
                (Err(error), Err(_)) => Err(error),
            },
            side => self.side(side).holders(position),
        }
    }

    pub(super) fn read(&self) -> &Unfolded {
        self.side(self.step.map_or(Side::Old, Step::reads))
    }

    pub(super) fn new_side(&self) -> &Unfolded {
        self.new.as_ref().unwrap_or(&self.old)
    }

    fn side(&self, side: Side) -> &Unfolded {
        if side == Side::New { self.new_side() } else { &self.old }
    }

    /// The ranges that only the old layout holds, while reads have left it but may come back.
    pub(super) fn retiring(&self) -> SpanSet {
        match self.step {
            Some(Step::RoutingSwitched) => {
                self.old.layout.held().difference(&self.new_side().layout.covered())
            }
            _ => SpanSet::default(),
        }
    }
}

impl Unfolded {
    fn of(arrangement: Arrangement) -> Self {
        let built = arrangement.ring.as_ref().map(PlacedRing::build);
        let layout = Layout::with_ring(&arrangement, built.as_ref());
        let is_whole = arrangement.exceptions.is_empty();
        let replicas = (arrangement.ring.as_ref())
            .filter(|ring| is_whole && ring.nodes.iter().all(|node| !node.struck))
            .map(|ring| ring.replicas as usize);
        Self { layout, parts: parts(&arrangement), ring: built.zip(replicas), arrangement }
    }

    fn holders(&self, position: i64) -> Result<Nodes<'_>, Unroutable> {
        if let (Some((ring, replicas)), Ok(hash)) = (&self.ring, u32::try_from(position)) {
            let owners = ring.owners_at(hash, *replicas);
            return if owners.is_empty() { Err(Unroutable::Empty) } else { Ok(owners) };
        }
        match self.layout.at(position) {
            None if self.layout.segments().is_empty() => Err(Unroutable::Empty),
            None => Err(Unroutable::Uncovered(position)),
            Some(segment) if segment.holders.is_empty() => Err(Unroutable::Lost(position)),
            Some(segment) => Ok(segment.holders.iter().map(|holder| &**holder).collect()),
        }
    }
}

/// The rest is only a quicker way to the layout, or to the next view.
impl PartialEq for Unfolded {
    fn eq(&self, other: &Self) -> bool {
        (&self.layout, &self.parts) == (&other.layout, &other.parts)
    }
}

impl Eq for Unfolded {}

impl Hash for Unfolded {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.layout, &self.parts).hash(state);
    }
}

fn parts(arrangement: &Arrangement) -> Vec<Part> {
    let owned = arrangement.shards.iter().filter(|shard| !shard.owners.is_empty());
    let owned = owned.map(|shard| (shard.span(), Some(&shard.id), &shard.owners));
    let (lost, held): (Vec<_>, Vec<_>) = arrangement.exceptions.iter().partition(|each| each.lost);

    let mut parts = BTreeMap::<Span, Part>::new();
    let empty = |span| Part { span, shards: Vec::new(), holders: Holders::new() };
    for (span, id, holders) in
        owned.chain(held.iter().map(|each| (each.span(), None, &each.holders)))
    {
        let part = parts.entry(span).or_insert_with(|| empty(span));
        part.shards.extend(id.cloned());
        for holder in holders.iter().map(|holder| Name::from(&**holder)) {
            if !part.holders.contains(&holder) {
                part.holders.push(holder);
            }
        }
    }
    parts.into_values().chain(lost.iter().map(|each| empty(each.span()))).collect()
}
