//! What measuring costs a node: for each request, and for each reading.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use shardmap::engine::{
    record::{Record, Version},
    spec::Placement,
    status::Status,
    usage::{Meter, Summarizer},
};

use crate::measure::{best_of, seconds};

const KEYS: usize = 1_000_000;
/// What a node gets in one message from a router under the benchmarks' load.
const BATCH: usize = 16;
const INTERVAL: Duration = Duration::from_secs(5);

pub fn costs() {
    let mut random = StdRng::seed_from_u64(1);
    let record = |_| Record {
        position: random.random::<u32>().into(),
        key: format!("{:016x}", random.random::<u64>()).into(),
        version: Version::default(),
        value: Some([0; 64][..].into()),
        expires_at: None,
    };
    let records = Vec::from_iter((0..KEYS).map(record));
    let (mut now, mut summarizer) = (Instant::now(), Summarizer::default());
    let meter = Mutex::new(Meter::new(now));
    meter.lock().handle_status(Placement::Ring, &Status::default(), now);

    let [read, write, reading] = best_of(15, || {
        let each = |work: &dyn Fn(&mut Meter, &[Record])| {
            seconds(|| records.chunks(BATCH).for_each(|batch| work(&mut meter.lock(), batch)))
                / KEYS as f64
        };
        let read = each(&|meter, batch| {
            batch.iter().for_each(|it| meter.handle_read(&it.key, Some(it.position)))
        });
        let write = each(&|meter, batch| {
            meter.handle_stored(batch);
            meter.handle_writes(batch);
        });
        now += INTERVAL;
        let reading =
            seconds(|| summarizer.handle_reading(meter.lock().poll_reading(now).unwrap(), None));
        // Only a full minute of requests makes a reading as dear as it gets.
        [read, write, if summarizer.usage().seconds < 60 { f64::INFINITY } else { reading }]
    });
    println!("- a read: {:.1} ns\n- a write: {:.1} ns", read * 1e9, write * 1e9);
    println!(
        "- a reading: {:.1} ms, or {:.2}% of a core",
        reading * 1e3,
        100.0 * reading / INTERVAL.as_secs_f64()
    );
}
