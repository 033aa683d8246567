//! What the controller counts.

use std::collections::HashSet;
use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;
use parking_lot::Mutex;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::metrics::{counter::Counter, family::Family, gauge::Gauge};

use crate::api::ShardMap;
use crate::engine::spec::Placement;
use crate::engine::status::{Condition, Outcome, Status};
use crate::telemetry::Telemetry;

const CONDITIONS: [&str; 4] =
    [Condition::READY, Condition::RECONCILING, Condition::STALLED, Condition::DEGRADED];

type Label = [(&'static str, &'static str); 1];
type MapLabels = [(&'static str, String); 2];
type ConditionLabels = [(&'static str, String); 3];

#[derive(Clone)]
pub(super) struct Metrics {
    leader: Gauge,
    reconciles: Family<Label, Counter>,
    status_writes: Counter,
    step_seconds: Family<Label, Histogram, fn() -> Histogram>,
    migrations: Family<Label, Counter>,
    moves: Counter,
    conditions: Family<ConditionLabels, Gauge>,
    coverage_end: Family<MapLabels, Gauge>,
    coverage_ending: Family<MapLabels, Gauge>,
    pub clock_skewed: Gauge,
    /// The namespaces and names of the maps that have series.
    exported: Arc<Mutex<HashSet<(String, String)>>>,
}

impl Metrics {
    pub fn register(telemetry: &Telemetry) -> Self {
        let seconds: fn() -> Histogram = || Histogram::new(exponential_buckets(1.0, 3.0, 11));
        Self {
            leader: telemetry.register(
                "leader",
                "1 while this controller is the active one",
                Gauge::default(),
            ),
            reconciles: telemetry.register(
                "reconciles",
                "Reconciles of a map, by result",
                Family::default(),
            ),
            status_writes: telemetry.register(
                "status_writes",
                "Statuses of ShardMaps written",
                Counter::default(),
            ),
            step_seconds: telemetry.register(
                "step_duration_seconds",
                "How long steps of migrations took",
                Family::new_with_constructor(seconds),
            ),
            migrations: telemetry.register("migrations", "Migrations ended", Family::default()),
            moves: telemetry.register(
                "moves",
                "Ranges moved by completed migrations",
                Counter::default(),
            ),
            conditions: telemetry.register(
                "map_condition",
                "1 while a map's condition is True",
                Family::default(),
            ),
            coverage_end: telemetry.register(
                "map_coverage_end_timestamp_seconds",
                "From when no shard of a TimeRange map covers new keys",
                Family::default(),
            ),
            coverage_ending: telemetry.register(
                "map_coverage_ending",
                "1 while a TimeRange map is running out of shards, or has run out",
                Family::default(),
            ),
            clock_skewed: telemetry.register(
                "controller_clock_skewed",
                "1 if its clock and the API server's differ",
                Gauge::default(),
            ),
            exported: Arc::default(),
        }
    }

    pub fn start_term(&self) -> Term<'_> {
        self.leader.set(1);
        Term(self)
    }

    pub fn count_reconcile(&self, result: &'static str) {
        self.reconciles.get_or_create(&[("result", result)]).inc();
    }

    pub fn count_write(&self, before: Option<&Status>, after: &Status) {
        self.status_writes.inc();
        let Some(was) = before.and_then(|status| status.migration.as_ref()) else { return };
        let is_under_way = (after.migration.as_ref())
            .is_some_and(|now| now.step == was.step && now.step_done_at.is_none());
        if was.step_done_at.is_none() && !is_under_way {
            let seconds = Timestamp::now().duration_since(was.step_started_at).as_secs_f64();
            self.step_seconds.get_or_create(&[("step", was.step.name())]).observe(seconds.max(0.0));
        }
        if let (None, Some(last)) = (&after.migration, &after.last_migration) {
            let (outcome, moves) = match last.outcome {
                Outcome::Completed => ("Completed", last.move_count),
                Outcome::RolledBack => ("RolledBack", 0),
            };
            self.migrations.get_or_create(&[("outcome", outcome)]).inc();
            self.moves.inc_by(moves as u64);
        }
    }

    pub fn set_conditions(&self, map: &ShardMap) {
        let (namespace, name) = (map.namespace().unwrap_or_default(), map.name_any());
        let mut exported = self.exported.lock();
        // A reconcile can outlive its term by a moment.
        if self.leader.get() == 0 {
            return;
        }
        for condition in CONDITIONS {
            let holds = map.status.as_ref().is_some_and(|status| status.is(condition));
            self.conditions.get_or_create(&labels(&namespace, &name, condition)).set(holds.into());
        }
        if let Some(status) =
            map.status.as_ref().filter(|_| map.spec.placement == Placement::TimeRange)
        {
            let (labels, now) = (map_labels(&namespace, &name), Timestamp::now().as_second());
            let end = status.covered_until(now).map_or(0, |last| last.saturating_add(1));
            self.coverage_end.get_or_create(&labels).set(end);
            self.coverage_ending
                .get_or_create(&labels)
                .set(status.coverage_warning.is_some().into());
        }
        exported.insert((namespace, name));
    }
}

/// A term as leader. When it ends, the maps' conditions are no longer exported: they would go stale.
pub(super) struct Term<'a>(&'a Metrics);

impl Term<'_> {
    /// Forgets the maps for whose namespace and name `exists` is false.
    pub fn retain_maps(&self, exists: impl Fn(&str, &str) -> bool) {
        let mut exported = self.0.exported.lock();
        for (namespace, name) in exported.extract_if(|(namespace, name)| !exists(namespace, name)) {
            for condition in CONDITIONS {
                self.0.conditions.remove(&labels(&namespace, &name, condition));
            }
            self.0.coverage_end.remove(&map_labels(&namespace, &name));
            self.0.coverage_ending.remove(&map_labels(&namespace, &name));
        }
    }
}

impl Drop for Term<'_> {
    fn drop(&mut self) {
        self.0.leader.set(0);
        self.retain_maps(|_, _| false);
    }
}

fn labels(namespace: &str, name: &str, condition: &str) -> ConditionLabels {
    [("namespace", namespace.into()), ("name", name.into()), ("condition", condition.into())]
}

fn map_labels(namespace: &str, name: &str) -> MapLabels {
    [("namespace", namespace.into()), ("name", name.into())]
}
