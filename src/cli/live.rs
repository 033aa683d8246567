//! ShardMaps in a cluster.

use std::time::Duration;

use anyhow::{Context, Result};
use kube::api::{Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use shardmap::api::ShardMap;

use super::cluster::Cluster;

/// How long the API server may take over one request.
const PATIENCE: Duration = Duration::from_secs(30);

/// The ShardMaps of the chosen namespace.
pub struct Maps {
    pub client: Client,
    pub api: Api<ShardMap>,
}

impl Maps {
    pub async fn of(cluster: &Cluster) -> Result<Self> {
        let client = cluster.client().await?;
        Ok(Self { api: Api::default_namespaced(client.clone()), client })
    }

    pub async fn get(&self, name: &str) -> Result<ShardMap> {
        let map = answer(self.api.get_opt(name)).await;
        map.with_context(|| format!("cannot read the ShardMap {name}"))?.with_context(|| {
            format!(
                "there is no ShardMap {name} in the namespace {}",
                self.client.default_namespace()
            )
        })
    }

    /// Merges `fields` into `spec.migration`, unless the map was made again since it was read.
    pub async fn steer(&self, map: &ShardMap, fields: Value) -> Result<ShardMap> {
        let name = map.name_any();
        let patch = json!({"metadata": {"uid": map.uid()}, "spec": {"migration": fields}});
        let patched = answer(self.api.patch(&name, &patching(), &Patch::Merge(patch))).await;
        patched.with_context(|| format!("cannot change the ShardMap {name}"))
    }
}

pub fn patching() -> PatchParams {
    PatchParams { field_manager: Some("shardmap-cli".to_owned()), ..PatchParams::default() }
}

/// Waits for a request, but not for ever, and keeps only the API server's own words of a refusal.
pub async fn answer<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T> {
    let answer = tokio::time::timeout(PATIENCE, request).await;
    match answer.ok().with_context(|| format!("the API server did not answer in {PATIENCE:?}"))? {
        Err(kube::Error::Api(refusal)) => Err(anyhow::anyhow!(refusal.message)),
        answer => Ok(answer?),
    }
}
