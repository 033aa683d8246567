//! Turns a board back into the shards of a spec.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;

use super::{
    Case, Unadvisable,
    board::{Board, Owners},
    merge, reasons,
};
use crate::engine::{
    Span,
    arrangement::Arrangement,
    spec::{Bound, ShardSpec, Spec, limits::MAX_NAME_BYTES},
    usage::Amounts,
};

/// A shard to be.
#[derive(Clone)]
pub(super) struct Piece {
    /// Which shard of the arrangement it comes from.
    pub origin: usize,
    /// Empty until it is named, unless it keeps that shard's id.
    pub id: String,
    pub span: Span,
    pub owners: Owners,
    pub amounts: Amounts,
    /// Whether it has other owners than that shard.
    pub is_moved: bool,
    /// The ids of the shards that were merged into it.
    pub merged: Vec<String>,
}

/// The spec that `board` stands for, with cold neighbours merged, and a sentence for each change.
pub(super) fn advise(case: &Case, board: Board) -> Result<(Spec, Vec<String>), Unadvisable> {
    let pieces = (0..board.shards.len()).flat_map(|origin| cut(&board, origin)).collect();
    let mut pieces = merge::cold_neighbours(&board, pieces);
    name(case, &mut pieces);
    let changes = reasons::changes(case, &pieces);
    let spec = if changes.is_empty() { case.spec.clone() } else { write(case, &pieces)? };
    Ok((spec, changes))
}

fn cut(board: &Board, origin: usize) -> Vec<Piece> {
    let (shard, placed) = (&board.shards[origin], &board.case.arrangement.shards[origin]);
    let piece = |start, owners: &Owners, amounts| Piece {
        origin,
        id: String::new(),
        span: Span::new(start, placed.end),
        owners: owners.clone(),
        amounts,
        is_moved: *owners != shard.owners,
        merged: Vec::new(),
    };
    let mut pieces = Vec::<Piece>::new();
    for run in board.runs(shard) {
        let first = &board.tiles[run.start];
        let mut start = placed.start;
        if let Some(previous) = pieces.last_mut() {
            // What lies between two tiles stays. But load at the very end stands for the keys to come.
            let takes_gap = first.owners == shard.owners || first.cell.span.start == placed.end;
            start = if takes_gap {
                board.tiles[run.start - 1].cell.span.end + 1
            } else {
                first.cell.span.start
            };
            previous.span.end = start - 1;
        }
        pieces.push(piece(start, &first.owners, board.amounts(run)));
    }
    if pieces.is_empty() {
        pieces.push(piece(placed.start, &shard.owners, Amounts::default()));
    }
    let heir =
        pieces.iter_mut().rev().max_by_key(|piece| (!piece.is_moved, piece.amounts.bytes as u64));
    heir.into_iter().for_each(|heir| heir.id.clone_from(&placed.id));
    pieces
}

/// As `shardmap split` would: `ID-2`, `ID-3` and so on.
fn name(case: &Case, pieces: &mut [Piece]) {
    let mut taken: HashSet<_> = case.spec.shards.iter().map(|shard| shard.id.clone()).collect();
    for piece in pieces.iter_mut().filter(|piece| piece.id.is_empty()) {
        let stem = &case.arrangement.shards[piece.origin].id;
        let stem = &stem[..stem.floor_char_boundary(MAX_NAME_BYTES - "-99999".len())];
        let mut numbered = (2..).map(|number| format!("{stem}-{number}"));
        piece.id = numbered.find(|id| taken.insert(id.clone())).unwrap_or_default();
    }
}

/// In the order of the old spec. A shard is pinned only if the ring would give it other owners.
fn write(case: &Case, pieces: &[Piece]) -> Result<Spec, Unadvisable> {
    let by_origin =
        pieces.iter().into_group_map_by(|piece| &case.arrangement.shards[piece.origin].id);
    let owners =
        |piece: &Piece| piece.owners.iter().map(|&it| case.scale.names[it].clone()).collect_vec();
    let shards = case.spec.shards.iter().flat_map(|written| {
        by_origin.get(&written.id).into_iter().flatten().map(|piece| ShardSpec {
            id: piece.id.clone(),
            start: Bound(piece.span.start),
            end: Bound(piece.span.end),
            owners: if written.owners.is_empty() && piece.id == written.id {
                Vec::new()
            } else {
                owners(piece)
            },
            ..written.clone()
        })
    });
    let mut spec = Spec { shards: shards.collect(), ..case.spec.clone() };

    let wanted: HashMap<_, _> =
        pieces.iter().map(|it| (it.id.clone(), (it.span, owners(it)))).collect();
    // With bounded loads, each pin can displace another shard.
    loop {
        let placed =
            Arrangement::of(&spec).map_err(|error| Unadvisable::Refused(error.to_string()))?;
        let placed: HashMap<_, _> =
            placed.shards.into_iter().map(|it| (it.id.clone(), (it.span(), it.owners))).collect();
        let mut is_done = true;
        for shard in &mut spec.shards {
            let (span, owners) = &wanted[&shard.id];
            match placed.get(&shard.id).filter(|placed| placed.0 == *span) {
                None => {
                    return Err(Unadvisable::Refused(format!("they trim the shard {}", shard.id)));
                }
                Some(placed) if placed.1 == *owners => {}
                Some(_) => (shard.owners, is_done) = (owners.clone(), false),
            }
        }
        if is_done {
            return Ok(spec);
        }
    }
}
