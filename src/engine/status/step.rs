//! The steps of a migration, and which layout each one reads and writes.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A step of a migration, named for what is true once it is done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum Step {
    /// Nodes clear leftovers from what they will gain.
    #[default]
    Planned,
    /// Writes go to the old and the new holders.
    DoubleWritesEnabled,
    /// Nodes copy what they gain.
    DataCopied,
    /// Nodes publish filters that cover what they gained.
    TargetFiltersUpdated,
    /// Reads go to the new holders.
    RoutingSwitched,
    /// Nodes delete what they no longer hold.
    SourcesReleased,
    /// Nodes rebuild their filters without it.
    SourceFiltersRebuilt,
    /// In a rollback, reads go back to the old holders.
    RoutingRestored,
    /// In a rollback, nodes delete what they were to gain.
    TargetsReleased,
}

/// Which layouts of a migration a request goes to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Side {
    /// The layout before the migration.
    #[default]
    Old,
    /// The layout after it.
    New,
    /// Both of them.
    Both,
}

impl Step {
    /// The steps that are conditions, in order. The two steps of a rollback are not among them.
    pub const ALL: [Self; 7] = [
        Self::Planned,
        Self::DoubleWritesEnabled,
        Self::DataCopied,
        Self::TargetFiltersUpdated,
        Self::RoutingSwitched,
        Self::SourcesReleased,
        Self::SourceFiltersRebuilt,
    ];

    /// In an Exclusive handover, the step in which the sources stop serving.
    pub(crate) const FREEZE: Self = Self::TargetFiltersUpdated;
    /// And the one in which the targets start.
    pub(crate) const ACTIVATE: Self = Self::RoutingSwitched;

    /// Its name, which is also the type of its condition.
    pub fn name(self) -> &'static str {
        match self {
            Self::Planned => "Planned",
            Self::DoubleWritesEnabled => "DoubleWritesEnabled",
            Self::DataCopied => "DataCopied",
            Self::TargetFiltersUpdated => "TargetFiltersUpdated",
            Self::RoutingSwitched => "RoutingSwitched",
            Self::SourcesReleased => "SourcesReleased",
            Self::SourceFiltersRebuilt => "SourceFiltersRebuilt",
            Self::RoutingRestored => "RoutingRestored",
            Self::TargetsReleased => "TargetsReleased",
        }
    }

    /// The step after it, unless it ends the migration.
    pub fn next(self) -> Option<Self> {
        match self {
            Self::RoutingRestored => Some(Self::TargetsReleased),
            _ => Self::ALL.into_iter().skip_while(|&step| step != self).nth(1),
        }
    }

    /// Where reads go while it is under way.
    pub fn reads(self) -> Side {
        match self {
            Self::RoutingSwitched | Self::SourcesReleased | Self::SourceFiltersRebuilt => Side::New,
            _ => Side::Old,
        }
    }

    /// Where writes go while it is under way. In an Exclusive handover they go where reads do.
    pub fn writes(self) -> Side {
        match self {
            Self::Planned | Self::TargetsReleased => Side::Old,
            Self::SourcesReleased | Self::SourceFiltersRebuilt => Side::New,
            _ => Side::Both,
        }
    }

    /// Whether it is part of a rollback.
    pub fn is_rollback(self) -> bool {
        matches!(self, Self::RoutingRestored | Self::TargetsReleased)
    }

    /// Whether a rollback can still start from it: the old holders have every write.
    pub fn can_roll_back(self) -> bool {
        !self.is_rollback() && self.writes() != Side::New
    }

    /// Whether it lies between the start of the copy and the end of the sources' release.
    pub(crate) fn has_two_copies(self) -> bool {
        matches!(self, Self::DataCopied | Self::SourcesReleased) || self.both_sides_are_whole()
    }

    /// Whether the old and the new holders both have every record from the moment it starts.
    #[doc(hidden)]
    pub fn both_sides_are_whole(self) -> bool {
        matches!(self, Self::TargetFiltersUpdated | Self::RoutingSwitched | Self::RoutingRestored)
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}
