//! Measuring and advising, on nodes that are only their meters.

mod advice;
mod balance;
mod meter;

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use rand::{
    RngExt, SeedableRng,
    distr::{Distribution, weighted::WeightedIndex},
    rngs::StdRng,
};
use serde_json::{Value, json};
use shardmap::engine::{
    advice::{Advice, Options, advise},
    layout::Layout,
    migration::settle,
    record::{Record, Version},
    spec::{Mode, Spec},
    status::{Condition, Report, Status, Usage},
    usage::{Meter, Profile, Summarizer},
};

const INTERVAL: Duration = Duration::from_secs(5);
static ZEROS: [u8; 1 << 20] = [0; _];

fn record(key: impl ToString, position: i64, value_bytes: usize) -> Record {
    let (key, value) = (key.to_string().into(), Some(ZEROS[..value_bytes].into()));
    Record { position, key, version: Version { time: 1, writer: 0 }, value, expires_at: None }
}

/// A spec with equal shards over `0..positions`, dealt out to nodes `n0`, `n1` and so on.
fn dealt(placement: &str, positions: i64, shards: i64, nodes: i64, replicas: i64) -> Value {
    let shard = |at: i64| {
        let owners = Vec::from_iter(
            (0..replicas).map(|rank| format!("n{}", (at * nodes / shards + rank) % nodes)),
        );
        json!({"id": format!("s{at}"), "start": positions * at / shards, "end": positions * (at + 1) / shards - 1, "owners": owners})
    };
    json!({"placement": placement, "shards": Vec::from_iter((0..shards).map(shard)), "ring": ring(nodes, replicas)})
}

fn ring(nodes: i64, replicas: i64) -> Value {
    json!({"replicas": replicas, "nodes": Vec::from_iter((0..nodes).map(|at| json!({"name": format!("n{at}")})))})
}

struct Node {
    meter: Meter,
    summarizer: Summarizer,
    now: Instant,
    free_bytes: Option<u64>,
    /// Every usage that it has reported.
    reports: Vec<Usage>,
}

impl Node {
    fn new(map: &Map) -> Self {
        let now = Instant::now();
        let mut meter = Meter::new(now);
        meter.handle_status(map.spec.placement, &map.status, now);
        meter.handle_counted();
        Self {
            meter,
            summarizer: Summarizer::default(),
            now,
            free_bytes: None,
            reports: Vec::new(),
        }
    }

    /// Lets five seconds pass.
    fn tick(&mut self) -> &Usage {
        self.now += INTERVAL;
        if self
            .summarizer
            .handle_reading(self.meter.poll_reading(self.now).unwrap(), self.free_bytes)
        {
            self.reports.push(self.summarizer.usage().clone());
        }
        self.reports.last().unwrap()
    }
}

/// A settled map, its keys, and how often each is asked for.
struct Map {
    spec: Spec,
    status: Status,
    keys: Vec<(Record, f64)>,
    /// The part of the requests that are writes.
    writes: f64,
    /// For how long it is measured.
    seconds: u64,
    /// Requests a second, for each node.
    rate: usize,
    rooms: BTreeMap<String, u64>,
    random: StdRng,
}

impl Map {
    fn new(spec: Value) -> Self {
        let mut spec: Spec = serde_json::from_value(spec).unwrap();
        spec.migration.mode = Mode::Acknowledged;
        let (status, random) = (Status::default(), StdRng::seed_from_u64(1));
        let mut map = Self {
            spec: spec.clone(),
            status,
            keys: Vec::new(),
            writes: 0.2,
            seconds: 30,
            rate: 1000,
            rooms: BTreeMap::new(),
            random,
        };
        map.apply(spec);
        map
    }

    /// Adds the keys with these numbers, with values of 100 bytes.
    fn with_keys(mut self, numbers: impl Iterator<Item = i64>, heat: impl Fn(i64) -> f64) -> Self {
        self.keys.extend(numbers.map(|number| {
            let position = self.spec.placement.position_of(number.to_string().as_bytes()).unwrap();
            (record(number, position.unwrap_or(number), 100), heat(number))
        }));
        self
    }

    fn apply(&mut self, spec: Spec) {
        self.status = settle(&spec, &self.status, Timestamp::UNIX_EPOCH);
        assert!(self.status.is(Condition::READY), "{:?}", self.status.summary);
        self.spec = spec;
    }

    fn measure(&mut self) -> Profile {
        let layout = Layout::of(&self.status.arrangement());
        let names = self.status.nodes.iter().map(|node| node.name.clone());
        let mut nodes: BTreeMap<_, _> = names.map(|name| (name, Node::new(self))).collect();
        nodes.iter_mut().for_each(|(name, node)| node.free_bytes = self.rooms.get(name).copied());
        let holders = |record: &Record| &layout.at(record.position).unwrap().holders;
        for (record, _) in &self.keys {
            holders(record)
                .iter()
                .for_each(|it| nodes.get_mut(&**it).unwrap().meter.handle_stored([record]));
        }
        let keys = WeightedIndex::new(self.keys.iter().map(|key| key.1)).ok();
        for _ in 0..self.seconds / INTERVAL.as_secs() {
            for keys in keys.iter().cycle().take(5 * self.rate * nodes.len()) {
                let record = &self.keys[keys.sample(&mut self.random)].0;
                let is_write = self.random.random_bool(self.writes);
                for holder in holders(record).iter().take(if is_write { usize::MAX } else { 1 }) {
                    match &mut nodes.get_mut(&**holder).unwrap().meter {
                        meter if is_write => meter.handle_writes(std::slice::from_ref(record)),
                        meter => meter.handle_read(&record.key, Some(record.position)),
                    }
                }
            }
            nodes.values_mut().for_each(|node| _ = node.tick());
        }
        self.profile(nodes.iter().map(|(name, node)| (&**name, node.reports.last().unwrap())))
    }

    /// The reports go through their stored form.
    fn profile<'a>(&self, usages: impl Iterator<Item = (&'a str, &'a Usage)>) -> Profile {
        let reports = Vec::from_iter(usages.map(|(name, usage)| {
            let mut report = Report::new("uid", self.status.store_id(name).unwrap_or_default(), 0);
            report.usage = serde_json::from_value(json!(usage)).unwrap();
            (name, report)
        }));
        Profile::of("uid", &self.status, reports.iter().map(|(name, report)| (*name, report)))
    }

    fn advise(&mut self, options: Options) -> Advice {
        let profile = self.measure();
        advise(&self.spec, &self.status, &profile, options).unwrap()
    }

    fn take_advice(&mut self, options: Options) -> Option<usize> {
        let advice = self.advise(options);
        self.follow(advice)
    }

    /// Applies advice. Returns the bytes that this really copies, unless there was none.
    fn follow(&mut self, Advice { spec, .. }: Advice) -> Option<usize> {
        let old = Layout::of(&self.status.arrangement());
        (spec != self.spec).then(|| self.apply(spec))?;
        let new = Layout::of(&self.status.arrangement());
        let copied = self.keys.iter().map(|(record, _)| {
            let [old, new] =
                [&old, &new].map(|layout| &layout.at(record.position).unwrap().holders);
            record.size() * new.iter().filter(|holder| !old.contains(holder)).count()
        });
        Some(copied.sum())
    }
}
