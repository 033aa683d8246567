//! Shards as one line each, `id start..end owner,owner v4`, so that two layouts fit in one object.

use serde::{Deserialize, Deserializer, Serializer, de::Error};

use super::PlacedShard;

const NO_OWNERS: &str = "-";

pub(crate) fn serialize<S: Serializer>(shards: &[PlacedShard], to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(shards.iter().map(line))
}

pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
    from: D,
) -> Result<Vec<PlacedShard>, D::Error> {
    let malformed = |line| D::Error::custom(format!("{line:?} is not `id start..end owners vN`"));
    let lines = Vec::<String>::deserialize(from)?;
    lines.into_iter().map(|line| parse(&line).ok_or_else(|| malformed(line))).collect()
}

fn line(shard: &PlacedShard) -> String {
    let owners = if shard.owners.is_empty() { NO_OWNERS.into() } else { shard.owners.join(",") };
    format!("{} {} {owners} v{}", shard.id, shard.span(), shard.filter_version)
}

fn parse(line: &str) -> Option<PlacedShard> {
    let (id, span, owners, version) = itertools::Itertools::collect_tuple(line.split(' '))?;
    let (start, end) = span.split_once("..")?;
    Some(PlacedShard {
        id: id.to_owned(),
        start: start.parse().ok()?,
        end: end.parse().ok()?,
        owners: owners.split(',').filter(|&owner| owner != NO_OWNERS).map(str::to_owned).collect(),
        filter_version: version.strip_prefix('v')?.parse().ok()?,
    })
}
