//! The docs against the product. `deploy::backup` runs the page on backups, and `transfer::guide` that on imports.

mod commands;
mod metrics;
mod tutorial;

use std::fs;

use crate::harness::ROOT;

pub fn page(path: &str) -> String {
    fs::read_to_string(format!("{ROOT}/docs/{path}")).unwrap()
}
