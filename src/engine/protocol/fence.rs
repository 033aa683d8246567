//! Which requests a node admits.

use std::collections::BTreeSet;

use super::View;
use crate::engine::status::Step;

/// What a request assumes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fence<'a> {
    /// The UID of the map that it was routed by.
    pub uid: &'a str,
    /// The sequence that it was routed by.
    pub sequence: u64,
    /// The store that the status records for the node.
    pub store_id: &'a str,
}

/// Why a node turns a request away.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// It holds another map's data.
    #[error("it serves another ShardMap")]
    OtherMap,
    /// It does not have the data that the caller expects.
    #[error("its store is not the one that the map records")]
    OtherStore,
    /// The caller must catch up and start over.
    #[error("it is at a later sequence")]
    Stale,
    /// With replication, the node must catch up first.
    #[error("it has yet to hear of the caller's sequence")]
    Behind,
    /// A write passes over a node that this one still takes for a holder.
    #[error("it has yet to hear that another holder's store is lost")]
    HolderLeftOut,
}

impl View {
    /// What a request to `node` carries, unless the node has no recorded store.
    pub fn fence(&self, node: &str) -> Option<Fence<'_>> {
        Some(Fence { uid: &self.uid, sequence: self.sequence, store_id: self.stores.get(node)? })
    }

    /// Whether a node that acts on this view, and has this store, admits a request.
    ///
    /// A later sequence is safe: it exists only because this node reported all that it depends on.
    /// A strike does not wait for that, so a write must also pass [`Self::admit_write`]. Nor does
    /// leaving a node out, so with replication the sequences must be equal.
    pub fn admit(&self, store_id: &str, fence: Fence) -> Result<(), Refusal> {
        if fence.uid != self.uid {
            Err(Refusal::OtherMap)
        } else if fence.store_id != store_id {
            Err(Refusal::OtherStore)
        } else if fence.sequence < self.sequence {
            Err(Refusal::Stale)
        } else if fence.sequence > self.sequence && self.is_replicated() {
            Err(Refusal::Behind)
        } else {
            Ok(())
        }
    }

    /// The nodes that writes to these positions go to, which their request names.
    pub fn all_writers(&self, positions: impl IntoIterator<Item = i64>) -> Vec<String> {
        let writers = positions.into_iter().flat_map(|position| self.writers(position)).flatten();
        writers.collect::<BTreeSet<_>>().into_iter().map(str::to_owned).collect()
    }

    /// Whether a node that acts on this view takes writes, routed by `sequence`, that go to `writers`.
    ///
    /// If the map is deleted, what nodes have saved is all that tells which stores are complete. So
    /// no write may leave out a store that serves reads under this status, or under a later one that
    /// the store may have saved before it was struck. The first release names no writers.
    pub fn admit_write(
        &self,
        sequence: u64,
        positions: impl IntoIterator<Item = i64>,
        writers: &[String],
    ) -> Result<(), Refusal> {
        let reads_may_have_moved = match self.step {
            Some(Step::TargetFiltersUpdated) => true,
            // The next sequence may release the sources. A rollback and a strike take two.
            Some(Step::RoutingSwitched) => sequence.saturating_sub(self.sequence) > 1,
            _ => false,
        };
        let holders = |it| if reads_may_have_moved { self.writers(it) } else { self.readers(it) };
        let mut needed = positions.into_iter().flat_map(holders).flatten();
        let is_whole = writers.is_empty() || needed.all(|it| writers.iter().any(|to| to == it));
        if is_whole { Ok(()) } else { Err(Refusal::HolderLeftOut) }
    }
}
