//! The calls of a service's hooks, and how ranges are shared out among them.

use std::{collections::BTreeMap, fmt};

use itertools::Itertools;

use crate::engine::{
    Span, SpanSet,
    layout::{Layout, Name},
    protocol::View,
};

/// A ring may move a million ranges, which no service should have to take in one request.
pub const MAX_RANGES: usize = 1000;

/// What a service is asked to do with some ranges.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Hook {
    /// Drop what it has of them, and copy them from the peer.
    Copy,
    /// Stop serving them.
    Freeze,
    /// Fetch what has changed on the peer since the copy, and serve them.
    Activate,
    /// Delete them.
    Release,
}

impl Hook {
    /// Whether ranges may be out of service until it is done.
    pub fn is_urgent(self) -> bool {
        matches!(self, Self::Freeze | Self::Activate)
    }
}

impl fmt::Display for Hook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Copy => "copy",
            Self::Freeze => "freeze",
            Self::Activate => "activate",
            Self::Release => "release",
        })
    }
}

/// One request to a hook.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Call {
    /// Which.
    pub hook: Hook,
    /// At most [`MAX_RANGES`].
    pub ranges: SpanSet,
    /// The shards that the node has, or gets, those ranges with.
    pub shards: Vec<String>,
    /// The node that they come from or go to, if they pass between two.
    pub peer: Option<Name>,
}

impl Call {
    pub(super) fn batches(
        hook: Hook,
        peer: Option<Name>,
        ranges: &SpanSet,
    ) -> impl Iterator<Item = Self> {
        let batches = ranges.spans().chunks(MAX_RANGES).map(|it| it.iter().copied().collect());
        batches.map(move |ranges| Self { hook, ranges, shards: Vec::new(), peer: peer.clone() })
    }
}

/// Ranges, each with the node on the other side.
pub(super) type Peers = Vec<(Span, Option<Name>)>;

pub(super) fn alone(ranges: &SpanSet) -> Peers {
    ranges.spans().iter().map(|&span| (span, None)).collect()
}

/// `ranges`, with the node that holds each in `layout`.
pub(super) fn with_holders(ranges: &SpanSet, layout: &Layout) -> Peers {
    let covered = ranges.spans().iter().flat_map(|&span| layout.within(span));
    let covered = covered.map(|(span, holders)| (span, holders.first().cloned()));
    covered.chain(alone(&ranges.difference(&layout.covered()))).collect()
}

impl View {
    /// One call for each peer, or more if it has many ranges.
    pub(super) fn calls(&self, node: &str, hook: Hook, ranges: Peers) -> Vec<Call> {
        let mut by_peer = BTreeMap::<_, Vec<Span>>::new();
        ranges.into_iter().for_each(|(span, peer)| by_peer.entry(peer).or_default().push(span));
        let calls = by_peer.into_iter().flat_map(|(peer, spans)| {
            Call::batches(hook, peer, &spans.into_iter().collect()).collect_vec()
        });
        calls.map(|call| Call { shards: self.shards_of(node, &call.ranges), ..call }).collect()
    }

    /// The shards by which `node` holds any of `ranges`, in either layout.
    pub(super) fn shards_of(&self, node: &str, ranges: &SpanSet) -> Vec<String> {
        let sides = [&*self.old, self.new_side()].map(|side| {
            let is_held = |span| side.layout.within(span).any(|(_, it)| it.contains(&node.into()));
            let shards = side.arrangement.shards.iter();
            shards.filter(|shard| ranges.within(shard.span()).any(is_held)).collect_vec()
        });
        sides.into_iter().flatten().map(|shard| &shard.id).unique().cloned().collect()
    }
}
