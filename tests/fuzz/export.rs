//! A frame of an export is refused, or read as exactly its bytes.

#![no_main]

use bytes::Bytes;
use shardmap::engine::export::{Frame, check_header};
use xxhash_rust::xxh3::xxh3_64_with_seed;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    bytes.first_chunk().map(check_header);
    bytes.first_chunk().map(|first| Frame::rest_after(*first, 0));
    // No fuzzer would find the checksum that lets it past.
    let signed = [bytes, &xxh3_64_with_seed(bytes, 17).to_be_bytes()].concat();
    for rest in [Bytes::copy_from_slice(bytes), signed.into()] {
        if let Ok(frame) = Frame::decode(rest.clone(), 17) {
            let encoded = frame.encode(17);
            let (first, again) = encoded.split_first_chunk().unwrap();
            assert_eq!((Frame::rest_after(*first, 17), again), (Ok(rest.len()), &rest[..]));
        }
    }
});
