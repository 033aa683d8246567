//! The map that a plan starts from.

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use jiff::Timestamp;
use shardmap::engine::spec::Spec;
use shardmap::engine::{status::Status, usage::Profile};

use crate::cli::{client::Maps, flags::ClusterFlags, input::manifest::Manifest};

pub struct Origin {
    pub spec: Spec,
    pub status: Status,
    /// Whether it is a calendar whose partitions were made up from its manifest.
    pub is_guess: bool,
    /// What its nodes have measured, if it is in a cluster and has any.
    pub profile: Option<Profile>,
}

impl Origin {
    /// The one in `old` that `manifest` replaces, if there is one.
    pub fn among(manifest: &Manifest, old: &[Manifest], now: Timestamp) -> Result<Option<Self>> {
        let name = manifest.name();
        let old = old.iter().filter(|old| manifest.replaces(old)).at_most_one().ok();
        let old =
            old.with_context(|| format!("--from has several maps {name}; give it a namespace"))?;
        let Some(old) = old else { return Ok(None) };
        manifest.check_change_from(&old.spec)?;
        let status = old.status(now).context("cannot plan from a map with no layout")?;
        Self { spec: old.spec.clone(), status, is_guess: old.is_bare_calendar(), profile: None }
            .at_rest(name)
            .map(Some)
    }

    pub async fn in_cluster(manifest: &Manifest, cluster: &ClusterFlags) -> Result<Option<Self>> {
        let name = manifest.name();
        let maps = Maps::of(&cluster.within(manifest.metadata.namespace.as_deref())?).await?;
        let Some(map) = maps.find(name).await? else { return Ok(None) };
        manifest.check_change_from(&map.spec)?;
        let profile = map.profile(&maps.members(name).await?);
        let profile = Some(profile).filter(|_| map.spec.migration.is_measured());
        Self { spec: map.spec, status: map.status.unwrap_or_default(), is_guess: false, profile }
            .at_rest(name)
            .map(Some)
    }

    fn at_rest(self, name: &str) -> Result<Self> {
        ensure!(
            self.status.migration.is_none(),
            "the status of {name} shows a migration under way; wait for its end, or plan from the \
             manifest in Git"
        );
        Ok(self)
    }
}
