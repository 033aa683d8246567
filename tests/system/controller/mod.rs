//! `shardmap controller` and the CRDs, on a real API server. The tests play the nodes.

mod acknowledged;
mod admission;
mod fields;
mod fixture;
mod immediate;
mod isolation;
mod kubectl;
mod leaders;
#[cfg(target_os = "linux")]
mod memory;
pub mod relay;
mod resilience;
mod scaling;
mod size;
mod steering;
mod watches;
