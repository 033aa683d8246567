//! Timing that tolerates a shared machine: short rounds, taken in turn, and the best of each.

use std::{hint::black_box, time::Instant};

/// The seconds that `work` takes, not counting the dropping of its result.
pub fn seconds<T>(work: impl FnOnce() -> T) -> f64 {
    let started = Instant::now();
    let _result = black_box(work());
    started.elapsed().as_secs_f64()
}

/// The least time for each contestant, over `rounds` rounds that each time them all.
pub fn best_of<const N: usize>(rounds: usize, mut round: impl FnMut() -> [f64; N]) -> [f64; N] {
    (0..rounds).fold([f64::INFINITY; N], |best, _| {
        let times = round();
        std::array::from_fn(|contestant| best[contestant].min(times[contestant]))
    })
}

/// Prints a row of the growth table. `time` returns the seconds for a size.
pub fn growth(work: &str, size: usize, mut time: impl FnMut(usize) -> f64) {
    let [small, large] = best_of(7, || [time(size), time(10 * size)].map(|time| time * 1e3));
    println!("| {work} | {size} | {small:.2} | {large:.2} | {:.1} |", large / small);
}
