//! The real binary against real servers. `scripts/test` installs them.

mod harness;
mod stores;
