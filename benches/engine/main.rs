//! The engine against its peers, in one run. `docs/internals/performance.md` has the method and
//! the results.
//!
//! `cargo bench --no-default-features --bench engine [-- NAME...]`

mod filters;
mod measure;
mod meter;
mod ranges;
mod ring;

use std::process::ExitCode;

/// The command's own allocator, for the peers too.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Each benchmark's name, whether it runs when none is named, and its code.
const BENCHMARKS: [(&str, bool, fn()); 9] = [
    ("filters", true, filters::equal_shards),
    ("filters-skewed", true, filters::skewed_shards),
    ("filters-doubled", true, filters::doubled_shards),
    ("ring", true, ring::lookups),
    ("rebalance", true, ranges::against_sorting),
    ("growth", true, growth),
    ("meter", true, meter::costs),
    ("filters-1000", false, filters::many_shards),
    ("filters-full", false, filters::full_size),
];

fn growth() {
    println!("| Work | Size | ms | Ten times the size, ms | Ratio |\n|---|---|---|---|---|");
    ranges::growth();
    ring::growth();
}

fn main() -> ExitCode {
    let named: Vec<String> = std::env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    let known = BENCHMARKS.map(|(name, ..)| name);
    if let Some(unknown) = named.iter().find(|name| !known.contains(&name.as_str())) {
        eprintln!("there is no engine benchmark {unknown:?}: choose from {}", known.join(", "));
        return ExitCode::FAILURE;
    }
    for (name, by_default, run) in BENCHMARKS {
        if named.iter().any(|named| named == name) || (named.is_empty() && by_default) {
            println!("\n## {name}\n");
            run();
        }
    }
    ExitCode::SUCCESS
}
