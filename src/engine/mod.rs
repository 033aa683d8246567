//! Every decision that shardmap makes, as pure functions: no I/O, no clock, no runtime.
//!
//! This module is all that builds with `--no-default-features`. Its words:
//!
//! - A *position* is an integer that each record gets from its key, its time or its writer.
//! - A *shard* is a named range of positions, and a *holder* is a node that keeps a position.
//! - A *layout* gives the holders of every position. An *arrangement* is the compact form in which
//!   a status stores it.
//! - A *migration* leads from one layout to another, in steps.

#[doc(hidden)]
pub mod advice;
pub mod arrangement;
#[doc(hidden)]
pub mod calendar;
#[doc(hidden)]
pub mod clock;
#[doc(hidden)]
pub mod command;
#[doc(hidden)]
pub mod edit;
#[doc(hidden)]
pub mod export;
pub mod filter;
#[doc(hidden)]
pub mod layout;
pub mod location;
#[doc(hidden)]
pub mod migration;
pub mod plan;
pub mod position;
#[doc(hidden)]
pub mod preview;
#[doc(hidden)]
pub mod protocol;
pub mod ranges;
pub mod record;
pub mod ring;
pub mod spec;
pub mod status;
#[doc(hidden)]
pub mod usage;

mod digest;
pub(crate) mod prose;
mod skip;
mod span;

pub use span::{Span, SpanSet};
