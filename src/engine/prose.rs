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
