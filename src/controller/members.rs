//! One ShardMember for each node of an Acknowledged map, and what they report.

use std::sync::Arc;

use kube::api::{DeleteParams, Patch, PatchParams};
use kube::{Api, Resource, ResourceExt};
use serde_json::json;
use tracing::{info, warn};

use super::reconcile::{Context, ReconcileError};
use super::roster::{Roster, Stored};
use super::{CALL_DEADLINE, NAME, maps, memory::Room};
use crate::api::collection::{Collection, PAGE_BYTES};
use crate::api::{ShardMap, ShardMember};
use crate::engine::spec::Mode;

/// What a page of members may take, as text and parsed.
const PARSED_PAGE_BYTES: usize = 6 * PAGE_BYTES;

/// The members of one map.
pub(super) struct Members<'a> {
    context: &'a Context,
    namespace: String,
    map: String,
}

impl<'a> Members<'a> {
    pub fn of(map: &ShardMap, context: &'a Context) -> Self {
        Self { context, namespace: map.namespace().unwrap_or_default(), map: map.name_any() }
    }

    pub fn cached(&self) -> Option<Arc<Roster>> {
        self.context.member_cache.get(&self.namespace, &self.map)
    }

    /// Asks the API server, as the cache may lag.
    pub async fn fresh(&self, room: &mut Room<'_>) -> Result<Arc<Roster>, ReconcileError> {
        let expected = self.cached().map_or(PARSED_PAGE_BYTES, |roster| roster.bytes);
        let headroom = expected.min(self.context.memory.budget() / 2);
        let members = Collection::<Stored>::new(&self.context.streaming, Some(&self.namespace))
            .with_fields(format!("spec.shardMap={}", self.map));
        let (mut listing, mut roster) = (members.list(CALL_DEADLINE), Roster::default());
        loop {
            room.fit(roster.bytes + headroom)?;
            let Some(page) = listing.next_page().await? else { return Ok(Arc::new(roster)) };
            page.into_iter().for_each(|stored| _ = roster.insert(stored));
        }
    }

    /// Gives every node in the status a member that the map owns, and removes the others.
    pub async fn sync(&self, map: &ShardMap, roster: &Roster) -> kube::Result<()> {
        let acknowledged = map.spec.migration.mode == Mode::Acknowledged;
        let Some(status) = map.status.as_ref().filter(|_| acknowledged) else { return Ok(()) };
        for node in &status.nodes {
            self.ensure(map, &node.name, roster).await?;
        }

        let spare: Vec<_> = roster.members.keys().filter(|it| status.node(it).is_none()).collect();
        if !spare.is_empty() && maps::is_current(&self.context.client, map).await? {
            for node in spare {
                let name = ShardMember::name_for(&self.map, node);
                ignore_stale_cache(self.api().delete(&name, &DeleteParams::default()).await)?;
                info!(node, "removed a member");
            }
        }
        Ok(())
    }

    async fn ensure(&self, map: &ShardMap, node: &str, roster: &Roster) -> kube::Result<()> {
        let mut member = ShardMember::of(&self.map, node);
        member.metadata.owner_references = map.controller_owner_ref(&()).map(|owner| vec![owner]);
        let name = member.name_any();
        let Some(stored) = roster.objects.get(&name) else {
            return ignore_stale_cache(self.api().create(&maps::as_controller(), &member).await);
        };
        if let Some(error) = &stored.problem {
            warn!(error, "ShardMember {name} cannot be read; delete it");
        }
        // An earlier map of this name left it. Its report tells what the node holds, so it stays.
        if !stored.owner_uids.iter().any(|owner| Some(owner) == map.meta().uid.as_ref()) {
            let patch = json!({"metadata": {"ownerReferences": member.metadata.owner_references}});
            let (options, patch) = (PatchParams::apply(NAME), Patch::Merge(patch));
            ignore_stale_cache(self.api().patch_metadata(&name, &options, &patch).await)?;
        }
        Ok(())
    }

    fn api(&self) -> Api<ShardMember> {
        Api::namespaced(self.context.client.clone(), &self.namespace)
    }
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
