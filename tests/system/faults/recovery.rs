//! The stores outlive what Kubernetes knew of them: the map is made again, or restored.

use kube::api::{DeleteParams, ListParams, Patch, PatchParams, PostParams};
use serde_json::Value;
use shardmap::engine::spec::Placement;
use shardmap::engine::status::{Condition, Status, Step};

use super::rig::{MAP, Rig};
use super::shape::{Shape, held};
use crate::harness::eventually;

impl Rig {
    /// Takes the members too, as the garbage collector would.
    async fn delete_map(&self) {
        let (now, all) = (DeleteParams::default(), ListParams::default());
        self.namespace.maps().delete(MAP, &now).await.unwrap();
        self.namespace.members().delete_collection(&now, &all).await.unwrap();
        self.clients.are_served().await;
    }

    /// Puts back a spec and a status, as restoring etcd would.
    async fn restore(&mut self, spec: &Value, backup: &Status) {
        self.controller.kill();
        let mut map = self.namespace.put(MAP, spec).await;
        assert!(map.status.replace(backup.clone()).unwrap().sequence > backup.sequence);
        self.namespace.maps().replace_status(MAP, &PostParams::default(), &map).await.unwrap();
        self.controller.revive();
    }

    async fn refuses_the_layout(&self) {
        let is_mismatch = |status: &Status| {
            let stalled = status.condition(Condition::STALLED);
            stalled.is_some_and(|stalled| stalled.reason == "LayoutMismatch")
        };
        self.namespace.status_where(MAP, is_mismatch).await;
    }

    async fn adopts_above(&self, sequence: u64) -> Status {
        let is_adopted = |s: &Status| s.adopted.as_ref().is_some_and(|a| a.sequence > sequence);
        self.namespace.status_where(MAP, is_adopted).await;
        self.settle().await
    }

    /// Leaves a migration to `spec` with reads on the new holders and writes on both.
    async fn hold_after_the_switch(&self, spec: Value) -> Status {
        self.namespace.put(MAP, &held(spec)).await;
        self.namespace.status_where(MAP, |status| status.is(Step::RoutingSwitched.name())).await
    }

    /// The latest status so far that was at `step`.
    fn backup_at(&self, step: Step) -> Status {
        let versions = self.versions.borrow();
        let mut statuses = versions.iter().rev().filter_map(|map| map.status.clone());
        statuses.find(|status| status.step() == Some(step)).unwrap()
    }
}

async fn made_again(shape: Shape) {
    let rig = Rig::start(shape, &shape.rotated(0), 1).await;

    // With the same spec.
    let before = rig.status().await;
    rig.delete_map().await;
    rig.namespace.put(MAP, &shape.rotated(0)).await;
    let before = rig.adopts_above(before.sequence).await;

    // With another, which must wait until the nodes' own has been adopted.
    rig.delete_map().await;
    rig.namespace.put(MAP, &shape.rotated(1)).await;
    rig.refuses_the_layout().await;
    let patch = eventually("a patch", async || rig.report(0).await?.held?.patch).await;
    let patch = Patch::Merge(serde_json::from_str::<Value>(&patch).unwrap());
    rig.namespace.maps().patch(MAP, &PatchParams::default(), &patch).await.unwrap();
    assert_eq!(rig.adopts_above(before.sequence).await.digest, before.digest);

    // In the middle of a migration.
    let before = rig.hold_after_the_switch(shape.rotated(1)).await;
    rig.delete_map().await;
    rig.namespace.put(MAP, &shape.rotated(1)).await;
    rig.adopts_above(before.sequence).await;

    // The old holders were never told to delete, and what they have is stale by now.
    rig.migrate(&shape.rotated(0)).await;
    rig.finish().await;
}

async fn restored(shape: Shape) {
    let mut rig = Rig::start(shape, &shape.rotated(0), 2).await;

    // To a layout whose holders have long deleted their data.
    let backup = rig.status().await;
    let latest = rig.migrate(&shape.rotated(1)).await;
    rig.restore(&shape.rotated(0), &backup).await;
    rig.refuses_the_layout().await;
    rig.namespace.put(MAP, &shape.rotated(1)).await;
    rig.adopts_above(latest.sequence).await;

    // To the step that would have the present holders delete theirs.
    rig.migrate(&shape.rotated(2)).await;
    let backup = rig.backup_at(Step::SourcesReleased);
    let latest = rig.migrate(&shape.rotated(1)).await;
    rig.restore(&shape.rotated(2), &backup).await;
    rig.refuses_the_layout().await;
    rig.namespace.put(MAP, &shape.rotated(1)).await;
    rig.adopts_above(latest.sequence).await;

    // To the step of this very migration that clears what the readers now use.
    let latest = rig.hold_after_the_switch(shape.rotated(3)).await;
    let backup = rig.backup_at(Step::Planned);
    rig.restore(&shape.rotated(3), &backup).await;
    rig.adopts_above(latest.sequence).await;

    rig.migrate(&shape.rotated(0)).await;
    rig.finish().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_map_made_again_over_its_stores_loses_nothing() {
    made_again(Shape::new(Placement::KeyRange, 2)).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_filtered_map_made_again_over_its_stores_loses_nothing() {
    made_again(Shape::new(Placement::TimeRange, 1)).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_status_from_an_older_backup_loses_nothing() {
    restored(Shape::new(Placement::HashRange, 1)).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_filtered_maps_status_from_an_older_backup_loses_nothing() {
    restored(Shape::new(Placement::ExplicitRange, 2)).await;
}
