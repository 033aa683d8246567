//! Rebalanced ranges go back into the spec that they came from.

use std::collections::HashMap;

use crate::engine::ranges::Shard;
use crate::engine::spec::{Bound, ShardSpec, Spec};

/// `spec` with the ranges of `shards`, which keep their pins and loads.
///
/// A new shard called `ID-NUMBER` is the second half of `ID`, and takes the pins and load of that.
pub fn reshape(spec: &Spec, shards: &[Shard]) -> Spec {
    let written: HashMap<&str, &ShardSpec> =
        spec.shards.iter().map(|shard| (shard.id.as_str(), shard)).collect();
    let reshaped = shards.iter().map(|Shard { id, span, .. }| {
        let origin = written.get(id.as_str()).or_else(|| written.get(id.rsplit_once('-')?.0));
        let origin = origin.map_or_else(ShardSpec::default, |&origin| origin.clone());
        ShardSpec { id: id.clone(), start: Bound(span.start), end: Bound(span.end), ..origin }
    });
    Spec { shards: reshaped.collect(), ..spec.clone() }
}
