//! A map called `events` in a namespace of its own, with every version of its status.

use std::ops::Deref;

use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::events::v1::Event;
use kube::api::{ListParams, Patch, PatchParams, WatchEvent, WatchParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use shardmap::api::{ShardMap, ShardMember};
use shardmap::engine::status::{Condition, Report, Status, Step};

use crate::harness::{Namespace, PATIENCE, Process, eventually};

pub const MAP: &str = "events";

pub struct Fixture {
    pub namespace: Namespace,
    pub controller: Option<Process>,
}

impl Deref for Fixture {
    type Target = Namespace;

    fn deref(&self) -> &Namespace {
        &self.namespace
    }
}

impl Fixture {
    pub async fn new() -> Self {
        let namespace = Namespace::new().await;
        Self { controller: Some(namespace.controller()), namespace }
    }

    pub async fn without_controller() -> Self {
        Self { namespace: Namespace::new().await, controller: None }
    }

    pub fn process(&self) -> &Process {
        self.controller.as_ref().unwrap()
    }

    pub async fn map(&self) -> ShardMap {
        self.maps().get(MAP).await.unwrap()
    }

    /// Applies `spec`, and reports for the nodes until the map is Ready.
    pub async fn settle(&self, spec: &Value) -> Status {
        self.put(MAP, spec).await;
        self.report_until_ready().await
    }

    pub async fn report_until_ready(&self) -> Status {
        self.report_until(|status| status.is(Condition::READY)).await
    }

    pub async fn report_until_step(&self, step: Step) -> Status {
        self.report_until(|status| status.step() == Some(step)).await
    }

    /// Reports for every node that is waited for, until the status passes `check`.
    pub async fn report_until(&self, check: impl Fn(&Status) -> bool) -> Status {
        let mut reported = 0;
        loop {
            let is_due =
                |status: &Status| status.sequence != reported && !waiting_for(status).is_empty();
            let status = self.status_where(MAP, |status| check(status) || is_due(status)).await;
            if check(&status) {
                return status;
            }
            for node in waiting_for(&status) {
                self.report(node, status.sequence).await;
            }
            reported = status.sequence;
        }
    }

    pub async fn report(&self, node: &str, sequence: u64) {
        let uid = self.map().await.uid().unwrap();
        self.send(node, &Report::new(&uid, &store_of(node), sequence)).await;
    }

    /// Writes a node's report, as soon as the controller has made its member.
    pub async fn send(&self, node: &str, report: &Report) {
        let (name, members) = (ShardMember::name_for(MAP, node), self.members());
        eventually(&name, async || members.get_opt(&name).await.unwrap()).await;
        let member = json!({
            "apiVersion": "shardmap.dev/v1alpha1",
            "kind": "ShardMember",
            "metadata": {"name": name},
            "status": report,
        });
        let options = PatchParams::apply("node").force();
        members.patch_status(&name, &options, &Patch::Apply(member)).await.unwrap();
    }

    /// Waits until Ready gives this reason.
    pub async fn reason(&self, reason: &str) -> Status {
        let has_reason = |ready: &Condition| ready.reason == reason;
        self.status_where(MAP, |status| status.condition(Condition::READY).is_some_and(has_reason))
            .await
    }

    /// Waits until the map is Stalled for this reason, and returns the message.
    pub async fn stalled(&self, reason: &str) -> String {
        let status = self.reason(reason).await;
        let truths = [Condition::READY, Condition::RECONCILING, Condition::STALLED];
        assert_eq!(truths.map(|kind| status.is(kind)), [false, false, true]);
        status.condition(Condition::STALLED).unwrap().message.clone()
    }

    /// Waits until the controller has made a whole pass since the last write.
    pub async fn caught_up(&self) -> Status {
        let passes = async || self.process().metric("shardmap_reconciles_total").await;
        // The first may have begun before the last write.
        for _ in 0..2 {
            let before = passes().await;
            let touch = json!({"metadata": {"annotations": {"touched": before.to_string()}}});
            self.maps().patch(MAP, &PatchParams::default(), &Patch::Merge(touch)).await.unwrap();
            eventually("a pass", async || (passes().await > before).then_some(())).await;
        }
        self.status(MAP).await.unwrap()
    }

    /// Every status that was stored after `since`, as a watch delivers them.
    pub async fn history(&self, since: &ShardMap) -> Vec<Status> {
        let (first, last) = (since.resource_version().unwrap(), self.map().await);
        let options = WatchParams::default().fields(&format!("metadata.name={MAP}"));
        let mut watch = self.maps().watch(&options, &first).await.unwrap().boxed();
        let (mut at, mut statuses) = (since.clone(), Vec::new());
        while at.resource_version() != last.resource_version() {
            let event = tokio::time::timeout(PATIENCE, watch.try_next()).await.unwrap();
            match event.unwrap().unwrap() {
                WatchEvent::Modified(map) => {
                    statuses.extend(map.status.clone().filter(|_| map.status != at.status));
                    at = map;
                }
                WatchEvent::Bookmark(_) => {}
                other => panic!("{other:?}"),
            }
        }
        statuses
    }

    /// The namespace's events in order, once there is one with this reason.
    pub async fn events_through(&self, reason: &str) -> Vec<Event> {
        let events = Api::<Event>::default_namespaced(self.client.clone());
        eventually(reason, async || {
            let events = events.list(&ListParams::default()).await.unwrap().items;
            events.iter().any(|event| event.reason.as_deref() == Some(reason)).then_some(events)
        })
        .await
    }

    /// The note of a Warning with this reason.
    pub async fn warning(&self, reason: &str) -> String {
        let mut events = self.events_through(reason).await.into_iter();
        let event = events.find(|event| event.reason.as_deref() == Some(reason)).unwrap();
        assert_eq!(event.type_.as_deref(), Some("Warning"));
        event.note.unwrap()
    }
}

pub fn store_of(node: &str) -> String {
    format!("store-of-{node}")
}

pub fn waiting_for(status: &Status) -> &[String] {
    status.migration.as_ref().map_or(&[], |migration| &migration.waiting_for)
}

/// The shards of a spec, from `id:start:end` or `id:start:end:owner,owner`.
pub fn shards(text: &str) -> Value {
    let shard = |text: &str| {
        let parts: Vec<&str> = text.split(':').collect();
        let bound = |index: usize| parts[index].parse::<i64>().unwrap();
        let mut shard = json!({"id": parts[0], "start": bound(1), "end": bound(2)});
        if let Some(owners) = parts.get(3) {
            shard["owners"] = owners.split(',').collect();
        }
        shard
    };
    text.split_whitespace().map(shard).collect()
}

/// The shards that reads use, in the form that [`shards`] takes.
pub fn placed(status: &Status) -> String {
    let shards = status.shards.iter().map(|shard| {
        let text = format!("{}:{}:{}:{}", shard.id, shard.start, shard.end, shard.owners.join(","));
        text.trim_end_matches(':').to_owned()
    });
    shards.collect::<Vec<_>>().join(" ")
}

pub fn nodes(names: &str) -> Value {
    names.split_whitespace().map(|name| json!({"name": name})).collect()
}

pub fn acknowledged(text: &str) -> Value {
    json!({"shards": shards(text), "migration": {"mode": "Acknowledged"}})
}

/// How many steps are done. They must be the first ones.
pub fn steps_done(status: &Status) -> usize {
    let done = Step::ALL.map(|step| status.is(step.name()));
    assert!(done.is_sorted_by(|earlier, later| earlier >= later), "out of order: {done:?}");
    done.into_iter().filter(|&done| done).count()
}

/// Asserts that `history` is one whole migration, with a write of its own for each step.
pub fn assert_one_ordered_migration(history: &[Status]) {
    let mut done: Vec<usize> = history.iter().map(steps_done).collect();
    done.dedup();
    assert_eq!(done, [0, 1, 2, 3, 4, 5, 6, 7]);
    assert!(history.is_sorted_by_key(|status| status.sequence));
    let (last, earlier) = history.split_last().unwrap();
    assert!(last.is(Condition::READY));
    assert!(earlier.iter().all(|status| status.is(Condition::RECONCILING)));
    assert!(!earlier.iter().any(|status| status.is(Condition::READY)));
}

/// Gives `map` members that are too large for one page of a list, and for the controller's cache.
pub async fn add_bulky_members(namespace: &Namespace, map: &str, mebibytes: usize) {
    let report = Patch::Merge(json!({"status": {"message": "x".repeat(1 << 20)}}));
    for node in 0..mebibytes {
        let (member, members) = (ShardMember::of(map, &format!("n{node}")), namespace.members());
        members.create(&Default::default(), &member).await.unwrap();
        members.patch_status(&member.name_any(), &Default::default(), &report).await.unwrap();
    }
}
