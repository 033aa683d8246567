//! `shardmap plan`: what applying a manifest would do.

mod bars;
mod origin;
mod positions;
mod report;
mod warnings;

use anyhow::{Result, ensure};
use itertools::Itertools;
use jiff::Timestamp;
use serde_json::json;
use shardmap::api::ShardMap;
use shardmap::engine::preview::Preview;
use shardmap::engine::{spec::Spec, status::Status, usage::Transfer};

use self::{origin::Origin, report::Report};
use crate::cli::flags::ClusterFlags;
use crate::cli::input::{Input, manifest::Manifest};
use crate::cli::output::{self, Format, Output, text};

#[derive(clap::Args)]
pub struct Args {
    /// Manifest to plan, or - for standard input. Other kinds in it are skipped
    #[arg(short, long = "filename", value_name = "FILE")]
    file: Input,
    /// The manifest as it is now, or the output of kubectl get -o yaml [default: a new map]
    #[arg(long, value_name = "FILE")]
    from: Option<Input>,
    /// Plan from the map in the cluster, and say how many bytes would move and for how long
    #[arg(long, conflicts_with = "from")]
    from_cluster: bool,
    /// Plan for this time, such as 2027-01-01T00:00:00Z [default: the clock's]
    #[arg(long, value_name = "TIME")]
    now: Option<Timestamp>,
    /// Plan only the ShardMap of this name
    #[arg(long)]
    name: Option<String>,
    /// Also fail if a shard is dropped or a range discarded
    #[arg(long)]
    strict: bool,
    /// List every move, not only the first 20
    #[arg(long)]
    all_moves: bool,
    #[command(flatten)]
    output: Output,
}

/// One map of the file.
struct Planned<'a> {
    manifest: &'a Manifest,
    /// The map that it replaces.
    old: Option<Origin>,
    now: Timestamp,
    preview: Preview,
    /// What it would copy, if the nodes were asked.
    transfer: Option<Transfer>,
}

impl Args {
    pub async fn run(self, cluster: &ClusterFlags) -> Result<()> {
        let both_stdin = self.file == Input::Stdin && self.from == Some(Input::Stdin);
        ensure!(!both_stdin, "only one of --filename and --from can be standard input");
        let new = match &self.name {
            Some(name) => vec![Manifest::read_one(&self.file, Some(name))?],
            None => Manifest::read_all(&self.file)?,
        };
        let old = self.from.as_ref().map(Manifest::read_all).transpose()?.unwrap_or_default();
        let (now, mut planned) = (self.now.unwrap_or_else(Timestamp::now), Vec::new());
        for manifest in &new {
            let origin = match self.from_cluster {
                true => Origin::in_cluster(manifest, cluster).await?,
                false => Origin::among(manifest, &old, now)?,
            };
            planned.push(Planned::of(manifest, origin, now));
        }

        let is_kept = |old: &&Manifest| new.iter().any(|new| new.replaces(old));
        for gone in old.iter().filter(|old| self.name.is_none() && !is_kept(old)) {
            output::note(&format!("warning: the ShardMap {} is not in {}", gone.name(), self.file));
        }
        // As text, the report has them.
        for map in planned.iter().filter(|_| self.output.format != Format::Text) {
            if let Some(copy) = report::copy(map) {
                output::note(&format!("{}: {copy}", map.manifest.name()));
            }
            for warning in warnings::of(map) {
                output::note(&format!("warning: {}: {warning}", map.manifest.name()));
            }
        }
        // A reader that has seen enough, such as head, must not turn a failed check into a pass.
        let printed = self.print(&planned);
        let failures = planned.iter().flat_map(|planned| planned.failures(self.strict)).join("\n");
        ensure!(failures.is_empty(), failures);
        printed
    }

    fn print(&self, planned: &[Planned]) -> Result<()> {
        let text = || planned.iter().map(|map| Report::of(map, self.all_moves)).join("\n");
        match planned.iter().map(Planned::settled).collect_vec().as_slice() {
            [only] => self.output.format.print(only, |_| text()),
            several => {
                let list = json!({"apiVersion": "v1", "kind": "List", "items": several});
                self.output.format.print(&list, |_| text())
            }
        }
    }
}

impl<'a> Planned<'a> {
    fn of(manifest: &'a Manifest, old: Option<Origin>, now: Timestamp) -> Self {
        let unseen = Status::default();
        let before = old.as_ref().map_or(&unseen, |old| &old.status);
        let preview = Preview::of(&manifest.spec, before, now);
        let profile = old.as_ref().and_then(|old| old.profile.as_ref());
        let transfer = profile.zip(preview.change.as_ref()).map(|(profile, change)| {
            Transfer::between(&before.arrangement(), &change.wanted.arrangement, profile)
        });
        Self { manifest, old, now, preview, transfer }
    }

    fn settled(&self) -> ShardMap {
        let (metadata, spec) = (self.manifest.metadata.clone(), self.manifest.spec.clone());
        ShardMap { metadata, spec, status: Some(self.preview.settled.clone()) }
    }

    /// Whether it gives `keep` to a calendar that had none, and whose age is not known.
    fn starts_retiring(&self) -> bool {
        let keep = |spec: &Spec| spec.partitions.as_ref()?.keep;
        let guessed = self.old.as_ref().filter(|old| old.is_guess);
        guessed.is_some_and(|old| keep(&old.spec).is_none() && keep(&self.manifest.spec).is_some())
    }

    fn failures(&self, strict: bool) -> Vec<String> {
        let (name, preview) = (self.manifest.name(), &self.preview);
        let mut failures = Vec::new();
        if let Some(stall) = preview.stall() {
            failures.push(format!("{name} would be Stalled ({}): {}", stall.reason, stall.message));
        }
        if let ([first, ..], true) = (preview.dropped(), strict) {
            let dropped = text::count(preview.dropped().len(), "shard");
            failures.push(format!("--strict: {name} drops {dropped}, starting with {}", first.id));
        }
        if let (Some(discarded), true) = (preview.discarded(), strict) {
            failures.push(format!("--strict: {name} discards positions {discarded}"));
        }
        if strict && self.starts_retiring() {
            failures.push(format!("--strict: {name} starts to retire partitions"));
        }
        failures
    }
}
