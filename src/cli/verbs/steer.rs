//! `shardmap pause`, `resume` and `approve`, in a cluster or in a manifest.

use anyhow::{Result, bail};
use serde_json::json;
use shardmap::api::ShardMap;

use crate::cli::client::Maps;
use crate::cli::flags::ClusterFlags;
use crate::cli::input::{
    Input,
    manifest::{Manifest, check_name},
};
use crate::cli::output::{Output, print_edited};

#[derive(clap::Args)]
pub struct Args {
    /// Name of the ShardMap
    #[arg(value_parser = check_name)]
    name: String,
    /// Print this manifest with the change, for Git, and leave the cluster alone
    #[arg(short, long = "filename", value_name = "FILE")]
    file: Option<Input>,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Args)]
pub struct ApproveArgs {
    #[command(flatten)]
    map: Args,
    /// Id of the plan, from `shardmap status` or `shardmap plan --from`
    plan: String,
}

impl Args {
    pub async fn set_paused(self, paused: bool, cluster: &ClusterFlags) -> Result<()> {
        if let Some(file) = &self.file {
            let manifest = Manifest::read_one(file, Some(&self.name))?;
            let mut spec = manifest.spec.clone();
            spec.migration.paused = paused;
            return print_edited(&manifest, &spec, self.output.format);
        }
        let maps = Maps::of(cluster).await?;
        let map = maps.get(&self.name).await?;
        let map = maps.patch_migration(&map, json!({"paused": paused.then_some(true)})).await?;
        self.report(&map, if paused { "paused" } else { "resumed" })
    }

    fn report(&self, map: &ShardMap, done: &str) -> Result<()> {
        self.output.format.print(map, |_| format!("shardmap/{} {done}\n", self.name))
    }
}

impl ApproveArgs {
    pub async fn run(self, cluster: &ClusterFlags) -> Result<()> {
        let Self { map: target, plan } = self;
        let name = &target.name;
        if let Some(file) = &target.file {
            let manifest = Manifest::read_one(file, Some(name))?;
            let mut spec = manifest.spec.clone();
            spec.migration.approved_plan = Some(plan);
            return print_edited(&manifest, &spec, target.output.format);
        }
        let maps = Maps::of(cluster).await?;
        let map = maps.get(name).await?;
        let is_repeat = map.spec.migration.approved_plan.as_ref() == Some(&plan);
        match map.status.as_ref().and_then(|status| status.plan_awaiting_approval.as_ref()) {
            Some(waiting) if *waiting != plan => {
                bail!("{name} waits for approval of plan {waiting}, not {plan}")
            }
            None if !is_repeat => bail!("{name} has no plan that waits for approval"),
            _ => {}
        }
        let map = maps.patch_migration(&map, json!({"approvedPlan": plan})).await?;
        target.report(&map, &format!("approved plan {plan}"))
    }
}
