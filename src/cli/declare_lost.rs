//! `shardmap declare-lost`: lets a map go on without a store that will not come back.

use anyhow::{Context, Result, ensure};
use kube::ResourceExt;
use shardmap::api::ShardMember;
use shardmap::engine::spec::Mode;
use shardmap::engine::status::Status;

use super::cluster::Cluster;
use super::live::Maps;
use super::manifest::check_name;
use super::output::Output;

#[derive(clap::Args)]
pub struct DeclareLost {
    /// Name of the ShardMap
    #[arg(value_parser = check_name)]
    name: String,
    /// The node whose store is lost. It must be stopped, and stay so
    node: String,
    /// Go on even if no other node holds some of its positions
    #[arg(long)]
    accept_data_loss: bool,
    #[command(flatten)]
    output: Output,
}

impl DeclareLost {
    pub async fn run(self, cluster: &Cluster) -> Result<()> {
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
        // While a map is adopting, only its members' reports say which stores there were.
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
            last_copies.is_empty() || self.accept_data_loss,
            "{node} holds the last copy of positions {last_copies}; bring its store back, go on from \
             a backup with shardmap recover, or give them up with --accept-data-loss"
        );

        let patched = maps.declare_lost(name, node, Some(store)).await?;
        let member = patched.name_any();
        self.output.format.print(&patched, |_| {
            format!("shardmember/{member} store {} declared lost\n", super::output::inert(store))
        })
    }
}

/// Whether its store is lost too, though the layout may not show that yet.
fn is_gone(member: &ShardMember, status: &Status) -> bool {
    let recorded = status.store_id(&member.spec.node);
    let reported = member.status.as_ref().map(|report| report.store_id.as_str());
    member.spec.lost_store_id.as_deref() == recorded
        || reported.is_some_and(|id| Some(id) != recorded)
}
