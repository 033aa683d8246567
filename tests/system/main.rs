//! The real binary against real servers. `scripts/test` installs them.

mod cli;
mod controller;
mod custody;
mod deploy;
#[cfg(target_os = "linux")]
mod faults;
mod harness;
mod stores;
mod traffic;
