//! `shardmap declare-lost`: lets a map go on without a store that will not come back.

use anyhow::{Context, Result, ensure};
use kube::ResourceExt;
use shardmap::api::ShardMember;
use shardmap::engine::spec::Mode;
use shardmap::engine::status::Status;

use crate::cli::client::Maps;
use crate::cli::flags::ClusterFlags;
use crate::cli::input::manifest::check_name;
use crate::cli::output::{Output, escaped};

#[derive(clap::Args)]
pub struct Args {
    /// Name of the ShardMap
    #[arg(value_parser = check_name)]
    name: String,
    /// The node whose store is lost. It must be stopped, and stay so
    node: String,
    /// Continue even if the node has the only copy of some data
    #[arg(long)]
    accept_data_loss: bool,
    #[command(flatten)]
    output: Output,
}

impl Args {
    pub async fn run(self, cluster: &ClusterFlags) -> Result<()> {
        let Self { name, node, .. } = &self;
        let maps = Maps::of(cluster).await?;
        let map = maps.get(name).await?;
        ensure!(
            map.spec.migration.mode == Mode::Acknowledged,
            "{name} is in Immediate mode and tracks no stores; take {node} out of its spec instead"
        );
        let status = map.status.clone().unwrap_or_default();
        let recorded = status.node(node).with_context(|| format!("{name} has no node {node}"))?;
        let listed = maps.members(name).await?;
        // A recreated map has no store ids yet. Only the nodes' reports remember them.
        let held = listed.iter().filter_map(|member| member.status.as_ref()?.held.as_ref());
        let claim =
            held.filter(|held| !held.agrees && status.adopting).max_by_key(|it| it.sequence);
        let store = (claim.and_then(|claim| claim.stores.get(node)))
            .or(recorded.store_id.as_ref())
            .or(recorded.lost_store_id.as_ref());
        let store = store.with_context(|| {
            format!("{node} has never held data of {name}; take it out of the spec instead")
        })?;

        let gone = listed.iter().filter(|member| is_gone(member, &status));
        let gone: Vec<_> = gone.map(|member| member.spec.node.as_str()).collect();
        let last_copies = status.last_copies_on(node, &gone);
        ensure!(
            last_copies.is_empty() || map.spec.migration.stateless || self.accept_data_loss,
            "{node} holds the last copy of positions {last_copies}; bring its store back, go on from \
             a backup with shardmap recover, or give them up with --accept-data-loss"
        );

        let patched = maps.declare_lost(name, node, Some(store)).await?;
        let member = patched.name_any();
        self.output.format.print(&patched, |_| {
            format!("shardmember/{member} store {} declared lost\n", escaped(store))
        })
    }
}

/// Whether its store is lost too, though the layout may not show that yet.
fn is_gone(member: &ShardMember, status: &Status) -> bool {
    let recorded = status.store_id(&member.spec.node);
    let reported = member.status.as_ref().map(|report| report.store_id.as_str());
    member.spec.lost_store_id.as_deref() == recorded
        || reported.is_some_and(|id| !id.is_empty() && Some(id) != recorded)
}
