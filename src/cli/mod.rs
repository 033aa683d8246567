//! Argument parsing and printing. Each verb has a file, and the library makes every decision.

mod cluster;
mod controller;
mod crd;
mod daemon;
mod output;

use std::io::{self, Write};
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
    /// Run the controller, which carries out every change of a ShardMap
    Controller(controller::Args),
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
            Self::Controller(args) => args.run(cluster).await,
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
            // Nobody is left to tell if standard error is closed too.
            let _ = writeln!(io::stderr(), "error: {}", output::explained(&error));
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
