//! Argument parsing and printing. Each verb has a file, and the library makes every decision.

mod cluster;
mod controller;
mod crd;
mod daemon;
mod declare_lost;
mod edit;
mod input;
mod live;
mod locate;
mod manifest;
mod node;
mod output;
mod plan;
mod rebalance;
mod recover;
mod router;
mod security;
mod size;
mod status;
mod steer;
mod text;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};

use cluster::Cluster;

/// Keep which keys live where in Git, and change it under traffic without losing a key.
#[derive(Parser)]
#[command(name = "shardmap", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    cluster: Cluster,
}

#[derive(Subcommand)]
enum Command {
    /// Show what applying a manifest would do, with no cluster
    Plan(plan::Plan),
    /// Trim overlapping ranges to a limit and close their holes
    Rebalance(rebalance::Rebalance),
    /// Print a manifest with one shard cut in two
    Split(edit::Split),
    /// Print a manifest with time partitions added ahead and the oldest retired
    Roll(edit::Roll),
    /// Work out the memory and fan-out of routing by filter
    Size(size::Size),
    /// Say where a key lives
    Locate(locate::Locate),
    /// Show a map's steps, progress and nodes
    Status(status::Status),
    /// Start no further step of a migration
    Pause(steer::Steer),
    /// Let a paused map go on
    Resume(steer::Steer),
    /// Let a plan run under manual approval
    Approve(steer::Approve),
    /// Go on without a node whose store will not come back
    DeclareLost(declare_lost::DeclareLost),
    /// Go on from stores as they are: a backup, an older copy or another map's data
    Recover(recover::Recover),
    /// Run the controller, which carries out every change of a ShardMap
    Controller(controller::Args),
    /// Run a node, which keeps its share of a map's records in a store
    Node(node::Args),
    /// Run a router, which serves a map to Redis clients
    Router(router::Args),
    /// Print the CustomResourceDefinitions
    Crd(crd::Args),
    /// Print a completion script for a shell
    Completions {
        /// The shell that will source the script
        shell: clap_complete::Shell,
    },
}

impl Command {
    async fn run(self, cluster: &Cluster) -> Result<()> {
        match self {
            Self::Plan(args) => args.run(),
            Self::Rebalance(args) => args.run(),
            Self::Split(args) => args.run(),
            Self::Roll(args) => args.run(),
            Self::Size(args) => args.run(),
            Self::Locate(args) => args.run(cluster).await,
            Self::Status(args) => args.run(cluster).await,
            Self::Pause(args) => args.set_paused(true, cluster).await,
            Self::Resume(args) => args.set_paused(false, cluster).await,
            Self::Approve(args) => args.run(cluster).await,
            Self::DeclareLost(args) => args.run(cluster).await,
            Self::Recover(args) => args.run(cluster).await,
            Self::Controller(args) => args.run(cluster).await,
            Self::Node(args) => args.run(cluster).await,
            Self::Router(args) => args.run(cluster).await,
            Self::Crd(args) => args.run(),
            Self::Completions { shell } => completions(shell),
        }
    }
}

/// Runs the command line. It exits with 1 on failure, and with 2 on wrong usage.
pub async fn run() -> ExitCode {
    let Cli { command, cluster } = Cli::parse();
    match command.run(&cluster).await {
        Err(error) if !error.is::<output::ReaderLeft>() => {
            output::note(&format!("error: {}", output::explained(&error)));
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
