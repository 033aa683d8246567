//! `--by`, for the verbs that compare nodes or shards.

use shardmap::engine::usage::Measure;

#[derive(clap::ValueEnum, Clone, Copy)]
pub enum By {
    /// Reads and writes
    Load,
    /// The bytes of keys and values
    Bytes,
    /// Keys
    Keys,
}

impl From<By> for Measure {
    fn from(by: By) -> Self {
        match by {
            By::Load => Self::Load,
            By::Bytes => Self::Bytes,
            By::Keys => Self::Keys,
        }
    }
}
