//! The docs against the product. `deploy::backup` runs the page on backups.

mod metrics;
mod tutorial;

use std::fs;

use crate::harness::ROOT;

pub fn page(path: &str) -> String {
    fs::read_to_string(format!("{ROOT}/docs/{path}")).unwrap()
}
