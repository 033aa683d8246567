//! Ranges as a service reads them.

use serde::Serialize;

use crate::engine::SpanSet;

/// Both bounds are included. They are strings, because many JSON parsers round large numbers.
#[derive(Serialize)]
pub(super) struct Range {
    start: String,
    end: String,
}

pub(super) fn ranges(positions: &SpanSet) -> Vec<Range> {
    let spans = positions.spans().iter();
    spans.map(|span| Range { start: span.start.to_string(), end: span.end.to_string() }).collect()
}
