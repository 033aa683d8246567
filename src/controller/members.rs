//! One ShardMember for each node of an Acknowledged map, and what they report.

use std::collections::BTreeMap;
use std::sync::Arc;

use kube::api::{DeleteParams, ListParams, Patch, PatchParams};
use kube::core::DeserializeGuard;
use kube::runtime::reflector::{ObjectRef, Store};
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::json;
use tracing::{info, warn};

use super::{NAME, maps};
use crate::api::{ShardMap, ShardMember};
use crate::engine::{migration::Member, spec::Mode};

/// A member as it is stored. One that cannot be parsed counts as no report, and stops no watch.
pub(super) type Stored = DeserializeGuard<ShardMember>;

/// The members of one map.
pub(super) struct Members<'a> {
    client: &'a Client,
    cache: &'a Store<Stored>,
    namespace: String,
    map: String,
}

impl<'a> Members<'a> {
    /// Waits for the cache to fill, since an empty one would look like silence.
    pub async fn of(map: &ShardMap, client: &'a Client, cache: &'a Store<Stored>) -> Self {
        // This fails only if the watch has ended, which outlives every reconcile.
        let _ = cache.wait_until_ready().await;
        Self { client, cache, namespace: map.namespace().unwrap_or_default(), map: map.name_any() }
    }

    pub fn cached(&self) -> BTreeMap<String, Member> {
        self.in_cache().iter().filter_map(|stored| valid(stored)).map(entry).collect()
    }

    /// Asks the API server, as the cache may lag.
    pub async fn fresh(&self) -> kube::Result<BTreeMap<String, Member>> {
        let of_map = ListParams::default().fields(&format!("spec.shardMap={}", self.map));
        let api: Api<Stored> = Api::namespaced(self.client.clone(), &self.namespace);
        Ok(api.list(&of_map).await?.iter().filter_map(valid).map(entry).collect())
    }

    /// Gives every node in the status a member that the map owns, and removes the others.
    pub async fn sync(&self, map: &ShardMap) -> kube::Result<()> {
        let acknowledged = map.spec.migration.mode == Mode::Acknowledged;
        let Some(status) = map.status.as_ref().filter(|_| acknowledged) else { return Ok(()) };
        for node in &status.nodes {
            self.ensure(map, &node.name).await?;
        }

        let cached = self.in_cache();
        let members = cached.iter().filter_map(|stored| valid(stored));
        let spare: Vec<_> = members.filter(|one| status.node(&one.spec.node).is_none()).collect();
        if !spare.is_empty() && maps::is_current(self.client, map).await? {
            for member in spare {
                let deleted = self.api().delete(&member.name_any(), &DeleteParams::default()).await;
                ignore_stale_cache(deleted)?;
                info!(node = member.spec.node, "removed a member");
            }
        }
        Ok(())
    }

    async fn ensure(&self, map: &ShardMap, node: &str) -> kube::Result<()> {
        let mut member = ShardMember::of(&self.map, node);
        member.metadata.owner_references = map.controller_owner_ref(&()).map(|owner| vec![owner]);
        let name = member.name_any();
        let Some(stored) = self.cache.get(&ObjectRef::new(&name).within(&self.namespace)) else {
            return ignore_stale_cache(self.api().create(&maps::as_controller(), &member).await);
        };
        if let Err(error) = &stored.0 {
            warn!(%error, "ShardMember {name} cannot be read; delete it");
        }
        // An earlier map of this name left it. Its report tells what the node holds, so it stays.
        if !stored
            .owner_references()
            .iter()
            .any(|owner| Some(&owner.uid) == map.meta().uid.as_ref())
        {
            let patch = json!({"metadata": {"ownerReferences": member.metadata.owner_references}});
            let (options, patch) = (PatchParams::apply(NAME), Patch::Merge(patch));
            ignore_stale_cache(self.api().patch_metadata(&name, &options, &patch).await)?;
        }
        Ok(())
    }

    fn in_cache(&self) -> Vec<Arc<Stored>> {
        self.cache.state_filter(|stored| {
            stored.meta().namespace.as_ref() == Some(&self.namespace)
                && stored.0.as_ref().is_ok_and(|member| member.spec.shard_map == self.map)
        })
    }

    fn api(&self) -> Api<ShardMember> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }
}

fn valid(stored: &Stored) -> Option<&ShardMember> {
    stored.0.as_ref().ok().filter(|member| member.has_expected_name())
}

fn entry(member: &ShardMember) -> (String, Member) {
    (member.spec.node.clone(), member.into())
}

/// These errors mean that the cache is behind. When it catches up, the map is reconciled again.
fn ignore_stale_cache<T>(answer: kube::Result<T>) -> kube::Result<()> {
    match answer {
        Err(kube::Error::Api(status)) if status.is_already_exists() || status.is_not_found() => {
            Ok(())
        }
        answer => answer.map(drop),
    }
}
