//! What the Redis port counts.

use std::time::Duration;

use prometheus_client::metrics::{counter::Counter, gauge::Gauge};

use crate::telemetry::{
    Telemetry,
    instruments::{Latencies, latencies},
};

pub struct Metrics {
    pub connections: Gauge,
    pub refused_connections: Counter,
    pub stalled_connections: Counter,
    command_seconds: Latencies<[(&'static str, &'static str); 1]>,
}

impl Metrics {
    pub fn register(telemetry: &Telemetry) -> Self {
        let counter = |name, help| telemetry.register(name, help, Counter::default());
        Self {
            connections: telemetry.register("router_connections", "Clients", Gauge::default()),
            refused_connections: counter("router_refused_connections", "Clients beyond the limit"),
            stalled_connections: counter(
                "router_stalled_connections",
                "Clients that were dropped for stalling",
            ),
            command_seconds: telemetry.register(
                "router_command_duration_seconds",
                "From the start of a command until its reply is ready",
                latencies(),
            ),
        }
    }

    /// For commands that ran together.
    pub fn note_commands(&self, name: &'static str, count: usize, took: Duration) {
        let latency = self.command_seconds.get_or_create(&[("command", name)]);
        (0..count).for_each(|_| latency.observe(took.as_secs_f64()));
    }
}
