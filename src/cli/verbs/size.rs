//! `shardmap size`: what routing with Bloom filters costs.

use anyhow::{Context, Result, ensure};
use shardmap::engine::filter::Sizing;
use shardmap::engine::spec::limits::{
    MAX_BARE_INTEGER, MAX_FALSE_POSITIVE_RATE, MAX_SHARDS, MIN_FALSE_POSITIVE_RATE,
};

use crate::cli::output::{self, Output, text};

#[derive(clap::Args)]
pub struct Args {
    /// Keys in all shards together, such as 5000000000 or 5e9
    #[arg(long, value_parser = keys)]
    keys: u64,
    /// Number of shards
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..=MAX_SHARDS as u64))]
    shards: u64,
    /// The spec's filter.falsePositiveRate
    #[arg(long, default_value = "0.01", value_parser = rate)]
    rate: f64,
    #[command(flatten)]
    output: Output,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let sizing = Sizing::new(self.keys, self.shards, self.rate);
        if sizing.false_positive_rate > self.rate {
            output::note("warning: the largest filter cannot keep this rate; use more shards");
        }
        self.output.format.print(&sizing, |sizing| {
            let rows = [
                ("Memory of each router", text::bytes(sizing.router_bytes)),
                ("Filter of each shard", text::bytes(sizing.filter_bytes)),
                ("Bits for each key", format!("{:.1}", sizing.bits_per_key)),
                ("False positives", format!("{:.4}%", sizing.false_positive_rate * 100.0)),
                ("Shards asked, key present", format!("{:.2}", sizing.asked_if_present)),
                ("Shards asked, key absent", format!("{:.2}", sizing.asked_if_absent)),
            ];
            let table = text::table(&[], rows.map(|(name, value)| [name.to_owned(), value]));
            format!("{} keys on {}\n{table}", self.keys, text::count(self.shards as usize, "shard"))
        })
    }
}

fn keys(text: &str) -> Result<u64> {
    let keys = text.replace('_', "").parse::<f64>().ok();
    keys.filter(|keys| keys.fract() == 0.0 && (1.0..=MAX_BARE_INTEGER as f64).contains(keys))
        .map(|keys| keys as u64)
        .with_context(|| format!("must be a whole number from 1 to {MAX_BARE_INTEGER}"))
}

fn rate(text: &str) -> Result<f64> {
    let rate = text.parse().unwrap_or(f64::NAN);
    ensure!(
        (MIN_FALSE_POSITIVE_RATE..=MAX_FALSE_POSITIVE_RATE).contains(&rate),
        "must be from {MIN_FALSE_POSITIVE_RATE} to {MAX_FALSE_POSITIVE_RATE}; 1% is 0.01"
    );
    Ok(rate)
}
