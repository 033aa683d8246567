//! Tables and figures for people.

use std::io::Write;

use bytesize::ByteSize;
use itertools::Itertools;
use tabwriter::TabWriter;

use super::escaped;

/// Rows in aligned columns, indented by two spaces.
pub fn table<R: AsRef<[String]>>(header: &[&str], rows: impl IntoIterator<Item = R>) -> String {
    let rows = rows.into_iter().map(|row| row.as_ref().iter().map(|cell| escaped(cell)).join("\t"));
    let header = (!header.is_empty()).then(|| header.join("\t"));
    let mut table = TabWriter::new(Vec::new()).minwidth(0);
    for row in header.into_iter().chain(rows) {
        writeln!(table, "{row}").expect("memory takes every write");
    }
    let table = table.into_inner().expect("memory takes every write");
    String::from_utf8_lossy(&table).lines().map(|row| format!("  {}\n", row.trim_end())).collect()
}

/// `1 shard`, `2 shards`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// `1.5 MiB`.
pub fn bytes(bytes: u64) -> String {
    ByteSize(bytes).display().iec().to_string()
}

/// `1,234,567`.
pub fn figure(number: f64) -> String {
    let digits = format!("{number:.0}");
    digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).join(",")
}

/// Names in one cell of a table.
pub fn names(names: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    Some(names.into_iter().join(",")).filter(|cell| !cell.is_empty()).unwrap_or_else(|| "-".into())
}
