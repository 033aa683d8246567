//! Kinds of metrics that nodes and routers share.

use prometheus_client::metrics::{
    family::Family,
    gauge::Gauge,
    histogram::{Histogram, exponential_buckets},
};

pub(crate) type Latencies<Labels> = Family<Labels, Histogram, fn() -> Histogram>;

/// Histograms of seconds, from a fifth of a millisecond to beyond a router's default deadline.
pub(crate) fn latencies<Labels: Clone + Eq + std::hash::Hash>() -> Latencies<Labels> {
    Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.0002, 3.0, 11)))
}

/// Counts as one in a gauge for as long as it lives.
pub(crate) struct Presence(Gauge);

impl Presence {
    pub(crate) fn new(gauge: &Gauge) -> Self {
        gauge.inc();
        Self(gauge.clone())
    }
}

impl Drop for Presence {
    fn drop(&mut self) {
        self.0.dec();
    }
}
