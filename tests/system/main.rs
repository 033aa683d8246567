//! The real binary against real servers. `scripts/test` installs them.

mod cli;
mod controller;
mod deploy;
mod harness;
mod stores;
mod traffic;
