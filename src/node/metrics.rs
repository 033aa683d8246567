//! What a node counts.

use prometheus_client::metrics::{counter::Counter, gauge::Gauge};

use crate::{
    engine::status::Usage,
    telemetry::{
        Telemetry,
        instruments::{Latencies, latencies},
    },
};

#[derive(Clone)]
pub(super) struct Metrics {
    pub(super) sequence: Gauge,
    pub(super) streams: Gauge,
    pub(super) request_seconds: Latencies<[(&'static str, &'static str); 1]>,
    pub(super) keys_read: Counter,
    pub(super) records_written: Counter,
    pub(super) refusals: Counter,
    pub(super) copied_bytes: Counter,
    pub(super) copied_records: Counter,
    pub(super) filter_bytes: Gauge,
    pub(super) filter_builds: Counter,
    pub(super) purged_records: Counter,
    pub(super) reclaimed_bytes: Counter,
    pub(super) collector_scans: Counter,
    pub(super) slowed_writes: Counter,
    pub(super) clock_skewed: Gauge,
    pub(super) lapsed_leases: Counter,
    pub(super) in_sync: Gauge,
    pub(super) suspects: Gauge,
    pub(super) caught_up_records: Counter,
    pub(super) caught_up_bytes: Counter,
    pub(super) repaired_records: Counter,
    keys: Gauge,
    bytes: Gauge,
    free_bytes: Gauge,
}

impl Metrics {
    pub(super) fn register(telemetry: &Telemetry) -> Self {
        let counter = |name, help| telemetry.register(name, help, Counter::default());
        let gauge = |name, help| telemetry.register(name, help, Gauge::default());
        let no_limit = Gauge::default();
        no_limit.set(-1);
        Self {
            sequence: gauge("node_sequence", "The sequence that the node acts on"),
            streams: gauge("node_streams", "Open streams of lookups and writes"),
            request_seconds: telemetry.register(
                "node_request_duration_seconds",
                "From the arrival of a request until its reply is ready",
                latencies(),
            ),
            keys_read: counter("node_keys_read", "Keys looked up for routers"),
            records_written: counter("node_records_written", "Records written for routers"),
            refusals: counter("node_refusals", "Requests turned away by the fence"),
            copied_bytes: counter("node_copied_bytes", "Bytes of keys and values copied in"),
            copied_records: counter("node_copied_records", "Records copied in"),
            filter_bytes: gauge("node_filter_bytes", "Memory that the filters take"),
            filter_builds: counter("node_filter_builds", "Filters built from the store"),
            purged_records: counter(
                "node_purged_records",
                "Tombstones and expired records removed",
            ),
            reclaimed_bytes: counter("node_reclaimed_bytes", "Bytes of dead keys and values freed"),
            collector_scans: counter("node_collector_scans", "Scans to find dead records"),
            slowed_writes: counter("node_slowed_writes", "Writes that queued for the collector"),
            clock_skewed: gauge("node_clock_skewed", "1 if its clock and the API server's differ"),
            lapsed_leases: counter("node_lapsed_leases", "Subscriptions that ended unreleased"),
            in_sync: gauge("node_in_sync", "1 while it serves and is not out of sync"),
            suspects: gauge("node_suspects", "Other nodes that it finds silent or failing"),
            caught_up_records: counter("node_caught_up_records", "Records changed to catch up"),
            caught_up_bytes: counter("node_caught_up_bytes", "Bytes exchanged to catch up"),
            repaired_records: counter("node_repaired_records", "Records sent to mend replicas"),
            keys: gauge("node_keys", "Keys that have a value"),
            bytes: gauge("node_data_bytes", "Bytes of those keys and their values"),
            free_bytes: telemetry.register(
                "node_free_bytes",
                "Room left in the store, or -1 if it has no limit",
                no_limit,
            ),
        }
    }

    pub(super) fn show_usage(&self, usage: &Usage) {
        self.keys.set(usage.keys.cast_signed());
        self.bytes.set(usage.bytes.cast_signed());
        self.free_bytes.set(usage.free_bytes.map_or(-1, u64::cast_signed));
    }
}
