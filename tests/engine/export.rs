//! The file of an export, as format 1 has it. Never change the fixture.

use bytes::Bytes;
use shardmap::engine::export::{Frame, HEADER, Item, check_header};

const FIXTURE: &[u8] = include_bytes!("../fixtures/exports/v1.bin");

#[test]
fn format_1_is_read_and_written_as_it_always_was() {
    let item = |key: &'static [u8], value: &'static [u8], expires_at, position| {
        Frame::Item(Item { key: key.into(), value: value.into(), expires_at, position })
    };
    let frames = [
        item(b"plain", b"value", None, None),
        item(b"\0\xff", b"", Some(9_000_000_000_000), None),
        item(b"", b"\r\n", Some(9_000_000_000_001), Some(-7)),
        Frame::End(3),
    ];
    assert_eq!(check_header(FIXTURE.first_chunk().unwrap()), Ok(()));
    let mut offset = HEADER.len();
    for frame in frames {
        let (first, rest) = FIXTURE[offset..].split_first_chunk().unwrap();
        let rest = Bytes::from(&rest[..Frame::rest_after(*first, offset as u64).unwrap()]);
        assert_eq!(frame.encode(offset as u64), [first, &rest[..]].concat());
        assert!(Frame::decode(rest.clone(), offset as u64 + 1).is_err());
        assert_eq!(Frame::decode(rest.clone(), offset as u64), Ok(frame));
        offset += first.len() + rest.len();
    }
    assert_eq!(offset, FIXTURE.len());
}
