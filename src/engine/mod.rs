//! Every decision that shardmap makes, as pure functions: no I/O, no clock, no runtime.
//!
//! This module is all that builds with `--no-default-features`.

pub mod arrangement;
pub mod clock;
#[doc(hidden)]
pub mod custody;
pub mod edit;
pub mod expiry;
pub mod filter;
pub mod layout;
pub mod location;
pub mod migration;
pub mod plan;
pub mod position;
pub mod preview;
pub mod protocol;
pub mod ranges;
pub mod record;
pub mod ring;
pub mod spec;
pub mod status;

mod digest;
pub(crate) mod prose;
mod span;

pub use span::{Span, SpanSet};
