//! Turns changes in the cluster into reconciles of the maps that they concern.

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::StatefulSet;
use kube::api::{ListParams, ObjectMeta, PartialObjectMeta};
use kube::runtime::reflector::{self, ObjectRef, Store};
use kube::runtime::{controller::Controller, watcher::Event};
use kube::{Api, Client, ResourceExt};
use tracing::info;

use super::{
    CALL_DEADLINE, Config, Error, clocks::Clocks, events::Events, maps::MapMetadata, member_cache,
    memory::Memory, metrics::Metrics, reconcile, roster,
};
use crate::api::collection::{Collection, Object};
use crate::api::pulse::{Need, Pulse};
use crate::api::{MAP_ANNOTATION, call::with_deadline, watch::watch};

const FORGET_DELETED_EVERY: Duration = Duration::from_secs(2);

/// Reports a missing CRD or permission at start-up. A watch would only retry for ever.
pub(super) async fn check_access(client: &Client, config: &Config) -> Result<(), Error> {
    let client = with_deadline(client, CALL_DEADLINE);
    let maps: Api<MapMetadata> = match &config.namespace {
        Some(namespace) => Api::namespaced(client, namespace),
        None => Api::all(client),
    };
    match maps.list(&ListParams::default().limit(1)).await {
        Ok(_) => Ok(()),
        Err(kube::Error::Api(status)) if status.code == 404 => Err(Error::NoCrd),
        Err(error) => Err(Error::List(error)),
    }
}

/// Keeps every map reconciled until the future is dropped.
pub(super) async fn reconcile_all(
    client: &Client,
    config: &Config,
    metrics: &Metrics,
    clocks: &Arc<Clocks>,
) {
    info!(identity = config.identity, "reconciling");
    let term = metrics.start_term();
    let (maps, mut map_writer) = reflector::store();
    let mut member_writer = member_cache::Writer::default();
    let timed = with_deadline(client, CALL_DEADLINE);
    let context = Arc::new(reconcile::Context {
        streaming: client.clone(),
        member_cache: member_writer.cache(),
        memory: Memory::new(config.memory_budget),
        events: Events::new(timed.clone(), &config.identity),
        client: timed,
        metrics: metrics.clone(),
        clocks: clocks.clone(),
        watching_since: Timestamp::now(),
    });

    let watches = Watches { client, config, maps: &maps };
    let of_maps = watches.triggers(
        |map: &MapMetadata| Some(map.name_any()),
        move |event| {
            map_writer.apply_watcher_event(&event.modify(keep_only_identity));
            true
        },
    );
    let of_members =
        watches.triggers(|it| Some(roster::map_of(it)), move |event| member_writer.apply(event));
    let of_sets = watches.triggers(
        |set: &PartialObjectMeta<StatefulSet>| set.annotations().get(MAP_ANNOTATION).cloned(),
        |_| true,
    );
    // `Memory` limits how many run at once.
    let reconciles = Controller::for_stream(stream::pending(), maps.clone())
        .reconcile_on(of_maps)
        .reconcile_on(of_members)
        .reconcile_on(of_sets)
        .run(reconcile::run, reconcile::error_policy, context)
        .for_each(|_| ready(()));

    let forget_deleted = async {
        loop {
            tokio::time::sleep(FORGET_DELETED_EVERY).await;
            term.retain_maps(|namespace, name| {
                maps.get(&ObjectRef::new(name).within(namespace)).is_some()
            });
        }
    };
    tokio::select! {
        () = reconciles => {}
        () = forget_deleted => {}
    }
}

struct Watches<'a> {
    client: &'a Client,
    config: &'a Config,
    maps: &'a Store<MapMetadata>,
}

impl Watches<'_> {
    /// The maps to reconcile, each named once `cache` has the change and finds it news. A list counts
    /// only when it is whole, and then for every map: it does not tell what has changed, or has gone.
    fn triggers<K: Object, C: FnMut(Event<K>) -> bool + Send + 'static>(
        &self,
        map_of: fn(&K) -> Option<String>,
        mut cache: C,
    ) -> impl Stream<Item = ObjectRef<MapMetadata>> + Send + use<K, C> {
        let (Config { namespace, telemetry, resync, .. }, maps) = (self.config, self.maps.clone());
        let objects = Collection::<K>::new(self.client, namespace.as_deref());
        watch(objects, *resync, Pulse::of::<K>(telemetry, Need::Always)).flat_map(move |event| {
            let is_listed = matches!(event, Event::InitDone);
            let mut due = Vec::new();
            if let Event::Apply(object) | Event::Delete(object) = &event {
                let namespace = object.namespace().unwrap_or_default();
                due.extend(map_of(object).map(|map| ObjectRef::new(&map).within(&namespace)));
            }
            if !cache(event) {
                due.clear();
            }
            if is_listed {
                due.extend(maps.state().iter().map(|map| ObjectRef::from_obj(&**map)));
            }
            stream::iter(due)
        })
    }
}

/// Annotations alone may take 256 KiB for each map.
fn keep_only_identity(map: &mut MapMetadata) {
    let ObjectMeta { name, namespace, uid, .. } = std::mem::take(&mut map.metadata);
    map.metadata = ObjectMeta { name, namespace, uid, ..ObjectMeta::default() };
}
