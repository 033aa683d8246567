//! Every rule that nodes and routers follow, as state machines with no I/O and no clock.
//!
//! A machine takes inputs through `handle_*`, gives outputs through `poll_*`, and is told the time.
//! The daemons drive the machines over sockets and stores. The model checker drives the same ones
//! through every order of messages and faults.
//!
//! | Machine | Decides |
//! |---|---|
//! | [`node::Reconciler`] | What a node does about a status, and in which order |
//! | [`node::Admission`] | Which requests it takes |
//! | [`node::Publisher`] | What goes into its filters, and when a write may be acknowledged |
//! | [`node::Collection`] | Which dead records it may purge |
//! | [`agent::Agent`] | Which hooks of a service carry a node's duties out |
//! | [`replication::Leases`] | When it may answer a read, and when writes may leave a peer out |
//! | [`replication::Detector`] | Which other nodes it reports as silent |
//! | [`replication::Journal`] | The order of a key's writes, and what a retry does |
//! | [`replication::Transaction`] | What a command that reads and then writes stores and answers |
//! | [`replication::Doubts`] | Where it compares replicas that may differ |
//! | [`router::Lookup`] | Whom a read asks, and which answers count |
//! | [`router::Write`] | The rounds of a put or a delete |
//! | [`import::Import`] | What an import may replace |
//! | [`router::scan::Round`] | Whom a scan asks, and how far it has come |
//! | [`router::Subscription`] | When a router may believe a node's filters |

pub mod agent;
pub mod expiry;
pub mod import;
pub mod lease;
pub mod node;
pub mod replication;
pub mod router;

mod fence;
mod view;

#[allow(deprecated)]
pub use self::lease::Debt;
pub use self::{
    fence::{Fence, Refusal},
    lease::Lease as Trust,
    node::{Duty, STATE_FORMAT_VERSION, Standing, State},
    router::{Change, newest, outbid},
    view::{Nodes, Part, Unroutable, View},
};
