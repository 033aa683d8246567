//! Fault runs: real processes under traffic, broken on purpose, with every read checked.
//!
//! They need Linux, for `prlimit`, `/proc` and a preloaded clock.

mod atomics;
mod calendar;
mod clients;
mod clocks;
mod collection;
mod fault;
mod full;
mod greed;
mod history;
mod incidents;
mod keys;
pub mod link;
mod outage;
mod partition;
mod recovery;
mod rig;
mod schedule;
mod shape;
mod skew;
mod slowness;
