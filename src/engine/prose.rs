//! Phrases for messages that must stay short however large the map is.

use std::fmt::Display;

use itertools::Itertools;

/// `a, b, c and 7 more`.
pub(crate) fn listed<T: Display>(items: impl IntoIterator<Item = T>) -> String {
    const SHOWN: usize = 3;
    let mut items = items.into_iter();
    let shown = items.by_ref().take(SHOWN).join(", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// `12.5%`. Only nothing is `0%`.
pub(crate) fn percent(part: u128, whole: u128) -> String {
    match 100.0 * part as f64 / whole.max(1) as f64 {
        0.0 => "0%".to_owned(),
        ..0.05 => "<0.1%".to_owned(),
        share => format!("{}%", (share * 10.0).round() / 10.0),
    }
}

/// `1 shard`, `2 shards`.
pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The start of a text from outside, quoted, so that it cannot pass for part of our message.
pub(crate) fn quoted(text: &str) -> String {
    const SHOWN: usize = 200;
    format!("{:?}", &text[..text.floor_char_boundary(SHOWN)])
}

/// `1.5 MiB`.
pub(crate) fn bytes(bytes: f64) -> String {
    bytesize::ByteSize(bytes.round() as u64).display().iec().to_string()
}
