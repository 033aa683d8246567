//! Merges the neighbours that are not worth a shard each, where that copies next to nothing.

use itertools::Itertools;

use super::{board::Board, pieces::Piece};
use crate::engine::{
    Span,
    spec::Placement,
    usage::{Amounts, Measure},
};

/// With fewer keys in a shard, or requests expected in it, to be empty or cold may be chance.
const EVIDENCE: f64 = 20.0;

struct Rules {
    /// A shard is cold if it has this part of the requests that its bytes would have on average.
    cold: f64,
    /// Cold shards are merged up to this part of a node's bytes.
    largest: f64,
    /// A shard joins its neighbour if it has this part of that one's bytes, and a fifth as much of
    /// a node's requests.
    negligible: f64,
}

/// Only a clear case starts a change, which then merges more. So the next round finds nothing.
const CLEAR: Rules = Rules { cold: 0.05, largest: 0.6, negligible: 0.0025 };
const LIBERAL: Rules = Rules { cold: 0.25, largest: 0.75, negligible: 0.005 };

pub(super) fn cold_neighbours(board: &Board, pieces: Vec<Piece>) -> Vec<Piece> {
    let profile = board.case.profile;
    let total = profile.within(Span::ALL);
    let highest = profile.cells(Span::ALL).filter(|cell| cell.amounts.keys > 0.0).last();
    // Time partitions are retired one at a time, and their bounds are dates that mean something.
    let may_merge = board.case.spec.placement != Placement::TimeRange
        && total.keys >= EVIDENCE * pieces.len() as f64;
    let Some(highest) = highest.filter(|_| may_merge) else {
        return pieces;
    };
    let samples = profile.usages.values().map(|usage| usage.samples(Measure::Load));
    let merger = Merger {
        board,
        total,
        per_node: total * (profile.usages.len() as f64).recip(),
        samples: samples.sum(),
        highest: highest.span.end,
    };
    let is_due = pieces.iter().any(|piece| piece.is_moved)
        || merger.merge(pieces.clone(), &CLEAR).len() < pieces.len();
    if is_due { merger.merge(pieces, &LIBERAL) } else { pieces }
}

struct Merger<'a> {
    board: &'a Board<'a>,
    total: Amounts,
    per_node: Amounts,
    /// How many requests the measurements rest on.
    samples: f64,
    /// Shards beyond the last key were made for keys to come.
    highest: i64,
}

impl Merger<'_> {
    fn merge(&self, pieces: Vec<Piece>, rules: &Rules) -> Vec<Piece> {
        let mut moved = self.board.moved;
        let mut absorb = |a: &Piece, b: &Piece| {
            let newcomers = a.owners.iter().filter(|owner| !b.owners.contains(owner)).count();
            let bytes = moved + b.amounts.bytes * newcomers as f64;
            let is_absorbed = self.is_negligible(b, a, rules) && self.board.case.may_move(bytes);
            moved = if is_absorbed { bytes } else { moved };
            is_absorbed
        };
        let mut merged = Vec::<Piece>::new();
        for mut piece in pieces {
            while let Some(last) = merged.pop_if(|last| self.may_join(last, &piece)) {
                piece = if self.are_cold(&last, &piece, rules) || absorb(&last, &piece) {
                    last.absorb(piece)
                } else if absorb(&piece, &last) {
                    piece.absorb(last)
                } else {
                    merged.push(last);
                    break;
                };
            }
            merged.push(piece);
        }
        merged
    }

    fn may_join(&self, a: &Piece, b: &Piece) -> bool {
        let shards = &self.board.shards;
        a.span.end.checked_add(1) == Some(b.span.start)
            && b.span.start <= self.highest
            && !shards[a.origin].is_fixed
            && !shards[b.origin].is_fixed
    }

    fn are_cold(&self, a: &Piece, b: &Piece, rules: &Rules) -> bool {
        let share = |it: &Piece| it.amounts.bytes / self.total.bytes;
        let is_cold =
            |it: &Piece| it.amounts.requests() <= rules.cold * share(it) * self.total.requests();
        a.owners.iter().sorted().eq(b.owners.iter().sorted())
            && [a, b].into_iter().all(|it| is_cold(it) && !it.is_moved)
            && (share(a) + share(b)) * self.samples >= EVIDENCE
            && a.amounts.bytes + b.amounts.bytes <= rules.largest * self.per_node.bytes
    }

    fn is_negligible(&self, piece: &Piece, beside: &Piece, rules: &Rules) -> bool {
        piece.owners.len() == beside.owners.len()
            && piece.amounts.bytes <= rules.negligible * beside.amounts.bytes
            && piece.amounts.keys <= rules.negligible * beside.amounts.keys
            && piece.amounts.requests() <= rules.negligible / 5.0 * self.per_node.requests()
    }
}

impl Piece {
    fn absorb(mut self, mut other: Self) -> Self {
        self.span =
            Span::new(self.span.start.min(other.span.start), self.span.end.max(other.span.end));
        self.amounts += other.amounts;
        // The shorter id is the likelier to be a person's.
        if !other.id.is_empty() && (self.id.is_empty() || other.id.len() < self.id.len()) {
            std::mem::swap(&mut self.id, &mut other.id);
        }
        self.merged.append(&mut other.merged);
        self.merged.extend(Some(other.id).filter(|id| !id.is_empty()));
        self
    }
}
