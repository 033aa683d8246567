//! `shardmap pause`, `resume` and `approve`, in a cluster or in a manifest.

use anyhow::{Result, bail};
use serde_json::json;
use shardmap::api::ShardMap;

use super::cluster::Cluster;
use super::edit::print_edited;
use super::input::Input;
use super::live::Maps;
use super::manifest::{Manifest, check_name};
use super::output::Output;

#[derive(clap::Args)]
pub struct Steer {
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
pub struct Approve {
    #[command(flatten)]
    map: Steer,
    /// Id of the plan, from `shardmap status` or `shardmap plan --from`
    plan: String,
}

impl Steer {
    pub async fn set_paused(self, paused: bool, cluster: &Cluster) -> Result<()> {
        if let Some(file) = &self.file {
            let manifest = Manifest::read_one(file, Some(&self.name))?;
            let mut spec = manifest.spec.clone();
            spec.migration.paused = paused;
            return print_edited(&manifest, &spec, self.output.format);
        }
        let maps = Maps::of(cluster).await?;
        let map = maps.get(&self.name).await?;
        let map = maps.steer(&map, json!({"paused": paused.then_some(true)})).await?;
        self.report(&map, if paused { "paused" } else { "resumed" })
    }

    fn report(&self, map: &ShardMap, done: &str) -> Result<()> {
        self.output.format.print(map, |_| format!("shardmap/{} {done}\n", self.name))
    }
}

impl Approve {
    pub async fn run(self, cluster: &Cluster) -> Result<()> {
        let Self { map: steer, plan } = self;
        let name = &steer.name;
        if let Some(file) = &steer.file {
            let manifest = Manifest::read_one(file, Some(name))?;
            let mut spec = manifest.spec.clone();
            spec.migration.approved_plan = Some(plan);
            return print_edited(&manifest, &spec, steer.output.format);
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
        let map = maps.steer(&map, json!({"approvedPlan": plan})).await?;
        steer.report(&map, &format!("approved plan {plan}"))
    }
}
