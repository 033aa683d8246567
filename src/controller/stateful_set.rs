//! Keeps the StatefulSet of `ring.statefulSet` as large as the map needs it.

use k8s_openapi::api::apps::v1::StatefulSet;
use kube::api::{Patch, PatchParams};
use kube::core::Selector;
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use tracing::info;

use super::{NAME, maps};
use crate::api::{MAP_ANNOTATION, ShardMap};
use crate::engine::spec::StatefulSetRef;
use crate::engine::status::{Condition, Status};

/// Scales a StatefulSet whose annotation allows the map to.
pub(super) struct Scaler {
    client: Client,
    wanted: StatefulSetRef,
    replicas: u32,
    selector: Option<String>,
    resource_version: Option<String>,
}

impl Scaler {
    /// Finds the set, or says why the map may not scale it and what to do.
    pub async fn find(
        client: &Client,
        map: &ShardMap,
        wanted: &StatefulSetRef,
    ) -> kube::Result<Result<Self, String>> {
        let (name, map_name) = (&wanted.name, map.name_any());
        let Some(set) = api(client, map).get_opt(name).await? else {
            return Ok(Err(format!(
                "StatefulSet {name} does not exist. Create it with the annotation \
                 {MAP_ANNOTATION}={map_name}, or correct ring.statefulSet.name."
            )));
        };
        if set.annotations().get(MAP_ANNOTATION) != Some(&map_name) {
            return Ok(Err(format!(
                "StatefulSet {name} has not agreed to be scaled by this map. If it should be, run: \
                 kubectl annotate --overwrite statefulset {name} {MAP_ANNOTATION}={map_name}"
            )));
        }
        let spec = set.spec.unwrap_or_default();
        if spec.ordinals.and_then(|ordinals| ordinals.start).is_some_and(|start| start != 0) {
            return Ok(Err(format!(
                "StatefulSet {name} must number its pods from 0. Remove its spec.ordinals."
            )));
        }
        Ok(Ok(Self {
            client: client.clone(),
            wanted: wanted.clone(),
            replicas: spec.replicas.unwrap_or(1).unsigned_abs(),
            selector: Selector::try_from(spec.selector).ok().map(|labels| labels.to_string()),
            resource_version: set.metadata.resource_version,
        }))
    }

    /// What selects the set's pods, in the form that the scale subresource has.
    pub fn selector(&self) -> Option<String> {
        self.selector.clone()
    }

    /// Adds the pods that the spec asks for, and any that hold data.
    pub async fn grow(&mut self, map: &ShardMap) -> kube::Result<()> {
        let needed = self.needed(map.status.as_ref());
        if needed > self.replicas {
            self.scale(map, needed).await?;
        }
        Ok(())
    }

    /// Removes the other pods once the map is Ready, which means that they have released their
    /// data.
    pub async fn shrink(&mut self, map: &ShardMap) -> kube::Result<()> {
        let Some(status) = map.status.as_ref().filter(|status| {
            status.is(Condition::READY)
                && Some(status.observed_generation) == map.metadata.generation
        }) else {
            return Ok(());
        };
        let needed = self.needed(Some(status));
        if needed < self.replicas && maps::is_current(&self.client, map).await? {
            self.scale(map, needed).await?;
        }
        Ok(())
    }

    /// A shard may be pinned to a pod beyond the ring's.
    fn needed(&self, status: Option<&Status>) -> u32 {
        let holders = status.map(Status::holders).unwrap_or_default();
        let ordinals = holders.iter().filter_map(|node| self.wanted.ordinal_of(node));
        ordinals.map(|ordinal| ordinal + 1).fold(self.wanted.replicas, u32::max)
    }

    /// The version guards against an annotation that was withdrawn meanwhile.
    async fn scale(&mut self, map: &ShardMap, replicas: u32) -> kube::Result<()> {
        let patch = Patch::Merge(json!({
            "metadata": {"resourceVersion": self.resource_version},
            "spec": {"replicas": replicas},
        }));
        let (sets, name) = (api(&self.client, map), &self.wanted.name);
        let scale = sets.patch_scale(name, &PatchParams::apply(NAME), &patch).await?;
        info!(from = self.replicas, to = replicas, "scaled StatefulSet {name}");
        (self.replicas, self.resource_version) = (replicas, scale.metadata.resource_version);
        Ok(())
    }
}

fn api(client: &Client, map: &ShardMap) -> Api<StatefulSet> {
    Api::namespaced(client.clone(), &map.namespace().unwrap_or_default())
}
