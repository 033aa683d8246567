//! `shardmap crd`

use anyhow::Result;

use crate::cli::output;

#[derive(clap::Args)]
pub struct Args {
    /// Print only this one
    resource: Option<Resource>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Resource {
    Shardmaps,
    Shardmembers,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let [maps, members] = shardmap::api::crds();
        let chosen = match self.resource {
            Some(Resource::Shardmaps) => vec![maps],
            Some(Resource::Shardmembers) => vec![members],
            None => vec![maps, members],
        };
        for crd in chosen {
            output::print(&format!("---\n{}", serde_yaml::to_string(&crd)?))?;
        }
        Ok(())
    }
}
