//! How much data and traffic lies where.
//!
//! On a node, the [`Meter`] samples records and requests as they pass, and a [`Summarizer`] turns its
//! readings into the [`Usage`](super::status::Usage) of a report. Whoever reads the reports joins them
//! into a [`Profile`] of the whole map.

mod amounts;
mod contents;
mod meter;
mod overview;
mod pacer;
mod profile;
mod summarizer;
mod summary;
mod tally;
mod transfer;
mod window;

pub(crate) use self::amounts::{Cell, imbalance};
pub use self::{
    amounts::{Amounts, Measure},
    meter::{Meter, Reading},
    overview::{HotKeyRow, NodeRow, Overview, ShardRow},
    profile::Profile,
    summarizer::Summarizer,
    transfer::{Intake, Transfer},
    window::NamedKey,
};
