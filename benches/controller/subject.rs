//! A controller under measurement. Its CPU time and memory come from Linux's `/proc`.

use std::fs;
use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};
use shardmap::api::ShardMember;
use shardmap::engine::status::{Report, Status};
use tokio::time::sleep;

use crate::harness::{Namespace, Process, eventually};

const TICKS_PER_SECOND: f64 = 100.0;

pub struct Subject {
    pub namespace: Namespace,
    controller: Process,
}

impl Subject {
    pub async fn start() -> Self {
        Self::start_in(Namespace::new().await).await
    }

    pub async fn start_in(namespace: Namespace) -> Self {
        let controller = namespace.controller();
        controller.logged("reconciling").await;
        Self { namespace, controller }
    }

    /// The time from sending the spec to Ready.
    pub async fn migrate(&self, name: &str, spec: &Value) -> Duration {
        let ended = self.controller.metric("shardmap_migrations_total").await;
        let start = Instant::now();
        let map = self.namespace.put(name, spec).await;
        if spec["migration"]["mode"] == "Acknowledged" {
            self.play_the_nodes(name, &map.uid().unwrap()).await;
        }
        self.until_migrations(ended + 1.0, Duration::from_millis(10)).await;
        let elapsed = start.elapsed();
        self.namespace.ready(name).await;
        self.until_quiet().await;
        elapsed
    }

    /// Asks the controller, because polling the map would load the API server.
    pub async fn until_migrations(&self, count: f64, pause: Duration) {
        while self.controller.metric("shardmap_migrations_total").await < count {
            let errors = r#"shardmap_reconciles_total{result="error"}"#;
            assert_eq!(self.controller.metric(errors).await, 0.0);
            sleep(pause).await;
        }
    }

    pub async fn until_quiet(&self) {
        let mut before = -1.0;
        while before < self.cpu_seconds() {
            before = self.cpu_seconds();
            sleep(Duration::from_millis(500)).await;
        }
    }

    async fn play_the_nodes(&self, map: &str, uid: &str) {
        let (members, mut reported) = (self.namespace.members(), 0);
        loop {
            let is_new = |status: &Status| status.sequence > reported;
            let Status { sequence, migration, .. } = self.namespace.status_where(map, is_new).await;
            let Some(migration) = migration else { return };
            let report = async |node: String| {
                let name = ShardMember::name_for(map, &node);
                let patch = Patch::Merge(json!({"status": Report::new(uid, &node, sequence)}));
                let options = PatchParams::default();
                let send = async || members.patch_status(&name, &options, &patch).await.ok();
                eventually(&name, send).await;
            };
            stream::iter(migration.waiting_for).for_each_concurrent(8, report).await;
            reported = sequence;
        }
    }

    pub async fn writes(&self) -> f64 {
        self.controller.metric("shardmap_status_writes_total").await
    }

    pub fn cpu_seconds(&self) -> f64 {
        let stat = self.proc_file("stat");
        let user_and_system = stat.split(' ').skip(13).take(2);
        user_and_system.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / TICKS_PER_SECOND
    }

    pub fn peak_megabytes(&self) -> f64 {
        let status = self.proc_file("status");
        let kibibytes = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap();
        kibibytes.parse::<f64>().unwrap() * 1024.0 / 1e6
    }

    fn proc_file(&self, name: &str) -> String {
        fs::read_to_string(format!("/proc/{}/{name}", self.controller.id())).unwrap()
    }
}
