//! The real binary against real servers. `scripts/test` installs them.

mod cli;
mod controller;
mod harness;
mod stores;
mod traffic;
