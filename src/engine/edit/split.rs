//! One shard becomes two.

use crate::engine::Span;
use crate::engine::ranges::rebalance;
use crate::engine::spec::{Bound, ShardSpec, Spec};

/// Why a shard cannot be split.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SplitError {
    /// The spec has no shard with this id.
    #[error("there is no shard {0}")]
    NoSuchShard(String),
    /// Its shards are not in its spec.
    #[error("the map has spec.partitions, so the controller chooses its shards")]
    HasCalendar,
    /// One of the halves would be empty.
    #[error("{id} covers {span}, so a split at {at} would leave one half empty")]
    EmptyHalf {
        /// The shard.
        id: String,
        /// Its range in the spec.
        span: Span,
        /// Where the upper half would start.
        at: i64,
    },
    /// Another shard has the id that was chosen for the upper half.
    #[error("there is a shard {0} already")]
    IdIsTaken(String),
    /// The shards overlap, and after the split this one would be trimmed to nothing.
    #[error("{0} would be dropped, because other shards fill its range: rebalance the map first")]
    WouldDrop(String),
}

/// Ends the shard `id` just before `at`, and gives the rest to a new shard with its pins and load.
///
/// Without a `new_id`, the new shard takes the first free one of `ID-2`, `ID-3` and so on.
pub fn split(spec: &Spec, id: &str, at: i64, new_id: Option<&str>) -> Result<Spec, SplitError> {
    if spec.partitions.is_some() {
        return Err(SplitError::HasCalendar);
    }
    let find = |id: &str| spec.shards.iter().position(|shard| shard.id == id);
    let index = find(id).ok_or_else(|| SplitError::NoSuchShard(id.to_owned()))?;
    let span = spec.shards[index].span();
    if at <= span.start || at > span.end {
        return Err(SplitError::EmptyHalf { id: id.to_owned(), span, at });
    }
    let new_id = match new_id {
        Some(taken) if find(taken).is_some() => {
            return Err(SplitError::IdIsTaken(taken.to_owned()));
        }
        Some(free) => free.to_owned(),
        None => {
            let mut numbered = (2..).map(|number| format!("{id}-{number}"));
            numbered.find(|id| find(id).is_none()).expect("the numbers outlast the shards")
        }
    };

    let (was_dropped, mut spec) = (dropped(spec), spec.clone());
    let upper = ShardSpec { id: new_id, start: Bound(at), ..spec.shards[index].clone() };
    spec.shards[index].end = Bound(at - 1);
    spec.shards.insert(index + 1, upper);
    let newly_dropped = dropped(&spec).into_iter().find(|id| !was_dropped.contains(id));
    newly_dropped.map_or(Ok(spec), |id| Err(SplitError::WouldDrop(id)))
}

fn dropped(spec: &Spec) -> Vec<String> {
    let dropped = rebalance(spec.ranges(), &spec.rules()).map(|outcome| outcome.dropped());
    dropped.into_iter().flatten().map(|shard| shard.id).collect()
}
