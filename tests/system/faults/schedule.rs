//! Seeded runs: each round edits the spec, causes one fault at some step, and may change its mind.

use std::collections::BTreeMap;
use std::fmt;

use itertools::Itertools;
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::Value;
use shardmap::engine::spec::Placement::*;
use shardmap::engine::status::{Outcome, Status, Step};

use super::clients::Tally;
use super::fault::Fault;
use super::rig::{MAP, Rig};
use super::shape::{NODES, Shape, node_name};

/// What one or more runs did.
#[derive(Default)]
struct Totals {
    tally: Tally,
    completed: usize,
    rolled_back: usize,
    /// At least this many: a node that is killed forgets its count.
    purged: usize,
    /// How often writes began to leave a node out.
    left_out: usize,
    faults: BTreeMap<Fault, usize>,
    /// The step that the map was in just after each fault had bitten.
    steps: BTreeMap<&'static str, usize>,
}

struct Run<'a> {
    rig: Rig,
    random: StdRng,
    spec: Value,
    totals: &'a mut Totals,
}

impl Totals {
    /// One deployment, which meets each of `faults` once.
    async fn run(&mut self, shape: Shape, mut faults: Vec<Fault>, seed: u64) {
        eprintln!("{shape:?}, seed {seed}");
        let mut random = StdRng::seed_from_u64(seed);
        faults.retain(|fault| shape.replicas > 1 || !fault.destroys());
        faults.retain(|fault| shape.has_primaries || !fault.tests_failover());
        faults.shuffle(&mut random);
        let spec = shape.random(&mut random);
        let rig = Rig::start(shape, &spec, seed).await;
        let mut run = Run { rig, random, spec, totals: self };
        for fault in faults {
            run.round(fault).await;
        }

        let rig = run.rig;
        self.count_migrations(rig.versions.borrow().iter().filter_map(|map| map.status.as_ref()));
        let versions = rig.versions.borrow().clone();
        let listed = versions.iter().filter_map(|map| Some(map.status.as_ref()?.out_of_sync.len()));
        self.left_out += listed.tuple_windows().filter(|(before, after)| before < after).count();
        self.purged += rig.purged().await;
        let Tally { reads, writes, conditional, errors } = rig.finish().await;
        self.tally.reads += reads;
        self.tally.writes += writes;
        self.tally.conditional += conditional;
        self.tally.errors += errors;
        eprintln!("{self}");
    }

    /// The first layout of a map moves nothing, so it does not count.
    fn count_migrations<'a>(&mut self, statuses: impl Iterator<Item = &'a Status>) {
        let ends =
            statuses.tuple_windows().filter(|(a, b)| a.step().is_some() && b.step().is_none());
        for (_, after) in ends.skip(1) {
            match after.last_migration.as_ref().unwrap().outcome {
                Outcome::RolledBack => self.rolled_back += 1,
                _ => self.completed += 1,
            }
        }
    }
}

impl Run<'_> {
    async fn round(&mut self, fault: Fault) {
        let (victim, store_id) = self.choose_victim(fault).await;
        let (shape, random) = (self.rig.shape, &mut self.random);
        let step = *Step::ALL.choose(random).unwrap();
        let duration = fault.duration(random);
        // The victim stays in the spec, so that the map is sure to notice what becomes of it.
        let mut specs = std::iter::repeat_with(|| shape.random(random))
            .filter(|spec| spec["ring"].to_string().contains(&node_name(victim)));
        let (target, another) = specs.next_tuple().unwrap();
        let last = [&target, &target, &self.spec, &another][random.random_range(0..4)].clone();

        self.rig.edit_until(&target, |status| status.step() == Some(step)).await;
        let status = self.rig.status().await;
        // Once it has been released, nobody would notice a fault of the victim's. With replication
        // the migration goes on without it.
        if !status.holders().contains(&node_name(victim))
            || shape.has_primaries && !status.arrangements().1.nodes().contains(&*node_name(victim))
            || status.step().is_some_and(|step| !step.can_roll_back())
                && !status.arrangement().nodes().contains(&*node_name(victim))
        {
            self.spec = target;
            self.rig.settle().await;
            return Box::pin(self.round(fault)).await;
        }
        let began = self.rig.clients.elapsed();
        fault.cause(&mut self.rig, victim).await;
        let hit = self.rig.status().await.step().map_or("none", Step::name);
        let then = if last == target { "" } else { ", then an edit" };
        eprintln!("{began:.1?}: {fault:?} of {victim} in {hit} for {duration:?}{then}");
        *self.totals.faults.entry(fault).or_default() += 1;
        *self.totals.steps.entry(hit).or_default() += 1;

        self.rig.namespace.put(MAP, &last).await;
        self.spec = last;
        tokio::time::sleep(duration).await;
        fault.mend(&mut self.rig, victim, &store_id).await;
        self.rig.settle().await;
        let versions = self.rig.versions.borrow();
        let mut nodes =
            versions.iter().filter_map(|map| map.status.as_ref()?.node(&node_name(victim)));
        let kept = nodes.all(|node| node.lost_store_id.as_ref() != Some(&store_id));
        let may_be_refilled = fault.destroys() || fault == Fault::MissMount;
        assert!(kept || may_be_refilled, "a sound store was given up");
    }

    /// A node that holds data and suits `fault`, with its store's id.
    async fn choose_victim(&mut self, fault: Fault) -> (usize, String) {
        loop {
            let status = self.rig.status().await;
            let suited = (0..NODES).filter(|&node| {
                fault.suits(&self.rig.nodes[node].store)
                    && status.holders().contains(&node_name(node))
            });
            if let Some(&node) = suited.collect_vec().choose(&mut self.random) {
                return (node, status.store_id(&node_name(node)).unwrap().to_owned());
            }
            self.spec = self.rig.shape.random(&mut self.random);
            self.rig.migrate(&self.spec).await;
        }
    }
}

impl fmt::Display for Totals {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            tally: Tally { reads, writes, conditional, errors },
            completed,
            rolled_back,
            ..
        } = self;
        writeln!(f, "migrations: {completed} completed, {rolled_back} rolled back")?;
        writeln!(f, "operations: {reads} reads, {writes} writes, {errors} errors")?;
        writeln!(f, "linearizable: {conditional} conditional commands")?;
        writeln!(f, "purges: {} records or more", self.purged)?;
        writeln!(f, "nodes left out: {}", self.left_out)?;
        writeln!(f, "faults: {} {:?}", self.faults.values().sum::<usize>(), self.faults)?;
        write!(f, "by step: {:?}", self.steps)
    }
}

async fn short_run(shape: Shape, is_met: fn(Fault) -> bool, seed: u64) {
    let faults = Fault::ALL.into_iter().filter(|&fault| is_met(fault)).collect_vec();
    let mut totals = Totals::default();
    totals.run(shape, faults.clone(), seed).await;
    assert_eq!(totals.faults.len(), faults.len());
    assert!(totals.steps.keys().any(|&step| step != "none"), "no fault hit a migration");
    assert!(totals.completed > 0 && totals.purged > 0 && totals.tally.errors > 0, "{totals}");
    assert_eq!([totals.left_out > 0, totals.tally.conditional > 0], [shape.has_primaries; 2]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_ring_with_two_replicas_survives_every_fault_of_a_store() {
    short_run(Shape::new(Ring, 2), Fault::hits_store, 1).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn filtered_ranges_with_two_replicas_survive_every_fault_of_a_process_or_a_link() {
    short_run(Shape::new(ExplicitRange, 2), |it| !it.hits_store() && !it.tests_failover(), 2).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_ring_with_primaries_survives_partitions_flapping_and_two_faults_at_once() {
    short_run(Shape::new(Ring, 2).with_primaries(), Fault::tests_failover, 3).await;
}

/// `docs/internals/guarantees.md` has the command.
#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "takes a quarter of an hour or more"]
async fn the_long_run() {
    let setting = |name, default| std::env::var(name).map_or(default, |n| n.parse().expect(name));
    let (migrations, operations) = (setting("MIGRATIONS", 200), setting("OPERATIONS", 1_000_000));
    let placements = [TimeRange, HashRange, ExplicitRange, KeyRange, Ring];
    let mut totals = Totals::default();
    // A seed alone names a run, and any twenty in a row have every placement in each of four ways.
    for seed in setting("SEED", 0).. {
        let shape = Shape::new(placements[seed % 5], [2, 3, 2, 1][seed % 4]);
        let shape = if seed % 4 < 2 { shape.with_primaries() } else { shape };
        totals.run(shape, Fault::ALL.into(), seed as u64).await;
        let Totals { tally, completed, rolled_back, .. } = &totals;
        if completed + rolled_back >= migrations && tally.reads + tally.writes >= operations {
            break;
        }
    }
}
