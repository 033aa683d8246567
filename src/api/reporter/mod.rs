//! Keeps a node's ShardMember saying what the node wants to say.

mod rivalry;

use std::time::{Duration, Instant};

use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
    core::DeserializeGuard,
};
use serde_json::json;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use self::rivalry::Rivalry;
use super::{ShardMember, follow::Followed};
use crate::{engine::status::Report, retry::Backoff};

/// A connection that has gone silent must not hold back later reports.
const TIMEOUT: Duration = Duration::from_secs(10);
/// An older CRD drops the fields that it does not know, and nothing tells when it is upgraded.
const RESEND_PRUNED: Duration = Duration::from_secs(10);
/// Keeps two processes from flooding etcd, yet is far shorter than it takes to strike a store.
const CONTESTED_PAUSE: Duration = Duration::from_millis(500);

fn backoff() -> Backoff {
    Backoff::new(Duration::from_millis(200), Duration::from_secs(1))
}

/// Another process that reports as the same node, and has the better claim.
pub(crate) struct Rival {
    pub(crate) address: String,
    pub(crate) store: String,
}

pub(crate) struct Reporter<'a> {
    node: &'a str,
    followed: &'a Followed,
    wanted: &'a watch::Sender<Report>,
    api: Api<DeserializeGuard<ShardMember>>,
    name: String,
    /// Whether the member was there when the node started.
    existed: bool,
    /// What it said then.
    found: Option<Report>,
    /// The last report that the API server is known to have taken.
    landed: watch::Sender<Option<Report>>,
}

impl<'a> Reporter<'a> {
    /// Reads the watermark that the node's last process left. A cache might have an older one.
    pub(crate) async fn new(
        client: kube::Client,
        map: &str,
        node: &'a str,
        followed: &'a Followed,
        wanted: &'a watch::Sender<Report>,
    ) -> Self {
        let api = Api::<DeserializeGuard<ShardMember>>::default_namespaced(client);
        let name = ShardMember::name_for(map, node);
        let mut backoff = backoff();
        let member = loop {
            match async { anyhow::Ok(timeout(TIMEOUT, api.get_opt(&name)).await??) }.await {
                Ok(member) => break member,
                Err(error) => tracing::warn!(%error, "cannot read the ShardMember; trying again"),
            }
            backoff.wait().await;
        };
        let existed = member.is_some();
        let found = member.and_then(|member| member.0.ok()?.status);
        let watermark = found.as_ref().and_then(Report::last_watermark);
        wanted.send_modify(|report| report.watermark = watermark);
        Self { node, followed, wanted, api, name, existed, found, landed: watch::Sender::new(None) }
    }

    /// What the node's last process reported, until this one has.
    pub(crate) fn predecessor(&self) -> Option<&Report> {
        self.found.as_ref().filter(|_| self.landed.borrow().is_none())
    }

    /// Reports again whenever the member differs, as when it is made anew or restored from a backup.
    /// Returns if another process has the better claim to it.
    pub(crate) async fn run(&self) -> Rival {
        self.say_why_there_is_no_report().await;
        let (mut wanted, mut members) = (self.wanted.subscribe(), self.followed.members.clone());
        // What was last written, and over which version: the watch has not caught up until that moves.
        let mut sent = None;
        let (mut is_pruned, mut backoff) = (false, backoff());
        // Each version of the member counts once, however often the answer to it fails.
        let (mut rivalry, mut contested) = (Rivalry::new(self.found.as_ref()), None);
        loop {
            let report = wanted.borrow_and_update().clone();
            let member = members.borrow_and_update().get(self.node).cloned();
            if (self.existed || member.is_some()) && !report.shard_map_uid.is_empty() {
                let version = member.as_ref().and_then(ResourceExt::resource_version);
                let last = match &sent {
                    Some((last, over)) if *over == version => Some(last),
                    _ => member.as_ref().and_then(|member| member.status.as_ref()),
                };
                if last != Some(&report) {
                    let rival = last.filter(|last| contested != version && rivalry.is_rival(last));
                    if let Some(winner) =
                        rival.and_then(|it| self.contest(&mut rivalry, &report, it))
                    {
                        return winner;
                    }
                    if rival.is_some() {
                        contested.clone_from(&version);
                        sleep(CONTESTED_PAUSE).await;
                    }
                    match self.write(&report).await {
                        Ok(stored) => {
                            stored.iter().chain([&report]).for_each(|own| rivalry.note_own(own));
                            is_pruned = stored.is_some_and(|stored| stored != report);
                        }
                        Err(error) => {
                            tracing::warn!(%error, "cannot report; trying again");
                            backoff.wait().await;
                            continue;
                        }
                    }
                    backoff.reset();
                    sent = Some((report.clone(), version));
                }
                self.landed.send_replace(Some(report));
            }
            tokio::select! {
                _ = wanted.changed() => {}
                Ok(()) = members.changed() => {}
                () = sleep(RESEND_PRUNED), if is_pruned => sent = None,
            }
        }
    }

    /// Until the store has opened, sets only the message: the rest of the last process's report
    /// must stay as it is.
    async fn say_why_there_is_no_report(&self) {
        let (mut wanted, mut members) = (self.wanted.subscribe(), self.followed.members.clone());
        let (mut said, mut backoff) = (None, backoff());
        while wanted.borrow_and_update().shard_map_uid.is_empty() {
            let message = wanted.borrow().message.clone();
            let member = members.borrow_and_update().get(self.node).map(|it| it.uid());
            let saying = member.zip(message.as_ref()).map(|(uid, text)| (uid, text.clone()));
            if saying.is_some() && saying != said {
                let patch = Patch::Merge(json!({"status": {"message": message}}));
                let options = PatchParams::default();
                let written = timeout(TIMEOUT, self.api.patch_status(&self.name, &options, &patch));
                if !matches!(written.await, Ok(Ok(_))) {
                    backoff.wait().await;
                    continue;
                }
                said = saying;
            }
            tokio::select! {
                _ = wanted.changed() => {}
                Ok(()) = members.changed() => {}
            }
        }
    }

    /// Another process has replaced this one's report with `theirs`. Returns it if this one must stop.
    fn contest(&self, rivalry: &mut Rivalry, ours: &Report, theirs: &Report) -> Option<Rival> {
        let map = self.followed.map.borrow().clone();
        let recorded = map.as_ref().and_then(|map| map.status.as_ref()?.store_id(self.node));
        let (address, store) =
            (theirs.address.clone().unwrap_or_default(), theirs.store_id.clone());
        tracing::warn!(?address, ?store, "another process has reported as this node");
        let must_yield = rivalry.must_yield(ours, theirs, recorded, Instant::now());
        must_yield.then_some(Rival { address, store })
    }

    /// Returns once the member has the node's present watermark, or at once if there is no member.
    pub(crate) async fn flush(&self) {
        if self.existed || self.followed.members.borrow().contains_key(self.node) {
            let watermark = self.wanted.borrow().watermark.clone();
            let has_it = |landed: &Option<Report>| {
                landed.as_ref().is_some_and(|landed| landed.watermark == watermark)
            };
            _ = self.landed.subscribe().wait_for(has_it).await;
        }
    }

    /// Replaces the whole status, so that nothing of an older report is left in it. Returns what the
    /// API server kept.
    async fn write(&self, report: &Report) -> anyhow::Result<Option<Report>> {
        let replace = json!([{"op": "add", "path": "/status", "value": report}]);
        let (options, patch) =
            (PatchParams::default(), Patch::Json::<()>(serde_json::from_value(replace)?));
        match timeout(TIMEOUT, self.api.patch_status(&self.name, &options, &patch)).await? {
            // The node has left the spec. If it comes back, so does its member.
            Err(kube::Error::Api(status)) if status.is_not_found() => Ok(None),
            written => Ok(written?.0.ok().and_then(|member| member.status)),
        }
    }
}
