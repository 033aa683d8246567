//! Checks promises 2 to 5, 8 and 9 in every interleaving of a small system.
//!
//! The model supplies stores, messages, clocks and faults. Every decision, and the order of them, is
//! made by the engine's state machines, which the controller, the node and the router drive too.

mod clock;
mod collector;
mod controller;
mod disks;
mod exclusive;
mod landmarks;
mod leases;
mod ledger;
mod machines;
mod memo;
mod node;
mod promises;
mod published;
mod replication;
mod router;
mod sabotages;
mod scope;
mod scopes;
mod search;
mod set;
mod store;
mod strays;
mod world;
