//! The positions of a map, to scale, in as many columns as a page can show.

use itertools::Itertools;
use serde::Serialize;

use crate::engine::{
    Span, SpanSet,
    arrangement::Arrangement,
    layout::{Layout, Name},
    spec::Bound,
    usage::Profile,
};

const COLUMNS: u128 = 360;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Column {
    start: Bound,
    end: Bound,
    /// The node that reads go to for most of it.
    owner: Option<Name>,
    load: f64,
    bytes: f64,
    keys: f64,
    is_moving: bool,
}

pub(super) fn columns(
    arrangement: &Arrangement,
    profile: &Profile,
    moving: &SpanSet,
) -> Vec<Column> {
    let (layout, Some(axis)) = (Layout::of(arrangement), axis(arrangement, profile)) else {
        return Vec::new();
    };
    let column = |span: Span| {
        let firsts =
            layout.within(span).filter_map(|(part, holders)| Some((holders.first()?, part.size())));
        let sizes = firsts.into_grouping_map().sum();
        let owner =
            sizes.into_iter().max_by_key(|&(node, size)| (size, node)).map(|it| it.0.clone());
        let (amounts, start, end) = (profile.within(span), Bound(span.start), Bound(span.end));
        let (load, bytes, keys) = (amounts.requests(), amounts.bytes, amounts.keys);
        Column { start, end, owner, load, bytes, keys, is_moving: moving.overlaps(span) }
    };
    axis.divide(COLUMNS).map(column).collect()
}

/// A first or last shard that stands for "all the rest" would squeeze the others into one column.
fn axis(Arrangement { shards, ring, .. }: &Arrangement, profile: &Profile) -> Option<Span> {
    if ring.is_some() {
        return Some(Span::HASHES);
    }
    let bounds = shards.iter().flat_map(|shard| [shard.start, shard.end]);
    let (first, last) = bounds.clone().minmax().into_option()?;
    let with_keys = profile.cells(Span::ALL).filter(|cell| cell.amounts.keys > 0.0);
    let inner = bounds.filter(|&bound| first < bound && bound < last);
    let inner = inner.chain(with_keys.flat_map(|cell| [cell.span.start, cell.span.end]));
    let (low, high) = inner
        .minmax()
        .into_option()
        .filter(|(low, high)| low.abs_diff(*high) > 1)
        .unwrap_or((first, last));
    let margin = low.abs_diff(high);
    let near = |outer: i64, inner: i64, cut: i64| {
        if outer.abs_diff(inner) / 4 > margin { cut } else { outer }
    };
    let start = near(first, low, low.saturating_sub_unsigned(margin / 8));
    Some(Span::new(start, near(last, high, high.saturating_add_unsigned(margin / 8))))
}
