//! What nodes and routers decide. They add only I/O to it, and the model checker drives it as is.

mod duty;
mod fence;
mod lease;
mod lookup;
mod rounds;
mod standing;
mod view;
mod write;

pub use self::{
    duty::{Duty, Keepers},
    fence::{Fence, Refusal},
    lease::{Debt, Trust},
    lookup::newest,
    rounds::{Round, Write},
    standing::{STATE_FORMAT_VERSION, Standing, State},
    view::{Nodes, Part, Unroutable, View},
    write::{Change, outbid},
};
