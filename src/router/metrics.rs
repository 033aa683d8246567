//! What a router counts.

use prometheus_client::metrics::{counter::Counter, gauge::Gauge};

use crate::telemetry::Telemetry;

#[derive(Clone)]
pub(super) struct Metrics {
    pub(super) lookups: Counter,
    pub(super) writes: Counter,
    pub(super) retries: Counter,
    pub(super) errors: Counter,
    pub(super) shards_asked: Counter,
    pub(super) nodes_asked: Counter,
    pub(super) lookup_messages: Counter,
    pub(super) filter_checks: Counter,
    pub(super) false_positives: Counter,
    pub(super) filter_bytes: Gauge,
    pub(super) filters_loaded: Gauge,
    pub(super) filters_missing: Gauge,
    pub(super) lapsed_leases: Counter,
    pub(super) clock_skewed: Gauge,
}

impl Metrics {
    pub(super) fn register(telemetry: &Telemetry) -> Self {
        let counter = |name, help| telemetry.register(name, help, Counter::default());
        let gauge = |name, help| telemetry.register(name, help, Gauge::default());
        Self {
            lookups: counter("router_lookups", "Keys looked up, for reads and before writes"),
            writes: counter("router_writes", "Puts and deletes"),
            retries: counter("router_retries", "Times that a request started over"),
            errors: counter("router_errors", "Requests that a node or a lost range made fail"),
            shards_asked: counter("router_shards_asked", "Shards that lookups had to ask"),
            nodes_asked: counter("router_nodes_asked", "Nodes that lookups asked for them"),
            lookup_messages: counter("router_lookup_messages", "Messages that it took to ask them"),
            filter_checks: counter("router_filter_checks", "Answers of filters that were believed"),
            false_positives: counter("router_false_positives", "Those that said maybe in vain"),
            filter_bytes: gauge("router_filter_bytes", "Memory that the filter index takes"),
            filters_loaded: gauge("router_filters_loaded", "Ranges whose filter it has"),
            filters_missing: gauge("router_filters_missing", "Ranges that every lookup must ask"),
            lapsed_leases: counter("router_lapsed_leases", "Subscriptions that lapsed or broke"),
            clock_skewed: gauge(
                "router_clock_skewed",
                "1 if its clock and the API server's differ",
            ),
        }
    }
}
