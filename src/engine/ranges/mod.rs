//! Trims overlapping shards to a limit and closes the holes between them.
//!
//! ```
//! use shardmap::engine::ranges::{GapPolicy, Rules, parse_shards, rebalance};
//!
//! let shards = parse_shards("a:0:10 b:5:20 c:30:40")?;
//! let kept = rebalance(shards, &Rules::new(1, GapPolicy::ExtendPrevious))?.kept;
//! assert_eq!(kept, parse_shards("a:0:10 b:11:29 c:30:40")?);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod collection;
mod cover;
mod dropped;
mod least_moved;
mod occupancy;
mod online;
mod text;
mod trim;

use std::cmp::Ordering;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::{
    collection::Collection,
    dropped::Dropped,
    least_moved::{LeastMoved, least_moved},
    online::{Change, Online},
    text::{ParseError, parse_shards},
};
use super::Span;

/// A named range of positions.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Shard {
    /// Its name, which also breaks ties between equal starts.
    pub id: String,
    /// The positions that it covers.
    pub span: Span,
    /// What it adds, at each of its positions, toward [`Rules::load_limit`].
    pub load: u64,
}

impl Shard {
    /// A shard with no load.
    pub fn new(id: impl Into<String>, span: Span) -> Self {
        Self { id: id.into(), span, load: 0 }
    }

    /// The same shard with this load.
    pub fn with_load(self, load: u64) -> Self {
        Self { load, ..self }
    }

    /// The order in which shards claim positions, and in which results are listed.
    fn order(&self, other: &Self) -> Ordering {
        self.span.start.cmp(&other.span.start).then_with(|| self.id.cmp(&other.id))
    }
}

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

/// What a rebalanced set of shards must satisfy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Rules {
    /// The most shards that may cover one position. At least 1.
    pub limit: u32,
    /// Which neighbour grows over a hole.
    pub gap_policy: GapPolicy,
    /// The fewest shards that must cover each position, whatever the gap policy. 0 asks for none.
    pub min_depth: u32,
    /// The positions to cover, in place of the smallest start to the largest end. Every shard must
    /// lie inside it.
    pub domain: Option<Span>,
    /// The most that the loads of the shards on one position may add up to.
    pub load_limit: Option<u64>,
}

impl Rules {
    /// A limit and a gap policy, and no other rule.
    pub const fn new(limit: u32, gap_policy: GapPolicy) -> Self {
        Self { limit, gap_policy, min_depth: 0, domain: None, load_limit: None }
    }

    fn check(&self) -> Result<(), Error> {
        match *self {
            Self { limit: 0, .. } => Err(Error::ZeroLimit),
            Self { limit, min_depth, .. } if min_depth > limit => {
                Err(Error::DepthAboveLimit { min_depth, limit })
            }
            Self { domain: Some(domain), .. } if domain.start > domain.end => {
                Err(Error::EmptyDomain(domain))
            }
            _ => Ok(()),
        }
    }

    #[inline]
    fn check_shard(&self, Shard { id, span, .. }: &Shard) -> Result<(), Error> {
        let domain = self.domain.unwrap_or(Span::ALL);
        if span.start > span.end {
            Err(Error::StartAboveEnd { id: id.clone(), span: *span })
        } else if span.start < domain.start || span.end > domain.end {
            Err(Error::OutsideDomain { id: id.clone(), span: *span, domain })
        } else {
            Ok(())
        }
    }
}

/// Why shards cannot be rebalanced.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages describe the variants and their fields")]
pub enum Error {
    #[error("limit must be at least 1")]
    ZeroLimit,
    #[error("minDepth {min_depth} is above limit {limit}")]
    DepthAboveLimit { min_depth: u32, limit: u32 },
    #[error("domain {0} starts above its end")]
    EmptyDomain(Span),
    #[error("shard {id:?} ({span}) starts above its end")]
    StartAboveEnd { id: String, span: Span },
    #[error("shard {id:?} ({span}) reaches outside the domain {domain}")]
    OutsideDomain { id: String, span: Span, domain: Span },
    #[error("there is already a shard with the id {0:?}")]
    DuplicateId(String),
    #[error("positions {span} cannot be covered by {depth} or more shards: too few can grow there")]
    TooShallow { span: Span, depth: u32 },
}

/// The outcome of a rebalance.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rebalanced {
    /// The shards that keep a position, by (start, id).
    pub kept: Vec<Shard>,
    /// The others, as they were given, by (start, id).
    dropped: Vec<Shard>,
    load_limit: Option<u64>,
}

impl Rebalanced {
    /// The shards that were trimmed to nothing, each with its reason, by (start, id).
    pub fn dropped(&self) -> Vec<Dropped> {
        dropped::explain(self)
    }
}

/// Trims `shards` to the rules' limits, then grows them over the holes.
///
/// Shards claim positions in order of (start, id), and an earlier one never yields. A later one
/// moves its start to just past the last position of its range that has no room for it, and is
/// dropped if nothing is left. It takes O(n log n), whatever the spans, and rebalancing the result
/// changes nothing. Ids should be distinct: [`Collection`] and [`parse_shards`] see to that.
pub fn rebalance(mut shards: Vec<Shard>, rules: &Rules) -> Result<Rebalanced, Error> {
    rules.check()?;
    shards.sort_unstable_by(Shard::order);
    let dropped = trim::trim(&mut shards, rules)?;
    cover::cover(&mut shards, rules)?;
    Ok(Rebalanced { kept: shards, dropped, load_limit: rules.load_limit })
}
