//! Where a store lies on its server.

use std::fmt::Display;

use redis::Pipeline;

/// Starts the field of a slot, and of nothing else.
pub const SLOT_PREFIX: &[u8] = b":";
/// Sorts before every entry, and shows that the index is the one that was made with the hash.
pub const INDEX_MARK: &str = "";

/// The only two keys that a store changes.
#[derive(Clone)]
pub struct Keys {
    pub slots: String,
    pub index: String,
}

impl Keys {
    pub fn of(owner: impl Display) -> Self {
        let name = |part| format!("shardmap:{owner}:{part}");
        Self { slots: name("slots"), index: name("index") }
    }

    /// Whose store has its slots under this key.
    pub fn owner(slots: &str) -> Option<&str> {
        slots.strip_prefix("shardmap:")?.strip_suffix(":slots")
    }

    /// Starts a pipeline after which the next transaction applies only if neither key changed.
    pub fn watch(&self) -> Pipeline {
        let mut pipeline = redis::pipe();
        pipeline.cmd("UNWATCH").ignore();
        pipeline.cmd("WATCH").arg(&self.slots).arg(&self.index).ignore();
        pipeline
    }
}
