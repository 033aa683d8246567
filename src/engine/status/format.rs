//! Which format a status is written in, and whether one may be acted on.

use super::Status;
use crate::engine::digest;

/// The highest version of the status that this release reads.
///
/// A node stops serving under a format that it does not read. So the controller writes the lowest
/// that says what is needed, and needs a higher one only once every member reports that it reads it.
pub const FORMAT_VERSION: u32 = 4;

/// The format that every release reads.
const FIRST_FORMAT: u32 = 1;
/// Adds `recovery`, which a reader must not ignore: its nodes have only part of their data. A
/// member that reads it also reports `survivedLossAt`.
pub(crate) const RECOVERY_FORMAT: u32 = 2;
/// Adds `replication` and `outOfSync`: writes go through a primary, and some holders are stale.
pub(crate) const REPLICATION_FORMAT: u32 = 3;
/// Adds `handover`, under which the same steps ask for other work.
const HANDOVER_FORMAT: u32 = 4;

/// Why a status must not be acted on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[non_exhaustive]
pub enum Unusable {
    /// A later release wrote it.
    #[error("the ShardMap's status is in a later format: upgrade this program")]
    LaterFormat,
    /// Something other than the controller changed a layout in it.
    #[error("the layout in the ShardMap's status does not match its checksum")]
    Edited,
}

impl Status {
    /// Whether this release may act on it.
    pub fn check(&self) -> Result<(), Unusable> {
        if self.format_version > FORMAT_VERSION {
            Err(Unusable::LaterFormat)
        } else if !self.checksum.is_empty() && self.checksum != self.layouts_checksum() {
            Err(Unusable::Edited)
        } else {
            Ok(())
        }
    }

    pub(crate) fn layouts_checksum(&self) -> String {
        let (old, new) = self.arrangements();
        digest::of(&(old.digest(), new.digest()))
    }

    pub(crate) fn lowest_format(&self) -> u32 {
        match (&self.replication, &self.recovery) {
            _ if self.is_exclusive() => HANDOVER_FORMAT,
            (Some(_), _) => REPLICATION_FORMAT,
            (None, Some(_)) => RECOVERY_FORMAT,
            (None, None) => FIRST_FORMAT,
        }
    }
}
