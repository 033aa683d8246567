//! Checks promises 2 to 5 in every interleaving of a small system.
//!
//! The model supplies stores, messages and faults. Every decision is made by the engine, through the
//! functions that the controller, the node and the router call.

mod clock;
mod collector;
mod controller;
mod custody;
mod feed;
mod ledger;
mod memo;
mod node;
mod promises;
mod published;
mod router;
mod sabotages;
mod scope;
mod scopes;
mod search;
mod set;
mod store;
mod world;
mod write;
