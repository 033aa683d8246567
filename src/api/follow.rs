//! Keeps one map and its members in memory, for a node or a router.
//!
//! What was last seen stays, through an outage and through a deletion: traffic must go on.

use std::{collections::BTreeMap, future::ready, sync::Arc, time::Duration};

use futures::StreamExt;
use kube::{Client, core::DeserializeGuard, runtime::watcher::Event};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::{
    ShardMap, ShardMember,
    collection::{Collection, Object},
    pulse::{Need, Pulse},
};
use crate::{offload, telemetry::Telemetry};

/// Seldom, as each of 1,000 nodes lists 1,000 members.
const RESYNC: Duration = Duration::from_secs(20 * 60);

/// The members of a map, by node.
pub(crate) type Members = BTreeMap<String, ShardMember>;

/// The latest map and members. Watching stops when this is dropped.
pub(crate) struct Followed {
    pub(crate) map: watch::Receiver<Option<Arc<ShardMap>>>,
    pub(crate) members: watch::Receiver<Members>,
    _watching: [Watching; 2],
}

struct Watching {
    _task: AbortOnDropHandle<()>,
    /// It outlives a task that panics, so that the probes tell.
    _pulse: Arc<Pulse>,
}

impl Followed {
    /// Follows the map of this name in the client's default namespace.
    pub(crate) fn start(client: &Client, name: &str, telemetry: &Telemetry) -> Self {
        let (map_sender, map) = watch::channel(None);
        let (member_sender, members) = watch::channel(Members::new());
        let maps = follow(client, format!("metadata.name={name}"), telemetry, move |map| {
            map_sender.send_replace(Some(Arc::new(map)));
        });
        let of_map = format!("spec.shardMap={name}");
        let all_members = follow(client, of_map, telemetry, move |stored: DeserializeGuard<_>| {
            // A member that cannot be parsed must not hide the others.
            if let Some(member) = stored.0.ok().filter(ShardMember::has_expected_name) {
                member_sender.send_modify(|all| drop(all.insert(member.spec.node.clone(), member)));
            }
        });
        Self { map, members, _watching: [maps, all_members] }
    }
}

/// Where each node that has said so can be reached.
pub(crate) fn addresses(members: &Members) -> impl Iterator<Item = (&String, &String)> {
    members
        .iter()
        .filter_map(|(node, member)| Some((node, member.status.as_ref()?.address.as_ref()?)))
}

fn follow<K: Object>(
    client: &Client,
    fields: String,
    telemetry: &Telemetry,
    mut seen: impl FnMut(K) + Send + 'static,
) -> Watching {
    let objects = Collection::new(client, Some(client.default_namespace())).with_fields(fields);
    let pulse = Pulse::of::<K>(telemetry, Need::ToStart);
    let task = super::watch::watch(objects, RESYNC, pulse.clone()).for_each(move |event| {
        if let Event::InitApply(object) | Event::Apply(object) = event {
            seen(object);
        }
        ready(())
    });
    // A large map takes long to parse.
    Watching { _task: AbortOnDropHandle::new(tokio::spawn(offload::drive(task))), _pulse: pulse }
}
