//! How large a filter must be, and what a set of them costs a router.

use super::{BLOCK_BITS, LANES, STRIPES};

/// 4 GiB.
pub(super) const MAX_BLOCKS: usize = 1 << 27;

/// What it costs to route by filter, for keys spread evenly over the shards.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Sizing {
    /// The bytes of one shard's filter.
    pub filter_bytes: u64,
    /// The bytes of all the filters, which every router holds.
    pub router_bytes: u64,
    /// The router's bits for each key.
    pub bits_per_key: f64,
    /// The rate to expect. Sizes are rounded up, so it is below the rate asked for, unless a
    /// filter has reached its largest size.
    pub false_positive_rate: f64,
    /// The mean number of shards asked for a key that one shard holds.
    pub asked_if_present: f64,
    /// The mean number of shards asked for a key that none holds.
    pub asked_if_absent: f64,
}

impl Sizing {
    /// The figures for `keys` keys in all, on `shards` shards whose filters are sized for `rate`.
    pub fn new(keys: u64, shards: u64, rate: f64) -> Self {
        let shards = shards.max(1);
        let keys_each = keys.div_ceil(shards);
        let blocks = blocks_for(keys_each, rate);
        let filter_bytes = (blocks * (BLOCK_BITS / 8)) as u64;
        let false_positive_rate = rate_at(keys_each as f64 / blocks as f64);
        Self {
            filter_bytes,
            router_bytes: filter_bytes.saturating_mul(shards),
            bits_per_key: 8.0 * filter_bytes as f64 / keys_each.max(1) as f64,
            false_positive_rate,
            asked_if_present: 1.0 + (shards - 1) as f64 * false_positive_rate,
            asked_if_absent: shards as f64 * false_positive_rate,
        }
    }
}

/// The first size that keeps `rate`, in a series that grows by 9% a step. With few sizes, shards of
/// about the same size get equal filters, which an index can transpose together.
pub(super) fn blocks_for(capacity: u64, rate: f64) -> usize {
    let rate = if rate.is_nan() { 0.5 } else { rate.clamp(1e-9, 0.5) };
    std::iter::successors(Some(1), |&each| Some(each + (each * 9 / 100).max(1)))
        .map(|each: usize| each * STRIPES)
        .take_while(|&blocks| blocks < MAX_BLOCKS)
        .find(|&blocks| rate_at(capacity as f64 / blocks as f64) <= rate)
        .unwrap_or(MAX_BLOCKS)
}

/// The false-positive rate with a mean of `mean` keys in a block. Their number is Poisson.
fn rate_at(mean: f64) -> f64 {
    // By here the rate is 1 to four places, and not far beyond it the sum underflows.
    if mean > 400.0 {
        return 1.0;
    }
    let (mut chance, mut bit_is_clear, mut rate) = ((-mean).exp(), 1.0_f64, 0.0);
    for keys in 1..2 * mean as u32 + 40 {
        chance *= mean / f64::from(keys);
        bit_is_clear *= 31.0 / 32.0;
        rate += chance * (1.0 - bit_is_clear).powi(LANES as i32);
    }
    rate
}
