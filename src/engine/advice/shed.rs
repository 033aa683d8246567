//! Takes load off the busiest nodes: first what gives the most relief for each byte copied.

use std::ops::Range;

use itertools::Itertools;

use super::{
    Case, GOAL, LEAST_GAIN, PROMISED, TOLERATED,
    board::{Board, Move},
    scale::Loads,
};
use crate::engine::{Span, usage::Amounts};

/// A closer goal is taken if it copies no more than this many times the least that keeps the promise.
const CLOSER_GOALS: [f64; 3] = [1.05, 1.08, 1.10];
const WORTH_IT: f64 = 1.25;
/// One more shard is as bad as copying this much more, of what a busy node has to copy, or one key.
const PRICE_OF_A_CUT: f64 = 0.03;
/// A position with this part of a fair share may fit on no node until that has made room.
const HEAVY: f64 = 0.05;
/// A move aims this far beyond the goal, so that it leaves no crumb for a shard of its own.
const OVERSHOOT: f64 = 0.005;
/// A cut that only changes which replica is read must move this part of a fair share, or the last.
const LEAST_SWAP: f64 = 0.02;
const BISECTIONS: usize = 10;

/// The board with the moves that are advised, if any are.
pub(super) fn even_out<'a>(case: &'a Case, before: &Loads, is_uneven: bool) -> Board<'a> {
    let unchanged = Board::of(case, before);
    if !is_uneven {
        return unchanged;
    }
    let cheapest = |goal| Shedding::run(&unchanged, goal, 1.0).moved;
    let busy = before.nodes().filter(|&node| before.strain_of(node) > GOAL).count();
    let total = case.profile.within(Span::ALL);
    let one_key = (total.bytes / total.keys).max(1.0);
    let cut_bytes = (PRICE_OF_A_CUT * cheapest(GOAL) / busy as f64).max(one_key);
    let towards = |goal| Shedding::run(&unchanged, goal, cut_bytes);

    let allowance = WORTH_IT * cheapest(PROMISED);
    let closer = CLOSER_GOALS.into_iter().find_map(|goal| {
        Some(towards(goal)).filter(|it| {
            it.loads.strain() <= goal && it.moved <= allowance && case.may_move(it.moved)
        })
    });
    // The next measurement must not find fault with it by chance.
    let safe = (TOLERATED - 2.0 * case.scale.noise).clamp(CLOSER_GOALS[0], GOAL);
    let mut best = closer.unwrap_or_else(|| towards(safe));
    if !case.may_move(best.moved) {
        let (mut too_dear, mut affordable) = (safe, before.strain());
        best = unchanged.clone();
        for _ in 0..BISECTIONS {
            let goal = too_dear.midpoint(affordable);
            match towards(goal) {
                board if case.may_move(board.moved) => (best, affordable) = (board, goal),
                _ => too_dear = goal,
            }
        }
    }
    if best.loads.strain() <= GOAL.max(before.strain() - LEAST_GAIN) { best } else { unchanged }
}

struct Shedding<'a> {
    board: Board<'a>,
    /// How many times its due a node may keep.
    goal: f64,
    /// What a cut costs, in bytes.
    cut_bytes: f64,
}

/// A move, and its relief for each byte.
type Bid = (Move, f64);

impl<'a> Shedding<'a> {
    fn run(board: &Board<'a>, goal: f64, cut_bytes: f64) -> Board<'a> {
        let mut this = Self { board: board.clone(), goal, cut_bytes };
        this.part_heavy_positions();
        let loads = &this.board.loads;
        let mut busy = loads.nodes().filter(|&node| loads.strain_of(node) > goal).collect_vec();
        loop {
            let strain = |node: usize| this.board.loads.strain_of(node);
            busy.retain(|&node| strain(node) > goal);
            let Some(at) = busy.iter().position_max_by(|&&a, &&b| strain(a).total_cmp(&strain(b)))
            else {
                return this.board;
            };
            match this.best_move(busy[at]) {
                Some(best) => this.board.apply(best),
                None => _ = busy.remove(at),
            }
        }
    }

    /// Heavy positions that together are too much for a node go where there are few, even if that
    /// node must then shed others.
    fn part_heavy_positions(&mut self) {
        let Self { board, goal, .. } = self;
        let scale = &board.case.scale;
        let least = HEAVY * board.loads.mean();
        let places = board.tiles.iter().enumerate().flat_map(|(index, tile)| {
            (0..tile.owners.len()).map(move |rank| (scale.of(tile.cell.amounts, rank), index, rank))
        });
        let heavy = places.filter(|&(load, ..)| load > least);
        let heavy = heavy.sorted_by(|(load, ..), (other, ..)| other.total_cmp(load));

        let (mut kept, fair) = (vec![0.0; scale.names.len()], board.loads.fair.clone());
        let fits = |kept: &[f64], node: usize, load: f64| {
            kept[node] == 0.0 || kept[node] + load <= *goal * fair[node]
        };
        let mut surplus = Vec::new();
        for (load, index, rank) in heavy {
            match board.tiles[index].owners[rank] {
                node if fair[node] == 0.0 || fits(&kept, node, load) => kept[node] += load,
                _ => surplus.push((load, index, rank)),
            }
        }
        for (load, index, rank) in surplus {
            let (tile, loads) = (&board.tiles[index], &board.loads);
            let takers = loads.nodes().filter(|&node| {
                fits(&kept, node, load)
                    && board.may_join(&tile.owners, rank, node)
                    && board.has_room(node, tile.cell.amounts)
            });
            let to = takers.min_by(|&a, &b| loads.strain_of(a).total_cmp(&loads.strain_of(b)));
            if let Some(to) = to.filter(|_| board.spare_cuts >= 2) {
                kept[to] += load;
                board.loads.heaviest[to] = board.loads.heaviest[to].max(load);
                board.apply(Move { tiles: index..index + 1, rank, to, cuts: 2 });
            }
        }
    }

    fn best_move(&self, node: usize) -> Option<Move> {
        let board = &self.board;
        let takers = board
            .loads
            .nodes()
            .sorted_by(|&a, &b| self.headroom(b).total_cmp(&self.headroom(a)))
            .collect_vec();
        let runs = board
            .shards
            .iter()
            .filter(|it| it.owners.contains(&node))
            .flat_map(|it| board.runs(it));
        let bids = runs.flat_map(|run| {
            let tiles = &board.tiles[run.clone()];
            let owners = &tiles[0].owners;
            let rank = owners.iter().position(|&owner| owner == node);
            let fits = |to| tiles.iter().all(|tile| board.has_room(to, tile.cell.amounts));
            let newcomer = rank.and_then(|rank| {
                takers.iter().find(|&&to| board.may_join(owners, rank, to) && fits(to))
            });
            let replicas = owners[1..].iter().filter(move |_| rank == Some(0));
            replicas.chain(newcomer).filter_map(move |&to| self.best_part(run.clone(), rank?, to))
        });
        bids.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(best, _)| best)
    }

    /// The best stretch of `run` for which to give the place with `rank` to the node `to`.
    fn best_part(&self, run: Range<usize>, rank: usize, to: usize) -> Option<Bid> {
        let (board, scale) = (&self.board, &self.board.case.scale);
        let owners = &board.tiles[run.start].owners;
        let excess = board.loads.loads[owners[rank]]
            - (self.goal - OVERSHOOT) * board.loads.due(owners[rank]);
        let (headroom, is_swap) = (self.headroom(to), owners.contains(&to));

        let mut best: Option<Bid> = None;
        for first in run.clone() {
            let mut amounts = Amounts::default();
            for last in first..run.end {
                amounts += board.tiles[last].cell.amounts;
                let (relief, bytes) = match is_swap {
                    true => (scale.of(amounts, 0) - scale.of(amounts, 1), 0.0),
                    false => (scale.of(amounts, rank), amounts.bytes),
                };
                if relief > headroom || !(is_swap || board.has_room(to, amounts)) {
                    break;
                }
                let cuts = usize::from(first > run.start) + usize::from(last + 1 < run.end);
                // Even a whole shard is a line to review.
                let cost = bytes + self.cut_bytes * (cuts as f64 + 0.5);
                let worth = relief.min(excess) * scale.confidence(relief) / cost;
                let is_crumb =
                    is_swap && cuts > 0 && relief < excess.min(LEAST_SWAP * board.loads.fair[to]);
                if cuts <= board.spare_cuts
                    && !is_crumb
                    && worth > best.as_ref().map_or(0.0, |best| best.1)
                {
                    best = Some((Move { tiles: first..last + 1, rank, to, cuts }, worth));
                }
            }
        }
        best
    }

    /// A node is filled only half way to the goal, as what it takes was measured with some error.
    fn headroom(&self, node: usize) -> f64 {
        self.goal.midpoint(1.0) * self.board.loads.fair[node] - self.board.loads.loads[node]
    }
}
