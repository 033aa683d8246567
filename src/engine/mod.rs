//! Every decision that shardmap makes, as pure functions: no I/O, no clock, no runtime.
//!
//! This module is all that builds with `--no-default-features`.

pub mod filter;
pub mod ranges;
pub mod record;
pub mod ring;
pub mod spec;

pub(crate) mod prose;
mod span;

pub use span::{Span, SpanSet};
