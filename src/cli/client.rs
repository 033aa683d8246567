//! Reads and changes the ShardMaps and ShardMembers of a cluster.

use std::time::Duration;

use anyhow::{Context, Result};
use kube::api::{ListParams, Patch, PatchParams};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use shardmap::api::{ShardMap, ShardMember};

use super::flags::ClusterFlags;

/// How long the API server may take over one request.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

/// The ShardMaps of the chosen namespace.
pub struct Maps {
    pub client: Client,
    pub api: Api<ShardMap>,
}

impl Maps {
    pub async fn of(cluster: &ClusterFlags) -> Result<Self> {
        let client = cluster.client().await?;
        Ok(Self { api: Api::default_namespaced(client.clone()), client })
    }

    pub async fn find(&self, name: &str) -> Result<Option<ShardMap>> {
        call(self.api.get_opt(name))
            .await
            .with_context(|| format!("cannot read the ShardMap {name}"))
    }

    pub async fn get(&self, name: &str) -> Result<ShardMap> {
        self.find(name).await?.with_context(|| {
            format!(
                "there is no ShardMap {name} in the namespace {}",
                self.client.default_namespace()
            )
        })
    }

    fn member_api(&self) -> Api<ShardMember> {
        Api::default_namespaced(self.client.clone())
    }

    pub async fn members(&self, name: &str) -> Result<Vec<ShardMember>> {
        let of_map = ListParams::default().fields(&format!("spec.shardMap={name}"));
        let listed = call(self.member_api().list(&of_map)).await;
        Ok(listed.context("cannot list the members")?.items)
    }

    /// Sets or clears `spec.lostStoreID` in a node's ShardMember.
    pub async fn declare_lost(
        &self,
        name: &str,
        node: &str,
        store: Option<&str>,
    ) -> Result<ShardMember> {
        let member = ShardMember::name_for(name, node);
        let patch = Patch::Merge(json!({"spec": {"lostStoreID": store}}));
        let patched = call(self.member_api().patch(&member, &patch_params(), &patch)).await;
        patched.with_context(|| format!("cannot change the ShardMember {member}"))
    }

    /// Merges `fields` into `spec.migration`, unless the map was deleted and recreated since it was read.
    pub async fn patch_migration(&self, map: &ShardMap, fields: Value) -> Result<ShardMap> {
        self.patch(map, json!({"spec": {"migration": fields}})).await
    }

    /// Applies a merge patch, unless the map was deleted and recreated since it was read.
    pub async fn patch(&self, map: &ShardMap, mut patch: Value) -> Result<ShardMap> {
        let name = map.name_any();
        patch["metadata"]["uid"] = json!(map.uid());
        let patched = call(self.api.patch(&name, &patch_params(), &Patch::Merge(patch))).await;
        patched.with_context(|| format!("cannot change the ShardMap {name}"))
    }
}

fn patch_params() -> PatchParams {
    PatchParams { field_manager: Some("shardmap-cli".to_owned()), ..PatchParams::default() }
}

/// Sends a request with a timeout. Of a refusal, it keeps only the API server's message.
async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T> {
    let answer = tokio::time::timeout(REQUEST_TIMEOUT, request).await;
    match answer
        .ok()
        .with_context(|| format!("the API server did not answer in {REQUEST_TIMEOUT:?}"))?
    {
        Err(kube::Error::Api(refusal)) => Err(anyhow::anyhow!(refusal.message)),
        answer => Ok(answer?),
    }
}
