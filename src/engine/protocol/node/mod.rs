//! A node's half of the protocol.

pub mod custody;

mod admission;
mod collection;
mod duty;
mod publisher;
mod reconciler;
mod state;
mod subscriber;
mod subscribers;

pub use self::{
    admission::{Admission, Caller, Rejected},
    collection::{Collected, Collection},
    duty::{Duty, Keepers},
    publisher::{KeyFilter, Origin, Publisher},
    reconciler::{FilterTask, Outcome, Reconciler, Task},
    state::{STATE_FORMAT_VERSION, Standing, State},
    subscribers::{Stored, Subscribers, Waiter},
};
