//! Short hashes that identify layouts and plans. They are stored, so they must never change.

use serde::Serialize;
use sha2::{Digest, Sha256};

/// The first 64 bits of the SHA-256 of its JSON, in hex.
pub(crate) fn of(value: &impl Serialize) -> String {
    let json = serde_json::to_vec(value).expect("digests are taken of strings, numbers and lists");
    Sha256::digest(json)[..8].iter().map(|byte| format!("{byte:02x}")).collect()
}
