//! What Redis commands do to records, with the replies and error texts of Valkey 9.
//!
//! The [`table`] describes each command. A request that fits one is a [`Call`], which runs on a
//! [`Keyspace`]: the records of its keys, loaded beforehand. Calls that take effect together make a
//! [`Program`].

pub mod glob;
pub mod table;
pub mod words;

mod bits;
mod call;
mod counters;
mod expiry;
mod keys;
mod keyspace;
mod lcs;
mod long_double;
mod program;
mod refused;
mod reply;
mod set;
mod strings;

pub use self::{
    call::{Call, Words},
    keyspace::{Entry, Keyspace, Limit, MAX_TRANSACTION_BYTES, MAX_TRANSACTION_KEYS, Stamp},
    program::{Interpreter, Program, Script},
    reply::{Outcome, Reply},
    set::Set,
};
