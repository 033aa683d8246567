//! Writing ShardMaps, and waiting for their status.

use kube::Api;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};
use shardmap::api::{ShardMap, ShardMember};
use shardmap::engine::status::{Condition, Status};

use super::{Namespace, eventually};

impl Namespace {
    pub fn maps(&self) -> Api<ShardMap> {
        Api::default_namespaced(self.client.clone())
    }

    pub fn members(&self) -> Api<ShardMember> {
        Api::default_namespaced(self.client.clone())
    }

    /// Creates the map, or replaces its spec.
    pub async fn put(&self, name: &str, spec: &Value) -> ShardMap {
        self.try_put(name, spec).await.unwrap()
    }

    pub async fn try_put(&self, name: &str, spec: &Value) -> kube::Result<ShardMap> {
        let map = json!({
            "apiVersion": "shardmap.dev/v1alpha1",
            "kind": "ShardMap",
            "metadata": {"name": name},
            "spec": spec,
        });
        self.maps().patch(name, &PatchParams::apply("test").force(), &Patch::Apply(map)).await
    }

    /// The map's status, if it answers the latest spec.
    pub async fn status(&self, name: &str) -> Option<Status> {
        let ShardMap { metadata, status, .. } = self.maps().get(name).await.unwrap();
        status.filter(|status| Some(status.observed_generation) == metadata.generation)
    }

    /// Waits for a status that answers the latest spec and passes `check`.
    pub async fn status_where(&self, name: &str, check: impl Fn(&Status) -> bool) -> Status {
        let mut last = LastSeen(Vec::new());
        eventually(&format!("a status of {name}"), async || {
            let status = self.status(name).await?;
            last.0.clone_from(&status.summary);
            check(&status).then_some(status)
        })
        .await
    }

    pub async fn ready(&self, name: &str) -> Status {
        self.status_where(name, |status| status.is(Condition::READY)).await
    }
}

/// Tells where a map was stuck.
struct LastSeen(Vec<String>);

impl Drop for LastSeen {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the last summary: {:#?}", self.0);
        }
    }
}
