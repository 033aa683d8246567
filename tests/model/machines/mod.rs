//! The engine's state machines, in a form that a state of the model can hold.
//!
//! Millions of states share a few thousand states of each machine. So each is interned, and the
//! engine is asked only once what it makes of an input.

pub mod filters;
pub mod lookup;
pub mod peering;
pub mod reconciler;
pub mod write;
