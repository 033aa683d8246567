//! A plan, for a reviewer.

use std::collections::HashMap;
use std::fmt::{self, Display, Formatter};

use itertools::Itertools;
use jiff::SignedDuration;
use shardmap::engine::Span;
use shardmap::engine::arrangement::PlacedShard;
use shardmap::engine::preview::{Balance, Change, ComingRoll, FilterMemory};
use shardmap::engine::spec::{Approval, Mode};
use shardmap::engine::usage::{Intake, Transfer};

use super::{Planned, bars, positions::Positions, warnings};
use crate::cli::output::escaped;
use crate::cli::output::text::{bytes, count, figure, names, table};

const LISTED_MOVES: usize = 20;
const LISTED_ROLLS: usize = 3;
/// After `every` was shortened, many rolls have nothing to do.
const SEARCHED_ROLLS: usize = 200;

pub struct Report<'a> {
    map: &'a Planned<'a>,
    all_moves: bool,
    positions: Positions,
}

impl Display for Report<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Planned { manifest, old, preview, .. } = self.map;
        let (placement, mode) = (manifest.spec.placement, manifest.spec.migration.mode);
        let new = if old.is_none() { ", new" } else { "" };
        writeln!(f, "ShardMap {} ({placement:?}, {mode:?}{new})", manifest.name())?;
        let Some(change) = &preview.change else { return Ok(()) };

        self.shards(f, change)?;
        self.nodes(f, change)?;
        self.filters(f, change)?;
        self.calendar(f)?;
        if old.is_some() {
            self.moves(f, change)?;
            self.approval(f, change)?;
        }
        warnings::of(self.map).iter().try_for_each(|warning| writeln!(f, "\nWarning: {warning}"))
    }
}

impl<'a> Report<'a> {
    pub fn of(map: &'a Planned<'a>, all_moves: bool) -> Self {
        Self { map, all_moves, positions: Positions(map.manifest.spec.placement) }
    }

    fn shards(&self, f: &mut Formatter<'_>, Change { wanted, .. }: &Change) -> fmt::Result {
        let written = self.map.manifest.spec.shards.iter();
        let written = written.map(|shard| (shard.id.as_str(), shard.span())).collect_vec();
        let asked: HashMap<_, _> = written.iter().copied().collect();
        let kept = &wanted.arrangement.shards;
        if !kept.is_empty() {
            let rows = kept.iter().map(|shard| {
                let differs = asked.get(shard.id.as_str()).filter(|&&span| span != shard.span());
                let asked = differs.map(|&span| self.positions.span(span)).unwrap_or_default();
                [shard.id.clone(), self.positions.span(shard.span()), names(&shard.owners), asked]
            });
            write!(f, "\nShards\n{}", table(&["ID", "RANGE", "OWNERS", "WRITTEN AS"], rows))?;
        }
        if !wanted.dropped.is_empty() {
            let rows = wanted.dropped.iter().map(|shard| [shard.id.clone(), shard.reason.clone()]);
            write!(f, "\nDropped shards\n{}", table(&[], rows))?;
        }
        let (title, before) = match &self.map.old {
            Some(old) => ("before and after", ranges(&old.status.shards)),
            None if self.map.manifest.spec.partitions.is_some() => return Ok(()),
            None => ("as written and after rebalancing", written),
        };
        match bars::draw(&before, &ranges(kept), self.positions) {
            Some(drawing) => write!(f, "\nRanges, {title}\n{drawing}"),
            None => Ok(()),
        }
    }

    fn nodes(&self, f: &mut Formatter<'_>, Change { wanted, .. }: &Change) -> fmt::Result {
        let after = Balance::of(&wanted.arrangement, &self.map.manifest.spec);
        let before =
            self.map.old.as_ref().map(|old| Balance::of(&old.status.arrangement(), &old.spec));
        // A figure of the new layout, after that of the old one if they differ.
        let both = |figure: &dyn Fn(&Balance) -> String| {
            before.iter().chain([&after]).map(figure).dedup().join(" -> ")
        };
        let earlier = before.iter().flat_map(|before| before.loads.keys());
        let nodes = wanted.nodes.iter().chain(earlier).sorted().dedup().collect_vec();
        if nodes.is_empty() {
            return Ok(());
        }

        let has_shards = wanted.arrangement.ring.is_none();
        let columns = if has_shards { 3 } else { 2 };
        let rows = nodes.into_iter().map(|node| {
            let shards =
                |of: &Balance| of.loads.get(node).map_or(0, |load| load.shards).to_string();
            [node.clone(), both(&|of| of.share(node)), both(&shards)][..columns].to_vec()
        });
        write!(f, "\nNodes\n{}", table(&["NODE", "SHARE", "SHARDS"][..columns], rows))?;

        let times = |ratio: Option<f64>| ratio.map_or("-".into(), |ratio| format!("{ratio:.2}"));
        write!(f, "  Imbalance (busiest node over its fair share): ")?;
        write!(f, "{} by positions", both(&|balance| times(balance.imbalance)))?;
        if has_shards {
            write!(f, ", {} by shards", both(&|balance| times(balance.shard_imbalance)))?;
        }
        writeln!(f)
    }

    fn filters(&self, f: &mut Formatter<'_>, Change { wanted, .. }: &Change) -> fmt::Result {
        let Some(after) = FilterMemory::of(&wanted.arrangement, &self.map.manifest.spec) else {
            return Ok(());
        };
        let old = self.map.old.as_ref();
        let before = old.and_then(|old| FilterMemory::of(&old.status.arrangement(), &old.spec));
        let row = |name: &str, figure: fn(&FilterMemory) -> u64| {
            let figures = before.iter().chain([&after]).map(|memory| bytes(figure(memory)));
            [name.to_owned(), figures.dedup().join(" -> ")]
        };
        let rows = [
            row("Each shard", |memory| memory.shard),
            row("Each router", |memory| memory.router),
            row("The fullest node", |memory| memory.node),
        ];
        write!(f, "\nMemory of the filters, until a shard outgrows its own\n{}", table(&[], rows))
    }

    fn calendar(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Planned { manifest, preview, now, .. } = self.map;
        if manifest.spec.partitions.is_none() || preview.stall().is_some() {
            return Ok(());
        }
        let ids = |shards: &[PlacedShard]| names(shards.iter().map(|shard| &shard.id));
        let rolls = ComingRoll::all(&manifest.spec, &preview.settled, *now).take(SEARCHED_ROLLS);
        let rolls = rolls.filter(|it| it.added.len() + it.retired.len() > 0).take(LISTED_ROLLS);
        let rows = rolls.map(|roll| [roll.at, ids(&roll.added), ids(&roll.retired)]);
        write!(f, "\nThe next rolls\n{}", table(&["WHEN", "ADDS", "RETIRES"], rows))
    }

    fn moves(&self, f: &mut Formatter<'_>, Change { plan, .. }: &Change) -> fmt::Result {
        if plan.moves.is_empty() {
            return writeln!(f, "\nNothing moves.");
        }
        let ranges = count(plan.moves.len(), "range");
        let (title, remark) = match self.map.manifest.spec.migration.mode {
            Mode::Acknowledged => ("Moves", ""),
            _ => ("Reassigned", ", and in Immediate mode no data is copied"),
        };
        let share = plan.percent_moved();
        writeln!(f, "\n{title}: {ranges}; {share} of positions change holders{remark}")?;
        let listed = if self.all_moves { plan.moves.len() } else { LISTED_MOVES };
        let rows = (plan.moves.iter().take(listed))
            .map(|moved| [self.positions.span(moved.span()), names(&moved.from), names(&moved.to)]);
        write!(f, "{}", table(&["RANGE", "FROM", "TO"], rows))?;
        if plan.moves.len() > listed {
            writeln!(f, "  and {} more; --all-moves lists them", plan.moves.len() - listed)?;
        }
        if let Some((copy, transfer)) = copy(self.map).zip(self.map.transfer.as_ref()) {
            let rows = transfer.targets.iter().map(|(node, Intake { amounts, free_bytes, .. })| {
                [
                    node.clone(),
                    figure(amounts.keys),
                    bytes(amounts.bytes.round() as u64),
                    names(free_bytes.map(bytes)),
                ]
            });
            let header =
                if transfer.targets.is_empty() { &[][..] } else { &["TO", "KEYS", "SIZE", "FREE"] };
            write!(f, "\n{copy}\n{}", table(header, rows))?;
        }
        if !plan.discarded.is_empty() {
            let rows = plan.discarded.spans().iter().map(|&span| [self.positions.span(span)]);
            write!(f, "\nDiscarded: these positions lose their last copy\n{}", table(&[], rows))?;
        }
        Ok(())
    }

    fn approval(&self, f: &mut Formatter<'_>, change: &Change) -> fmt::Result {
        let is_exact = self.map.old.as_ref().is_some_and(|old| !old.is_guess);
        let Some(id) = change.plan_id.as_ref().filter(|_| is_exact) else { return Ok(()) };
        writeln!(f, "\nPlan id: {id}")?;
        let migration = &self.map.manifest.spec.migration;
        match &migration.approved_plan {
            _ if migration.approval != Approval::Manual => Ok(()),
            Some(approved) if approved == id => writeln!(f, "It is approved."),
            Some(other) => {
                writeln!(f, "It waits for approval: approvedPlan names {}.", escaped(other))
            }
            None => {
                writeln!(f, "It waits for approval: set spec.migration.approvedPlan to its id.")
            }
        }
    }
}

/// How much would be copied and for how long, if the nodes were asked.
pub fn copy(Planned { manifest, transfer, .. }: &Planned) -> Option<String> {
    let transfer = transfer.as_ref()?;
    if transfer.targets.is_empty() {
        return Some("No data is copied.".to_owned());
    }
    let (time, is_limited) = transfer.duration(manifest.spec.migration.max_bytes_per_second);
    let time = SignedDuration::try_from(time).unwrap_or(SignedDuration::MAX);
    let (keys, size) = (figure(Transfer::ASSUMED_KEYS), bytes(Transfer::ASSUMED_BYTES as u64));
    let pace = match is_limited {
        true => "at maxBytesPerSecond".to_owned(),
        false => format!("if a node takes {keys} keys or {size} a second"),
    };
    Some(format!(
        "Copies {} in about {time:#}, {pace}.",
        bytes(transfer.total().bytes.round() as u64)
    ))
}

fn ranges(shards: &[PlacedShard]) -> Vec<(&str, Span)> {
    shards.iter().map(|shard| (shard.id.as_str(), shard.span())).collect()
}
