//! `shardmap export`: a map's keys, to a file or to Valkey.

use std::path::{self, PathBuf};

use anyhow::{Result, ensure};
use shardmap::engine::export::Frame;

use crate::cli::transfer::{
    self, Checkpoint, TransferFlags,
    file::Writer,
    server::{Server, is_url},
    source::{Scan, Source},
    tally::Tally,
    target::Target,
};

#[derive(clap::Args)]
pub struct Args {
    /// A router of the map, such as redis://127.0.0.1:6379
    #[arg(long, value_name = "ROUTER_URL")]
    from: String,
    /// A new file, or the URL of a server or a proxy that has none of the keys
    #[arg(long, value_name = "FILE|URL")]
    to: String,
    #[command(flatten)]
    flags: TransferFlags,
}

impl Args {
    pub async fn run(self) -> Result<()> {
        let Self { from, to, flags } = &self;
        let (router, clock) = Server::router("--from", from, flags.of_router()).await?;
        let mut sources = [Source::Server(Scan::of(router, clock).await?)];
        let (mut checkpoint, mut target);
        if is_url(to) {
            let server = Server::connect("--to", to, flags.of_servers()).await?;
            checkpoint = Checkpoint::open(&sources, server.to_string(), flags)?;
            checkpoint.check_against(&server).await?;
            target = Target::Valkey(server, clock);
        } else {
            let path = file(to)?;
            checkpoint = Checkpoint::open(&sources, path.display().to_string(), flags)?;
            ensure!(
                path::absolute(&checkpoint.path)? != path,
                "--checkpoint must differ from --to"
            );
            let is_ours = checkpoint.is_resumed || flags.restart || !path.exists();
            ensure!(is_ours, "{to} exists: name another file, or replace it with --restart");
            let written = checkpoint.saved.written;
            checkpoint.save(written)?;
            target = Target::File(Writer::open(&path, written)?);
        }
        transfer::copy(&mut sources, &mut target, &mut checkpoint, flags).await?;
        if let Target::File(writer) = &mut target {
            writer.write(&Frame::End(checkpoint.saved.tally.copied))?;
            writer.sync()?;
        }
        let tally = checkpoint.finish()?;
        flags.output.format.print(&tally, Tally::page)?;
        ensure!(tally.kept.count == 0, "the target has other values for some keys: empty it first");
        Ok(())
    }
}

fn file(to: &str) -> Result<PathBuf> {
    let has_port = to.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    ensure!(!has_port || to.contains('/'), "--to must be redis://{to}, or ./{to} for a file");
    let path = path::absolute(to)?;
    ensure!(path.is_file() || !path.exists(), "--to must be a regular file, and {to} is not");
    Ok(path)
}
