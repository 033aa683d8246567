//! Where a store lies on its server.

use std::fmt::Display;

use redis::Pipeline;

/// Starts the field of a slot, and of nothing else.
pub const SLOT_PREFIX: &[u8] = b":";
/// The first member of both sorted sets, which shows that they were made with the hash.
pub const INDEX_MARK: &str = "";

/// The only keys that a store changes.
#[derive(Clone)]
pub struct Keys {
    pub slots: String,
    /// The entries that are in no pack yet.
    pub loose: String,
    pub packs: String,
}

impl Keys {
    pub fn of(owner: impl Display) -> Self {
        let name = |part| format!("shardmap:{owner}:{part}");
        Self { slots: name("slots"), loose: name("index"), packs: name("packs") }
    }

    pub fn all(&self) -> [&str; 3] {
        [&self.slots, &self.loose, &self.packs]
    }

    /// Whose store has its slots under this key.
    pub fn owner(slots: &str) -> Option<&str> {
        slots.strip_prefix("shardmap:")?.strip_suffix(":slots")
    }

    /// Starts a pipeline after which the next transaction applies only if none of them changed.
    pub fn watch(&self) -> Pipeline {
        let mut pipeline = redis::pipe();
        pipeline.cmd("UNWATCH").ignore();
        pipeline.cmd("WATCH").arg(&self.all()).ignore();
        pipeline
    }

    /// Asks for the mark of the loose entries, and for that of the packs.
    pub fn read_marks<'a>(&self, pipeline: &'a mut Pipeline) -> &'a mut Pipeline {
        pipeline.zscore(&self.loose, INDEX_MARK).zscore(&self.packs, INDEX_MARK)
    }
}
