//! A node's half of the protocol.

mod admission;
mod collection;
mod duty;
mod publisher;
mod reconciler;
mod state;
mod subscribers;

pub use self::{
    admission::{Admission, Caller, Rejected},
    collection::{Collected, Collection},
    duty::{Duty, Keepers},
    publisher::{KeyFilter, Origin, Publisher, Stored},
    reconciler::{FilterTask, Outcome, Reconciler, Task},
    state::{STATE_FORMAT_VERSION, Standing, State},
    subscribers::{Subscribers, Waiter},
};
