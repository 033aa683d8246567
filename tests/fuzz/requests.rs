//! A client's bytes mean the same however they arrive, and every command in them can run.

#![no_main]
#![allow(dead_code)]

// The router's parser is private, and the rest of the router would take minutes to build.
#[path = "../../src/router/resp/inline.rs"]
mod inline;
#[path = "../../src/router/resp/request.rs"]
mod request;

use bytes::BytesMut;
use request::{Limits, Malformed, Next, Reader};
use shardmap::engine::{
    self,
    clock::Now,
    command::{Call, Keyspace, Words, glob},
    protocol::router::scan::Cursor,
};

fn read(bytes: &[u8], piece: usize) -> (Vec<Words>, Option<Malformed>) {
    let (mut reader, mut input, mut requests) = (Reader::default(), BytesMut::new(), Vec::new());
    for piece in bytes.chunks(piece) {
        input.extend_from_slice(piece);
        loop {
            match reader.next(&mut input, Limits::TRUSTED, usize::MAX) {
                Ok(Next::Request(words)) => requests.push(words),
                Ok(_) => break,
                Err(malformed) => return (requests, Some(malformed)),
            }
        }
    }
    (requests, None)
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let whole = read(bytes, usize::MAX);
    assert_eq!(read(bytes, 3), whole);
    let mut keyspace = Keyspace::new(Now::exactly(1_800_000_000_000), []);
    for words in whole.0 {
        if let Some(cursor) = Cursor::parse(&words[0]) {
            assert_eq!(Cursor::parse(cursor.to_number().as_bytes()), Some(cursor));
        }
        glob::matches(&words[0], &words[words.len() - 1]);
        if let (Ok(call), Ok(())) = (Call::parse(words), keyspace.check()) {
            call.run(&mut keyspace);
        }
    }
});
