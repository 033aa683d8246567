//! Draws ranges as bars on one axis, so that overlaps, holes and moves show at a glance.

use std::collections::BTreeMap;

use itertools::Itertools;
use shardmap::engine::{Span, SpanSet};

use super::positions::Positions;
use crate::cli::output::text;

const WIDTH: usize = 60;
/// Beyond this many shards, only those that change are drawn.
const MAX_ROWS: usize = 24;

/// A shard's range before and after, where it has one.
type BeforeAfter = (Option<Span>, Option<Span>);

/// One bar a shard, then how many shards cover each position.
pub fn draw<'a>(
    before: &[(&'a str, Span)],
    after: &[(&'a str, Span)],
    positions: Positions,
) -> Option<String> {
    let axis = Axis::over(before.iter().chain(after).map(|&(_, span)| span))?;
    let mut changes: BTreeMap<&str, BeforeAfter> = BTreeMap::new();
    before.iter().for_each(|&(id, span)| changes.entry(id).or_default().0 = Some(span));
    after.iter().for_each(|&(id, span)| changes.entry(id).or_default().1 = Some(span));

    let fits = changes.len() <= MAX_ROWS;
    let drawn = changes.iter().filter(|(_, (old, new))| fits || old != new);
    let drawn = drawn.sorted_by_key(|(_, (old, new))| new.or(*old)).take(MAX_ROWS);
    let mut rows = drawn
        .map(|(id, &change)| [id.to_string(), axis.bar(change), caption(change, positions)])
        .collect_vec();
    let left_out = changes.len() - rows.len();

    let depth = |label: &str, shards| [label.to_owned(), axis.depths(shards), String::new()];
    rows.insert(0, [String::new(), axis.ends(positions), String::new()]);
    rows.extend([depth("(before)", before), depth("(after)", after)]);
    let mut drawing = text::table(&[], rows);
    drawing +=
        "  = kept, + gained, - given up; a digit counts the shards over a position, . is a hole\n";
    if left_out > 0 {
        drawing += &format!("  {} not drawn\n", text::count(left_out, "shard"));
    }
    Some(drawing)
}

fn caption((old, new): BeforeAfter, positions: Positions) -> String {
    match (old.map(|old| positions.span(old)), new.map(|new| positions.span(new))) {
        (Some(old), Some(new)) if old != new => format!("{old} -> {new}"),
        (Some(_), Some(same)) => same,
        (Some(old), None) => format!("{old} -> gone"),
        (None, new) => new.map(|new| format!("new -> {new}")).unwrap_or_default(),
    }
}

/// The positions that each column stands for. With few positions, neighbours share one.
struct Axis(Vec<Span>);

impl Axis {
    fn over(spans: impl Iterator<Item = Span>) -> Option<Self> {
        let all = spans.reduce(|a, b| Span::new(a.start.min(b.start), a.end.max(b.end)))?;
        let edge = |column: usize| {
            i128::from(all.start) + (all.size() * column as u128 / WIDTH as u128) as i128
        };
        let column = |at| Span::new(edge(at) as i64, edge(at).max(edge(at + 1) - 1) as i64);
        Some(Self((0..WIDTH).map(column).collect()))
    }

    fn ends(&self, positions: Positions) -> String {
        let (first, last) = (positions.one(self.0[0].start), positions.one(self.0[WIDTH - 1].end));
        format!(" {first}{last:>room$}", room = WIDTH - first.len())
    }

    fn row(&self, mark: impl Fn(Span) -> char) -> String {
        format!("|{}|", self.0.iter().copied().map(mark).collect::<String>())
    }

    /// A change shows however small it is.
    fn bar(&self, (old, new): BeforeAfter) -> String {
        let (old, new) = (SpanSet::from_iter(old), SpanSet::from_iter(new));
        let marks = [(new.difference(&old), '+'), (old.difference(&new), '-'), (new, '=')];
        self.row(|column| marks.iter().find(|(set, _)| set.overlaps(column)).map_or(' ', |m| m.1))
    }

    /// A hole shows however small it is. Other columns show their deepest position.
    fn depths(&self, shards: &[(&str, Span)]) -> String {
        let holes = shards.iter().map(|&(_, span)| span).collect::<SpanSet>().complement();
        self.row(|column| {
            if holes.overlaps(column) {
                return '.';
            }
            let inside = shards.iter().filter_map(|(_, span)| span.intersection(column));
            let edges = inside.flat_map(|span| [(span.start, false), (span.end, true)]).sorted();
            let depths = edges.scan(0, |depth, (_, is_end)| {
                *depth = if is_end { *depth - 1 } else { *depth + 1 };
                Some(*depth)
            });
            char::from_digit(depths.max().unwrap_or(0), 10).unwrap_or('#')
        })
    }
}
