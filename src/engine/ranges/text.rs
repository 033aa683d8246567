//! The `id:start:end` form of a shard. It carries no load.

use std::{collections::HashSet, fmt, str::FromStr};

use super::{Shard, Span};

/// The most characters of a bad entry that an error repeats.
const QUOTED_CHARS: usize = 100;

/// Text that is not a shard, or not a list of them.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}{entry:?}: {problem}", .line.map(|line| format!("line {line}: ")).unwrap_or_default())]
pub struct ParseError {
    line: Option<usize>,
    entry: String,
    problem: &'static str,
}

impl ParseError {
    fn new(entry: &str, problem: &'static str) -> Self {
        Self { line: None, entry: entry.chars().take(QUOTED_CHARS).collect(), problem }
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.id, self.span.start, self.span.end)
    }
}

/// Reads `id:start:end`.
impl FromStr for Shard {
    type Err = ParseError;

    fn from_str(entry: &str) -> Result<Self, ParseError> {
        let bad = |problem| ParseError::new(entry, problem);
        let mut parts = entry.splitn(3, ':');
        let (Some(id), Some(start), Some(end)) = (parts.next(), parts.next(), parts.next()) else {
            return Err(bad("expected id:start:end"));
        };
        let start = start.parse().map_err(|_| bad("start is not a 64-bit integer"))?;
        let end = end.parse().map_err(|_| bad("end is not a 64-bit integer"))?;
        if !id.starts_with(char::is_alphanumeric) {
            return Err(bad("the id must start with a letter or digit"));
        }
        if start > end {
            return Err(bad("start is above end"));
        }
        Ok(Self::new(id, Span::new(start, end)))
    }
}

/// Reads `id:start:end` entries separated by white space, and refuses a repeated id.
pub fn parse_shards(text: &str) -> Result<Vec<Shard>, ParseError> {
    let (mut shards, mut ids) = (Vec::new(), HashSet::new());
    for (line, entries) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
        let on_line = |error| ParseError { line: Some(line), ..error };
        for entry in entries.split_whitespace() {
            let shard: Shard = entry.parse().map_err(on_line)?;
            if !ids.insert(&entry[..shard.id.len()]) {
                return Err(on_line(ParseError::new(entry, "an earlier shard has the same id")));
            }
            shards.push(shard);
        }
    }
    Ok(shards)
}
