//! The migration's state machine, in scripts. `tests/model` checks what it means for the data.

mod adoption;
mod calendar;
mod convergence;
mod custody;
mod exclusive;
mod fixtures;
mod guards;
pub mod map;
mod recovery;
pub mod replication;
mod rollback;
mod steering;
mod steps;
mod strikes;
mod summary;
