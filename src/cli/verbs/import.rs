//! `shardmap import`: keys into a map, from Valkey, Redis or an export.

use std::path;

use anyhow::{Result, bail, ensure};
use bytes::Bytes;
use itertools::Itertools;

use crate::cli::transfer::{
    self, Checkpoint, Progress, TransferFlags,
    file::Reader,
    server::{Clock, Server, is_url},
    source::{RECORDS_AT_ONCE, Scan, Source, records},
    tally::Tally,
    target::{Target, Verdict, import, is_alike},
};

#[derive(clap::Args)]
pub struct Args {
    /// The URL of a Valkey or Redis server, or the file of an export; give one for each
    #[arg(long, value_name = "SOURCE", required = true, num_args = 1..)]
    from: Vec<String>,
    /// A router of the map, such as redis://127.0.0.1:6379
    #[arg(long, value_name = "ROUTER_URL")]
    to: String,
    /// Succeed although some keys are hashes, lists or of another type that a map cannot hold
    #[arg(long)]
    skip_other_types: bool,
    /// Succeed although some keys are longer than 4 KiB, or their values than 1 MiB
    #[arg(long)]
    skip_oversized: bool,
    /// Delete the keys that an earlier import brought in, and that none of these servers has
    #[arg(long)]
    prune: bool,
    /// Do not compare afterwards, as when the sources are still being written
    #[arg(long)]
    no_compare: bool,
    #[command(flatten)]
    flags: TransferFlags,
}

/// The router that the keys go to.
struct Importer<'a> {
    router: Server,
    clock: Clock,
    flags: &'a TransferFlags,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let flags = &self.flags;
        ensure!(!self.prune || self.from.iter().all(|it| is_url(it)), "--prune takes no files");
        let (router, clock) = Server::router("--to", &self.to, flags.of_router()).await?;
        let mut sources = Vec::new();
        for place in &self.from {
            sources.push(if is_url(place) {
                let server = Server::connect("--from", place, flags.of_servers()).await?;
                Source::Server(Scan::of(server, clock).await?)
            } else {
                Source::File(Reader::open(&path::absolute(place)?)?)
            });
        }
        ensure!(
            !self.prune || sources.iter().any(|source| source.estimate(0) != Some(0)),
            "--from has no keys, so --prune would delete all that was imported; FLUSHDB does that"
        );
        let map = Source::Server(Scan::of(router.clone(), clock).await?).identity()?;
        let mut checkpoint = Checkpoint::open(&sources, map, flags)?;
        checkpoint.check_against(&router).await?;
        let mut target = Target::Router(router.clone(), clock);
        transfer::copy(&mut sources, &mut target, &mut checkpoint, flags).await?;

        let importer = Importer { router, clock, flags };
        if self.prune {
            checkpoint.saved.tally.pruned = importer.prune(&sources).await?;
        }
        if !self.no_compare {
            importer.compare(&mut sources, &mut checkpoint.saved.tally).await?;
        }
        let tally = checkpoint.finish()?;
        flags.output.format.print(&tally, Tally::page)?;
        self.judge(&tally)
    }

    fn judge(&self, tally: &Tally) -> Result<()> {
        if !tally.other_types.is_empty() && !self.skip_other_types {
            bail!("a map holds only strings; to do without the other keys, add --skip-other-types")
        } else if tally.oversized.count > 0 && !self.skip_oversized {
            bail!("some keys or values are too large; to do without them, add --skip-oversized")
        } else if tally.differing.count > 0 {
            bail!("some keys differed: a source has changed since the copy, or two have them")
        }
        Ok(())
    }
}

impl Importer<'_> {
    /// A key that differs is imported again. If that is refused, a client has written it.
    async fn compare(&self, sources: &mut [Source], tally: &mut Tally) -> Result<()> {
        let mut progress = Progress::new("Comparing", self.flags, 0);
        let total = tally.seen();
        // They are counted anew, since the copy may have begun long ago.
        (tally.other_types, tally.oversized) = Default::default();
        for source in sources {
            source.rewind(None)?;
            while let Some(page) = source.next(progress.portion()).await? {
                for items in page.items.chunks(RECORDS_AT_ONCE) {
                    let keys = items.iter().map(|item| item.key.clone()).collect_vec();
                    let pairs = items.iter().zip(records(&self.router, &keys).await?);
                    let unlike =
                        pairs.filter(|(item, it)| !is_alike(item, it.as_ref(), self.clock));
                    let unlike = unlike.map(|(item, _)| item.clone()).collect_vec();
                    let verdicts = import(&self.router, &unlike, self.clock).await?;
                    let mended =
                        unlike.iter().zip(verdicts).filter(|(_, it)| *it == Verdict::Stored);
                    mended.for_each(|(item, _)| tally.differing.add(&item.key));
                }
                tally.note_skipped(&page);
                tally.compared += page.items.len() as u64;
                progress.advance(page.keys(), page.bytes(), Some(total)).await;
            }
        }
        Ok(())
    }

    /// Returns how many keys it has deleted. The router spares those that a client has written.
    async fn prune(&self, sources: &[Source]) -> Result<u64> {
        let mut progress = Progress::new("Pruning", self.flags, 0);
        let (mut scan, mut pruned) = (Scan::of(self.router.clone(), self.clock).await?, 0);
        while let Some(mut keys) = scan.list(progress.portion().keys).await? {
            progress.advance(keys.len(), keys.iter().map(Bytes::len).sum(), None).await;
            for source in sources {
                if let Source::Server(source) = source {
                    keys = source.lacking(keys).await?;
                }
            }
            pruned += keys.len() - self.router.declined("SHARDMAP.IMPORT", keys).await?.len();
        }
        Ok(pruned as u64)
    }
}
