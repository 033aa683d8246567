//! Advice in words.

use std::collections::HashSet;

use itertools::Itertools;

use super::{Case, TOLERATED, has_only_weights, pieces::Piece, scale::Loads, weights};
use crate::engine::{
    Span,
    prose::{bytes, counted, listed},
    usage::{Cell, Measure, Transfer},
};

/// A position with this part of a fair share is worth a word.
const HOT: f64 = 0.5;
const BRIEF_SECONDS: u64 = 20;
const NAMED_POSITIONS: usize = 5;

/// What was measured.
pub(super) fn findings(case: &Case, loads: &Loads) -> Vec<String> {
    let Case { profile, scale, options, .. } = case;
    let Some((node, times)) = loads.busiest() else {
        let nothing = if options.by == Measure::Load { "requests" } else { "keys" };
        return vec![format!("The nodes have no {nothing}.")];
    };
    let seconds = profile.usages.get(&scale.names[node]).map_or(0, |usage| usage.seconds);
    let over =
        if options.by == Measure::Load { format!(" over {seconds}s") } else { String::new() };
    let busiest = format!(
        "By {}{over}, {} has {times:.2} times its fair share.",
        options.by, scale.names[node]
    );

    let shares = |cell: &Cell| scale.of(cell.amounts, 0) / loads.mean();
    let hot = profile.cells(Span::ALL).filter(|cell| cell.span.size() == 1 && shares(cell) >= HOT);
    let hot = hot.k_largest_by(NAMED_POSITIONS, |a, b| shares(a).total_cmp(&shares(b)));
    let hot =
        hot.filter(|_| scale.noise < 1.0).map(|cell| hot_position(case, &cell, shares(&cell)));
    let is_brief = options.by == Measure::Load && seconds < BRIEF_SECONDS;
    let caveat =
        is_brief.then(|| "The load has just changed. A minute of it tells more.".to_owned());
    [busiest].into_iter().chain(hot).chain(caveat).collect()
}

fn hot_position(case: &Case, cell: &Cell, shares: f64) -> String {
    let position = cell.span.start;
    let shard = case.arrangement.shards.iter().find(|shard| shard.span().contains(position));
    let amount = format!("{shares:.2} times a node's fair share");
    match shard {
        Some(shard) if shard.end == position && cell.amounts.keys == 0.0 => {
            format!(
                "The newest keys of {} alone have {amount}. They move on, so no split divides them.",
                shard.id
            )
        }
        _ => format!(
            "One hot key or tag, at position {position}{}, has {amount}. No split divides it.",
            shard.map(|shard| format!(" in {}", shard.id)).unwrap_or_default()
        ),
    }
}

pub(super) fn no_change(case: &Case, loads: &Loads, is_uneven: bool) -> String {
    let obstacle = weights::obstacle(case).filter(|_| has_only_weights(case.spec));
    let stands_out = |(node, times)| times > TOLERATED && loads.due(node) > loads.fair[node];
    let cause = match (is_uneven, obstacle, case.options.max_move) {
        (false, ..) if loads.busiest().is_some_and(stands_out) => "what stands out cannot be split",
        (false, ..) if case.scale.noise > 0.01 => "no node stands out beyond chance",
        (false, ..) => "no move is worth its cost",
        (true, Some(obstacle), _) => obstacle,
        (true, None, Some(most)) => &format!("no move within {} helps", bytes(most as f64)),
        (true, None, None) if has_only_weights(case.spec) => "no weights were found that help",
        (true, None, None) => {
            "the busy shards overlap, or no node has the room or the zone for them"
        }
    };
    format!("Nothing to change: {cause}.")
}

/// A sentence for each split, move and merge.
pub(super) fn changes(case: &Case, pieces: &[Piece]) -> Vec<String> {
    let mut changes = Vec::new();
    for same in pieces.chunk_by(|a, b| a.origin == b.origin) {
        let origin = &case.arrangement.shards[same[0].origin];
        if same.len() > 1 {
            let points = listed(same[1..].iter().map(|piece| piece.span.start));
            changes.push(format!(
                "Split {} into {}, at {points}.",
                origin.id,
                counted(same.len(), "shard")
            ));
        }
        for Piece { id, owners, amounts, is_moved, merged, .. } in same {
            let owners = owners.iter().map(|&node| &case.scale.names[node]).collect_vec();
            let (from, to) = (origin.owners.join(","), owners.iter().join(","));
            let requests = counted(amounts.requests().round() as usize, "request") + " a second";
            if owners.iter().any(|owner| !origin.owners.contains(owner)) {
                let keys = counted(amounts.keys.round() as usize, "key");
                changes.push(format!(
                    "Move {id} from {from} to {to}: {keys}, {} and {requests}.",
                    bytes(amounts.bytes)
                ));
            } else if *is_moved {
                changes.push(format!(
                    "Read {id} from {}, which has it already: {requests}.",
                    owners[0]
                ));
            }
            if !merged.is_empty() {
                changes.push(format!("Merge the cold {} into {id}.", listed(merged)));
            }
        }
    }
    if !changes.is_empty() {
        let placed: HashSet<_> =
            case.arrangement.shards.iter().map(|it| (&it.id, it.span())).collect();
        let trimmed = case.spec.shards.iter().filter(|it| !placed.contains(&(&it.id, it.span())));
        let trimmed = Some(listed(trimmed.map(|shard| &shard.id))).filter(|ids| !ids.is_empty());
        changes.extend(
            trimmed.map(|ids| format!("Write {ids} as trimmed, grown or dropped, as in use.")),
        );
    }
    changes
}

pub(super) fn outcome(case: &Case, after: &Loads, transfer: &Transfer) -> String {
    let mut outcome = format!("This copies {}", bytes(transfer.total().bytes));
    if let Some((node, times)) = after.busiest() {
        outcome += &format!(
            ", and leaves {} the busiest with {times:.2} times its share",
            case.scale.names[node]
        );
    }
    let again = after.strain() > TOLERATED;
    outcome + if again { ". Ask again once it has settled." } else { "." }
}
