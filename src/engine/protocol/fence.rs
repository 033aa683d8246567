//! Which requests a node admits.

use super::View;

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
}

impl View {
    /// What a request to `node` carries, unless the node has no recorded store.
    pub fn fence(&self, node: &str) -> Option<Fence<'_>> {
        Some(Fence { uid: &self.uid, sequence: self.sequence, store_id: self.stores.get(node)? })
    }

    /// Whether a node that acts on this view, and has this store, admits a request.
    ///
    /// A later sequence is safe: it exists only because this node reported all that it depends on.
    pub fn admit(&self, store_id: &str, fence: Fence) -> Result<(), Refusal> {
        if fence.uid != self.uid {
            Err(Refusal::OtherMap)
        } else if fence.store_id != store_id {
            Err(Refusal::OtherStore)
        } else if fence.sequence < self.sequence {
            Err(Refusal::Stale)
        } else {
            Ok(())
        }
    }
}
