//! Trims overlapping shards to a limit and closes the holes between them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What happens to positions that lie between shards and that none covers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum GapPolicy {
    /// The shard that ends just before the hole grows over it.
    #[default]
    ExtendPrevious,
    /// The shard that starts just after the hole grows back over it.
    ExtendNext,
    /// Holes stay.
    Allow,
}
