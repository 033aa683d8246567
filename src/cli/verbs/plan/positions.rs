//! Positions as a reviewer thinks of them.

use jiff::Timestamp;
use shardmap::engine::Span;
use shardmap::engine::spec::Placement;

/// Spells the positions of a `TimeRange` map as times in UTC, and any others as numbers.
#[derive(Clone, Copy)]
pub struct Positions(pub Placement);

impl Positions {
    pub fn one(self, position: i64) -> String {
        // A bound that stands for "for ever" is no date.
        match Timestamp::from_second(position) {
            Ok(time) if self.0 == Placement::TimeRange => time.to_string(),
            _ => position.to_string(),
        }
    }

    pub fn span(self, span: Span) -> String {
        format!("{}..{}", self.one(span.start), self.one(span.end))
    }
}
