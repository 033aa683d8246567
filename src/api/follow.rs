//! Keeps one map and its members in memory, for a node or a router.
//!
//! What was last seen stays, through an outage and through a deletion: traffic must go on.

use std::{collections::BTreeMap, fmt::Debug, pin::pin, sync::Arc, time::Duration};

use futures::StreamExt;
use kube::{
    Api, Client, Resource,
    core::DeserializeGuard,
    runtime::{WatchStreamExt, watcher},
};
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::{ShardMap, ShardMember, watch_backoff};

const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// A connection that dies in silence is noticed only when its watch should have ended, and until
/// then this node holds up every migration.
const WATCH_SECONDS: u32 = 20;

/// The members of a map, by node.
pub(crate) type Members = BTreeMap<String, ShardMember>;

/// The latest map and members. Watching stops when this is dropped.
pub(crate) struct Followed {
    pub(crate) map: watch::Receiver<Option<Arc<ShardMap>>>,
    pub(crate) members: watch::Receiver<Members>,
    _watching: AbortOnDropHandle<((), ())>,
}

impl Followed {
    /// Follows the map of this name in the client's default namespace.
    pub(crate) fn start(client: &Client, name: &str) -> Self {
        let (map_sender, map) = watch::channel(None);
        let (member_sender, members) = watch::channel(Members::new());
        let maps = follow(client.clone(), format!("metadata.name={name}"), move |map| {
            map_sender.send_replace(Some(Arc::new(map)));
        });
        let of_map = format!("spec.shardMap={name}");
        let all_members = follow(client.clone(), of_map, move |stored: DeserializeGuard<_>| {
            // A member that cannot be parsed must not hide the others.
            if let Some(member) = stored.0.ok().filter(ShardMember::has_expected_name) {
                member_sender.send_modify(|all| drop(all.insert(member.spec.node.clone(), member)));
            }
        });
        let watching = tokio::spawn(futures::future::join(maps, all_members));
        Self { map, members, _watching: AbortOnDropHandle::new(watching) }
    }
}

/// Where each node that has said so can be reached.
pub(crate) fn addresses(members: &Members) -> impl Iterator<Item = (&String, &String)> {
    members
        .iter()
        .filter_map(|(node, member)| Some((node, member.status.as_ref()?.address.as_ref()?)))
}

async fn follow<K>(client: Client, fields: String, mut seen: impl FnMut(K))
where
    K: Resource<DynamicType = (), Scope = k8s_openapi::NamespaceResourceScope>,
    K: Clone + Debug + DeserializeOwned + Send + 'static,
{
    let config = watcher::Config::default().fields(&fields).timeout(WATCH_SECONDS);
    let objects = watcher(Api::<K>::default_namespaced(client), config).applied_objects();
    let mut objects = pin!(objects.backoff(watch_backoff(LONGEST_PAUSE)));
    while let Some(object) = objects.next().await {
        match object {
            Ok(object) => seen(object),
            Err(error) => {
                tracing::warn!(kind = %K::kind(&()), %error, "cannot watch; trying again")
            }
        }
    }
}
