//! Durations on the command line.

use anyhow::{Context, Result, ensure};
use jiff::{SignedDuration, SpanRelativeTo};

/// Parses a duration such as `14d` or `1h30m`.
pub fn seconds(text: &str) -> Result<i64> {
    const HOW: &str = "write a whole number of weeks, days, hours, minutes or seconds, such as 14d";
    let span: jiff::Span = text.parse().context(HOW)?;
    let duration: SignedDuration =
        span.to_duration(SpanRelativeTo::days_are_24_hours()).context(HOW)?;
    ensure!(!duration.is_negative() && duration.subsec_nanos() == 0, HOW);
    Ok(duration.as_secs())
}
