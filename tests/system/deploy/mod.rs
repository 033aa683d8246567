//! What ships beside the binary: manifests, alert rules, GitOps examples, the tool installer, and
//! the procedures for upgrades and backups.

mod backup;
#[cfg(target_os = "linux")]
mod families;
mod gitops;
mod manifests;
mod monitoring;
mod tools;
mod upgrade;

use std::process::Command;

use crate::harness::ROOT;

/// A program from `PATH`, at the top of the checkout.
fn tool(name: &str, args: &[&str]) -> Command {
    let mut command = Command::new(name);
    command.args(args).current_dir(ROOT);
    command
}
