//! Turns changes in the cluster into reconciles of the maps that they concern.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::apps::v1::StatefulSet;
use kube::api::{ListParams, PartialObjectMeta};
use kube::runtime::controller::{self, Controller};
use kube::runtime::reflector::{self, ObjectRef};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use tracing::{info, warn};

use super::{
    Config, Error, events::Events, maps::MapMetadata, members, metrics::Metrics, reconcile,
};
use crate::api::{MAP_ANNOTATION, watch_backoff};

/// How many maps are worked on at once. It bounds memory and the load on the API server.
const CONCURRENT_MAPS: u16 = 16;
/// Some load balancers silently cut a connection that has been idle for four minutes.
const WATCH_SECONDS: u32 = 200;
const FORGET_DELETED_EVERY: Duration = Duration::from_secs(2);
/// The three watches share one back-off, and each waits it out in turn once a restarted API server
/// is back. So it is far shorter than kube's default.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Reports a missing CRD or permission at start-up. A watch would only retry for ever.
pub(super) async fn check_access(client: &Client, config: &Config) -> Result<(), Error> {
    match scoped_api::<MapMetadata>(client, config).list(&ListParams::default().limit(1)).await {
        Ok(_) => Ok(()),
        Err(kube::Error::Api(status)) if status.code == 404 => Err(Error::NoCrd),
        Err(error) => Err(Error::List(error)),
    }
}

/// Keeps every map reconciled until the future is dropped.
pub(super) async fn reconcile_all(client: &Client, config: &Config, metrics: &Metrics) {
    info!(identity = config.identity, "reconciling");
    let term = metrics.start_term();
    let watch = watcher::Config::default().timeout(WATCH_SECONDS);

    let (member_cache, writer) = reflector::store();
    let member_changes = watcher(scoped_api::<members::Stored>(client, config), watch.clone())
        .modify(|member| member.managed_fields_mut().clear())
        .reflect(writer)
        .touched_objects();
    let controller = Controller::new(scoped_api::<MapMetadata>(client, config), watch.clone())
        .watches_stream(member_changes, |member| {
            let map = match &member.0 {
                Ok(member) => &member.spec.shard_map,
                Err(_) => &member.owner_references().first()?.name,
            };
            Some(map_ref(&member, map))
        })
        .watches(scoped_api::<PartialObjectMeta<StatefulSet>>(client, config), watch, |set| {
            Some(map_ref(&set, set.annotations().get(MAP_ANNOTATION)?))
        })
        .trigger_backoff(watch_backoff(LONGEST_PAUSE))
        .with_config(controller::Config::default().concurrency(CONCURRENT_MAPS));

    let maps = controller.store();
    let forget_deleted = async {
        loop {
            tokio::time::sleep(FORGET_DELETED_EVERY).await;
            term.retain_maps(|namespace, name| {
                maps.get(&ObjectRef::new(name).within(namespace)).is_some()
            });
        }
    };
    let context = Arc::new(reconcile::Context {
        client: client.clone(),
        member_cache,
        events: Events::new(client.clone(), &config.identity),
        metrics: metrics.clone(),
        watching_since: Timestamp::now(),
    });
    let reconciles =
        controller.run(reconcile::run, reconcile::error_policy, context).for_each(async |end| {
            if let Err(controller::Error::QueueError(error)) = end {
                warn!(%error, "a watch failed and will be retried");
            }
        });
    tokio::select! {
        () = reconciles => {}
        () = forget_deleted => {}
    }
}

fn scoped_api<K>(client: &Client, config: &Config) -> Api<K>
where
    K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
{
    match &config.namespace {
        Some(namespace) => Api::namespaced(client.clone(), namespace),
        None => Api::all(client.clone()),
    }
}

/// The map of this name in the namespace of `object`.
fn map_ref(object: &impl Resource, map: &str) -> ObjectRef<MapMetadata> {
    ObjectRef::new(map).within(&object.namespace().unwrap_or_default())
}
