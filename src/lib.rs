//! Keep which keys live where in Git, and change it under traffic without losing a key.

#[cfg(feature = "runtime")]
pub mod api;
#[cfg(feature = "runtime")]
pub mod controller;
pub mod engine;
#[cfg(feature = "runtime")]
pub mod node;
#[cfg(feature = "runtime")]
mod retry;
#[cfg(feature = "runtime")]
pub mod router;
#[cfg(feature = "runtime")]
pub mod telemetry;
#[cfg(feature = "runtime")]
pub mod wire;
