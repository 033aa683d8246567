//! The command line. It parses and prints, and leaves every decision to the library.
//!
//! A command is parsed here, with the [`flags`] that verbs share, and handed to one of the
//! [`verbs`]. That reads files through [`input`] or a cluster through [`client`], calls the
//! library, and prints through [`output`]. [`transfer`] moves keys for `import` and `export`.

mod client;
mod flags;
mod input;
mod output;
mod transfer;
mod verbs;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use self::flags::ClusterFlags;
pub use self::flags::proxy::tidied_no_proxy;

/// Keep which keys live where in Git, and change it under traffic without losing a key.
#[derive(Parser)]
#[command(name = "shardmap", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    cluster: ClusterFlags,
}

#[derive(Subcommand)]
enum Command {
    /// Print a first manifest: a ring, equal shards or a calendar
    Init(verbs::init::Args),
    /// Show what applying a manifest would do
    Plan(verbs::plan::Args),
    /// Trim shards that overlap too much, and close the gaps between them
    Rebalance(verbs::rebalance::Args),
    /// Print a manifest with one shard cut in two
    Split(verbs::edit::SplitArgs),
    /// Print a manifest with time partitions added ahead and the oldest retired
    Roll(verbs::edit::RollArgs),
    /// Estimate the memory that Bloom filters take, and how many shards a lookup asks
    Size(verbs::size::Args),
    /// Say where a key lives
    Locate(verbs::locate::Args),
    /// Show a map's steps, progress and nodes
    Status(verbs::status::Args),
    /// Show the keys, bytes, reads and writes of a map's nodes and shards
    Top(verbs::top::Args),
    /// Print a manifest changed so that its nodes are about equally busy
    Advise(verbs::advise::Args),
    /// Serve a live, read-only page of every map on loopback
    Dashboard(verbs::dashboard::Args),
    /// Pause a migration once its current step is done
    Pause(verbs::steer::Args),
    /// Resume a paused migration
    Resume(verbs::steer::Args),
    /// Approve the migration that is waiting for manual approval
    Approve(verbs::steer::ApproveArgs),
    /// Declare a node's store lost for good, so that the map continues without it
    DeclareLost(verbs::declare_lost::Args),
    /// Put quarantined stores back in service: a backup, an older copy or another map's data
    Recover(verbs::recover::Args),
    /// Compare a map's replicas under traffic, and mend those that differ
    Verify(verbs::verify::Args),
    /// Copy keys into a map, from Valkey or Redis servers or from an export
    Import(verbs::import::Args),
    /// Copy a map's keys to a file, or to a Valkey or Redis server
    Export(verbs::export::Args),
    /// Run the controller, which carries out every change of a ShardMap
    Controller(verbs::controller::Args),
    /// Run a node, which keeps its share of a map's records in a store
    Node(verbs::node::Args),
    /// Run a router, which serves a map to Redis clients
    Router(verbs::router::Args),
    /// Run an agent, which shards a service through its hooks and says who owns a key
    Agent(verbs::agent::Args),
    /// Drive a service's hooks through repeats, late calls and rollbacks, and say what it gets wrong
    CheckHooks(verbs::check_hooks::Args),
    /// Print the CustomResourceDefinitions
    Crd(verbs::crd::Args),
    /// Print a completion script for a shell
    Completions {
        /// The shell that will source the script
        shell: clap_complete::Shell,
    },
}

impl Command {
    async fn run(self, cluster: &ClusterFlags) -> Result<()> {
        match self {
            Self::Init(args) => args.run(cluster),
            Self::Plan(args) => args.run(cluster).await,
            Self::Rebalance(args) => args.run(),
            Self::Split(args) => args.run(),
            Self::Roll(args) => args.run(),
            Self::Size(args) => args.run(),
            Self::Locate(args) => args.run(cluster).await,
            Self::Status(args) => args.run(cluster).await,
            Self::Top(args) => args.run(cluster).await,
            Self::Advise(args) => args.run(cluster).await,
            Self::Dashboard(args) => args.run(cluster).await,
            Self::Pause(args) => args.set_paused(true, cluster).await,
            Self::Resume(args) => args.set_paused(false, cluster).await,
            Self::Approve(args) => args.run(cluster).await,
            Self::DeclareLost(args) => args.run(cluster).await,
            Self::Recover(args) => args.run(cluster).await,
            Self::Verify(args) => args.run(cluster).await,
            Self::Import(args) => args.run().await,
            Self::Export(args) => args.run().await,
            Self::Controller(args) => args.run(cluster).await,
            Self::Node(args) => args.run(cluster).await,
            Self::Router(args) => args.run(cluster).await,
            Self::Agent(args) => args.run(cluster).await,
            Self::CheckHooks(args) => args.run().await,
            Self::Crd(args) => args.run(),
            Self::Completions { shell } => completions(shell),
        }
    }
}

/// Runs the command line. It exits with 1 on failure, and with 2 on wrong usage.
#[tokio::main]
pub async fn run() -> ExitCode {
    let Cli { command, cluster } = Cli::parse();
    let outcome = command.run(&cluster).await;
    flags::end_log();
    match outcome {
        Err(error) if !error.is::<output::BrokenPipe>() => {
            output::note(&format!("error: {}", output::with_causes(&error)));
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

fn completions(shell: clap_complete::Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "shardmap", &mut script);
    output::print(&String::from_utf8(script)?)
}
