//! A map cut into tiles at the measured points, so that they can be tried on other nodes.

use std::{collections::HashMap, ops::Range};

use itertools::Itertools;
use smallvec::SmallVec;

use super::{Case, scale::Loads};
use crate::engine::{
    arrangement::PlacedShard,
    spec::{RingSpec, limits::MAX_SHARDS},
    usage::{Amounts, Cell},
};

/// A slice with more than this part of a fair share is cut evenly, unless it is one position.
const COARSE: f64 = 0.04;

/// Nodes by number, in the order that reads try them.
pub(super) type Owners = SmallVec<[usize; 4]>;

#[derive(Clone)]
pub(super) struct Board<'a> {
    pub case: &'a Case<'a>,
    /// Beside the shards of the arrangement.
    pub shards: Vec<Shard>,
    pub tiles: Vec<Tile>,
    pub loads: Loads,
    /// The bytes that the moves so far copy.
    pub moved: f64,
    /// How many more shards the map may have.
    pub spare_cuts: usize,
    rooms: Vec<f64>,
    zones: Vec<usize>,
}

#[derive(Clone)]
pub(super) struct Shard {
    pub owners: Owners,
    /// Empty if it is fixed.
    pub tiles: Range<usize>,
    /// It overlaps another, so a change to it could be undone by trimming.
    pub is_fixed: bool,
}

#[derive(Clone)]
pub(super) struct Tile {
    pub cell: Cell,
    pub owners: Owners,
}

/// Tiles with the same owners, whose place with `rank` goes to another node. If that is an owner
/// already, the two change places and nothing is copied.
pub(super) struct Move {
    pub tiles: Range<usize>,
    pub rank: usize,
    pub to: usize,
    /// How many shards it adds.
    pub cuts: usize,
}

impl<'a> Board<'a> {
    pub fn of(case: &'a Case, loads: &Loads) -> Self {
        let Case { spec, profile, arrangement, scale, .. } = case;
        let (mut tiles, mut shards, mut reached) = (Vec::new(), Vec::new(), None);
        for (index, shard) in arrangement.shards.iter().enumerate() {
            let next = arrangement.shards.get(index + 1).map(PlacedShard::span);
            let is_fixed =
                reached >= Some(shard.start) || next.is_some_and(|next| next.start <= shard.end);
            reached = reached.max(Some(shard.end));

            let owners: Owners =
                shard.owners.iter().filter_map(|name| scale.number(name)).collect();
            let (first, cells) = (tiles.len(), profile.cells(shard.span()).filter(|_| !is_fixed));
            let cells = cells
                .flat_map(|cell| divide(cell, scale.of(cell.amounts, 0) / (COARSE * loads.mean())));
            tiles.extend(cells.map(|cell| Tile { cell, owners: owners.clone() }));
            shards.push(Shard { owners, tiles: first..tiles.len(), is_fixed });
        }

        let room = |name| profile.usages.get(name)?.free_bytes.map(|free| free as f64);
        let on_ring = spec.ring.iter().flat_map(RingSpec::members);
        let zoned = on_ring.filter_map(|node| Some((node.zone?, scale.number(&node.name)?)));
        let (mut zones, mut firsts) = ((0..scale.names.len()).collect_vec(), HashMap::new());
        zoned.for_each(|(zone, node)| zones[node] = *firsts.entry(zone).or_insert(node));
        Self {
            case,
            spare_cuts: MAX_SHARDS.saturating_sub(shards.len()),
            shards,
            tiles,
            loads: loads.clone(),
            moved: 0.0,
            rooms: scale.names.iter().map(|name| room(name).unwrap_or(f64::INFINITY)).collect(),
            zones,
        }
    }

    /// The stretches of a shard's tiles that have the same owners.
    pub fn runs(&self, shard: &Shard) -> impl Iterator<Item = Range<usize>> {
        let runs = self.tiles[shard.tiles.clone()].chunk_by(|a, b| a.owners == b.owners);
        runs.scan(shard.tiles.start, |start, run| {
            Some(std::mem::replace(start, *start + run.len())..*start)
        })
    }

    pub fn amounts(&self, tiles: Range<usize>) -> Amounts {
        self.tiles[tiles].iter().map(|tile| tile.cell.amounts).sum()
    }

    /// Whether `node` can take the place with `rank`, and the replicas stay in as many zones.
    pub fn may_join(&self, owners: &Owners, rank: usize, node: usize) -> bool {
        let others =
            || owners.iter().enumerate().filter(|it| it.0 != rank).map(|it| self.zones[*it.1]);
        !owners.contains(&node)
            && (!others().contains(&self.zones[node])
                || others().contains(&self.zones[owners[rank]]))
    }

    pub fn has_room(&self, node: usize, amounts: Amounts) -> bool {
        amounts.stored_bytes() <= self.rooms[node]
    }

    pub fn apply(&mut self, Move { tiles, rank, to, cuts }: Move) {
        let (scale, amounts) = (&self.case.scale, self.amounts(tiles.clone()));
        let old = self.tiles[tiles.start].owners.clone();
        let mut new = old.clone();
        match old.iter().position(|&owner| owner == to) {
            Some(other) => new.swap(rank, other),
            None => {
                new[rank] = to;
                self.moved += amounts.bytes;
                self.rooms[to] -= amounts.stored_bytes();
            }
        }
        for (rank, (&old, &new)) in old.iter().zip(&new).enumerate() {
            self.loads.loads[old] -= scale.of(amounts, rank);
            self.loads.loads[new] += scale.of(amounts, rank);
        }
        self.tiles[tiles].iter_mut().for_each(|tile| tile.owners.clone_from(&new));
        self.spare_cuts -= cuts;
    }
}

fn divide(cell: Cell, parts: f64) -> impl Iterator<Item = Cell> {
    const MOST_PARTS: u128 = 256;
    let parts = cell.span.divide((parts.ceil() as u128).clamp(1, MOST_PARTS));
    parts.filter_map(move |part| cell.within(part))
}
