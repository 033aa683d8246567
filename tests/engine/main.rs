//! Tests of the pure engine. They need no server, and pass with `--no-default-features`.

mod export;
mod filter;
mod layouts;
mod migration;
mod protocol;
mod ranges;
mod ring;
mod usage;

use proptest::test_runner::{Config, RngSeed};

/// Settings for a property test that tries the same `cases` inputs on every run.
fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
