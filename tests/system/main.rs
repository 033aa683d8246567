//! The real binary against real servers. `scripts/test` installs them.

mod agent;
mod cli;
mod commands;
mod controller;
mod custody;
mod deploy;
mod docs;
#[cfg(target_os = "linux")]
mod faults;
mod harness;
mod stores;
mod traffic;
mod transfer;
