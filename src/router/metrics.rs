//! What a router counts.

use prometheus_client::metrics::{
    counter::Counter, family::Family, gauge::Gauge, histogram::Histogram,
};

use super::routing::Kind;
use crate::telemetry::{
    Telemetry,
    instruments::{Latencies, latencies},
};

type Labels<const N: usize> = [(&'static str, String); N];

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
    request_seconds: Latencies<Labels<2>>,
    node_failures: Family<Labels<1>, Counter>,
    hedges: Family<Labels<1>, Counter>,
}

/// The series of one node.
pub(super) struct NodeMetrics {
    /// By [`Kind`].
    pub(super) request_seconds: [Histogram; 3],
    pub(super) failures: Counter,
    pub(super) hedges: Counter,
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
            request_seconds: telemetry.register(
                "router_node_request_duration_seconds",
                "How long nodes took over the requests that they carried out",
                latencies(),
            ),
            node_failures: telemetry.register(
                "router_node_failures",
                "Requests that a node refused, or did not answer",
                Family::default(),
            ),
            hedges: telemetry.register(
                "router_hedges",
                "Keys that were asked of another holder, as this node was late",
                Family::default(),
            ),
        }
    }

    pub(super) fn of_node(&self, node: &str) -> NodeMetrics {
        // The encoder escapes nothing, and a ShardMember may name any node.
        let node = [("node", node.replace(['"', '\\', '\n'], "_"))];
        let of_kind = |kind: Kind| [node[0].clone(), ("kind", kind.name().to_owned())];
        NodeMetrics {
            request_seconds: Kind::ALL
                .map(|it| self.request_seconds.get_or_create_owned(&of_kind(it))),
            failures: self.node_failures.get_or_create_owned(&node),
            hedges: self.hedges.get_or_create_owned(&node),
        }
    }
}
