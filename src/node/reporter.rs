//! Keeps the node's ShardMember saying what the node wants to say.

use std::time::Duration;

use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::json;

use super::Node;
use crate::{api::ShardMember, engine::status::Report};

const RETRY: Duration = Duration::from_millis(500);
/// A connection that has gone silent must not hold back later reports.
const TIMEOUT: Duration = Duration::from_secs(10);

/// Reports again whenever the member differs, as when it is made anew or restored from a backup.
pub(super) async fn run(node: &Node, client: kube::Client) {
    let api = Api::default_namespaced(client);
    let (mut wanted, mut members) = (node.report.subscribe(), node.followed.members.clone());
    // What was last written, and over which version: the watch has not caught up until that moves.
    let mut sent = None;
    loop {
        let report = wanted.borrow_and_update().clone();
        let member = members.borrow_and_update().get(&node.config.name).cloned();
        if let Some(member) = member.filter(|_| !report.shard_map_uid.is_empty()) {
            let is_in_flight =
                matches!(&sent, Some((_, over)) if *over == member.resource_version());
            let last = match &sent {
                Some((last, _)) if is_in_flight => Some(last),
                _ => member.status.as_ref(),
            };
            if last != Some(&report) {
                if let Err(error) = write(&api, &member.name_any(), &report).await {
                    tracing::warn!(%error, "cannot report; trying again");
                    tokio::time::sleep(RETRY).await;
                    continue;
                }
                sent = Some((report, member.resource_version()));
            }
        }
        tokio::select! {
            _ = wanted.changed() => {}
            Ok(()) = members.changed() => {}
        }
    }
}

/// Replaces the whole status, so that nothing of an older report is left in it.
async fn write(api: &Api<ShardMember>, name: &str, report: &Report) -> anyhow::Result<()> {
    let replace = json!([{"op": "add", "path": "/status", "value": report}]);
    let patch = Patch::Json::<()>(serde_json::from_value(replace)?);
    match tokio::time::timeout(TIMEOUT, api.patch_status(name, &PatchParams::default(), &patch))
        .await?
    {
        // The node has left the spec. If it comes back, so does its member.
        Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
        written => Ok(written.map(drop)?),
    }
}
