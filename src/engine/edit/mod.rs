//! Routine edits of a spec. Each returns a new spec and leaves the old one as it is.

mod reshape;
mod roll;
mod split;

pub use self::{
    reshape::reshape,
    roll::{Roll, RollError, roll},
    split::{SplitError, split},
};
