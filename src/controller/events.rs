//! Kubernetes Events about maps. One that cannot be published is logged, and stops nothing.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::events::v1::Event;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::ObjectMeta;
use kube::runtime::events::{self, EventType, Recorder, Reporter};
use kube::{Api, Client, Resource, ResourceExt};
use tokio::time::timeout;
use tracing::{info, warn};

use super::{
    NAME,
    maps::{self, MapMetadata},
};
use crate::{api::ShardMap, engine::migration};

const ACTION: &str = "Reconcile";
const MAX_NOTE_BYTES: usize = 1024;
const PUBLISH_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Events {
    client: Client,
    identity: String,
    failures: Recorder,
}

impl Events {
    pub fn new(client: Client, identity: &str) -> Self {
        let reporter = Reporter { controller: NAME.into(), instance: Some(identity.into()) };
        Self {
            failures: Recorder::new(client.clone(), reporter),
            client,
            identity: identity.into(),
        }
    }

    /// Makes a new Event each time. A `Recorder` would fold those of one reason into the first, and
    /// lose their notes.
    pub async fn publish(&self, map: &ShardMap, event: migration::Event) {
        let migration::Event { warning, reason, note, .. } = event;
        if warning {
            warn!(reason, note);
        } else {
            info!(reason, note);
        }
        let now = Timestamp::now();
        // Events are listed by name, so the name holds the time.
        let prefix = format!("{:.200}", map.name_any());
        let name = format!("{}.{:x}", prefix.trim_end_matches(['.', '-']), now.as_nanosecond());
        let event = Event {
            metadata: ObjectMeta { name: Some(name), ..ObjectMeta::default() },
            regarding: Some(map.object_ref(&())),
            type_: Some(if warning { "Warning" } else { "Normal" }.into()),
            reason: Some(reason),
            note: Some(truncated(note)),
            action: Some(ACTION.into()),
            event_time: Some(MicroTime(now)),
            reporting_controller: Some(NAME.into()),
            reporting_instance: Some(self.identity.clone()),
            ..Event::default()
        };
        let events = Api::namespaced(self.client.clone(), &map.namespace().unwrap_or_default());
        send_or_log(events.create(&maps::as_controller(), &event)).await;
    }

    /// A failure repeats with every retry, so here folding is right.
    pub async fn publish_failure(&self, map: &MapMetadata, note: String) {
        let event = events::Event {
            type_: EventType::Warning,
            reason: "ReconcileFailed".into(),
            note: Some(truncated(note)),
            action: ACTION.into(),
            secondary: None,
        };
        send_or_log(self.failures.publish(&event, &map.object_ref(&()))).await;
    }
}

async fn send_or_log<T>(request: impl Future<Output = kube::Result<T>>) {
    match timeout(PUBLISH_TIMEOUT, request).await {
        Ok(Ok(_)) => {}
        Ok(Err(error)) => warn!(%error, "cannot publish an event"),
        Err(error) => warn!(%error, "cannot publish an event"),
    }
}

fn truncated(mut note: String) -> String {
    note.truncate(note.floor_char_boundary(MAX_NOTE_BYTES));
    note
}
