//! What a store holds is refused, or read as exactly its bytes.

#![no_main]
#![allow(dead_code)]

// It is private, and the rest of the node would take minutes to build.
#[path = "../../src/node/store/encoding.rs"]
mod encoding;

use bytes::Bytes;
use encoding::{decode_entry, decode_slot, encode_entry, encode_slot};
use shardmap::engine;

type Records = smallvec::SmallVec<[engine::record::Record; 1]>;

enum Error {
    Unreadable(String),
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let stored = Bytes::copy_from_slice(bytes);
    if let Ok(records) = decode_slot(&Bytes::new(), Some(stored.clone())) {
        assert_eq!(encode_slot(&records), bytes);
    }
    if let Ok((position, key)) = decode_entry(stored) {
        assert_eq!(encode_entry(position, &key), bytes);
    }
});
