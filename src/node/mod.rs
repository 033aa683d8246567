//! Runs beside a store: fences requests, copies ranges, keeps filters and reports.

pub mod store;
