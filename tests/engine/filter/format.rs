use proptest::{collection::vec, prelude::*, sample::Index};
use shardmap::engine::filter::{Checksum, Filter, FilterIndex, FormatError, Incoming, KeyHash};

use super::{filter_of, key};
use crate::seeded;

/// `key-0` to `key-999` at 1%, as version 1 wrote them. Never write it again.
const VERSION_1: &[u8] = include_bytes!("../../fixtures/filters/v1.bin");

fn blocks(bytes: &[u8]) -> &[u8] {
    &bytes[32..bytes.len() - 8]
}

fn in_pieces(bytes: &[u8], size: usize) -> Incoming {
    let mut incoming = Incoming::default();
    bytes.chunks(size).for_each(|piece| incoming.extend(piece));
    incoming
}

#[test]
fn pieces_and_their_checksum_are_the_same_bytes() {
    let filter = Filter::from_bytes(VERSION_1).unwrap();
    for limit in [32, 96, 2048, 2080, 4096] {
        let (mut bytes, mut checksum, mut is_last) = (Vec::new(), Checksum::default(), false);
        while !is_last {
            let piece;
            (piece, is_last) = filter.piece(bytes.len(), limit);
            assert!(piece.len() <= limit);
            checksum.update(&piece);
            bytes.extend(piece);
        }
        assert_eq!([&bytes[..], &checksum.to_bytes()].concat(), VERSION_1);
    }
}

#[test]
fn a_filter_that_comes_in_pieces_has_its_keys_and_those_inserted_meanwhile() {
    let bytes = filter_of(0..5000, 10_000, 0.01).to_bytes();
    let whole = filter_of(0..5300, 10_000, 0.01);
    // The last case has more keys waiting than it keeps.
    for (size, repeats) in [(1, 1), (31, 1), (33, 1), (1000, 1), (1 << 16, 1), (1000, 11_000)] {
        let mut incoming = Incoming::default();
        (5000..5100).for_each(|number| incoming.insert(key(number)));
        let (start, end) = bytes.split_at(100);
        start.chunks(size).for_each(|piece| incoming.extend(piece));
        let keys: Vec<_> = (5100..5200).map(key).collect();
        (0..repeats).flat_map(|_| &keys).for_each(|&key| incoming.insert(key));
        end.chunks(size).for_each(|piece| incoming.extend(piece));
        let arrived = incoming.finish().unwrap();
        (5200..5300).for_each(|number| arrived.insert(key(number)));

        let index = FilterIndex::new();
        index.install(&[(0, arrived)]);
        assert!((0..20_000).map(key).all(|it| index.lookup(it).contains(0) == whole.contains(it)));
    }
}

#[test]
fn the_hash_is_xxh3() {
    assert_eq!(KeyHash::of(b""), KeyHash(0x2d06_8005_38d3_94c2));
    assert_eq!(KeyHash::of(b"abc"), KeyHash(0x78af_5f94_892f_3950));
}

#[test]
fn a_key_sets_the_documented_bits() {
    let mut filter = Filter::new(1, 0.01);
    filter.insert(KeyHash::of(b"abc"));
    let bytes = filter.to_bytes();
    let set = (0..8 * filter.memory()).filter(|bit| blocks(&bytes)[bit / 8] >> (bit % 8) & 1 == 1);
    let expected = [11, 62, 71, 99, 157, 172, 201, 232].map(|bit| 30 * 256 + bit);
    assert_eq!(set.collect::<Vec<_>>(), expected);
}

#[test]
fn version_1_is_read_and_written_byte_for_byte() {
    let mut filter = Filter::new(1000, 0.01);
    for number in 0..1000 {
        filter.insert(KeyHash::of(format!("key-{number}").as_bytes()));
    }
    assert_eq!(Filter::from_bytes(VERSION_1).as_ref(), Ok(&filter));
    assert_eq!(filter.to_bytes(), VERSION_1);
}

#[test]
fn the_blocks_are_a_parquet_filter_that_another_crate_reads() {
    let filter = filter_of(0..20_000, 20_000, 0.01);
    let peer = sbbf_rs_safe::Filter::from_bytes(blocks(&filter.to_bytes())).unwrap();
    assert!((0..60_000).map(key).all(|hash| peer.contains_hash(hash.0) == filter.contains(hash)));
}

#[test]
fn each_kind_of_damage_has_its_own_error() {
    let with = |offset: usize, byte: u8| {
        let mut bytes = VERSION_1.to_vec();
        bytes[offset] = byte;
        let error = Filter::from_bytes(&bytes).unwrap_err();
        assert_eq!(in_pieces(&bytes, 100).finish().err().as_ref(), Some(&error));
        error
    };
    assert_eq!(with(0, b'X'), FormatError::NotAFilter);
    assert_eq!(with(4, 2), FormatError::UnknownVersion(2));
    assert_eq!(with(6, 9), FormatError::UnknownHash(9));
    assert_eq!(with(8, 0), FormatError::BadBlockCount(0));
    assert_eq!(with(8, 65), FormatError::BadBlockCount(65));
    assert_eq!(with(15, 1), FormatError::BadBlockCount(64 + (1 << 56)));
    assert_eq!(with(8, 128), FormatError::WrongLength { expected: 4136, found: 2088 });
    assert_eq!(with(100, !VERSION_1[100]), FormatError::Corrupt);
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn any_change_to_the_bytes_is_refused(
        at in prop_oneof![0..40_usize, 0..VERSION_1.len()],
        removed in prop_oneof![Just(None), any::<Index>().prop_map(Some)],
        inserted in vec(any::<u8>(), 0..9),
    ) {
        let rest = VERSION_1.len() - at;
        let removed = removed.map_or(inserted.len().min(rest), |index| index.index(rest + 1));
        let mut bytes = VERSION_1.to_vec();
        bytes.splice(at..at + removed, inserted);
        prop_assert_eq!(Filter::from_bytes(&bytes).is_ok(), bytes == VERSION_1);
        prop_assert_eq!(in_pieces(&bytes, 100).finish().is_ok(), bytes == VERSION_1);
    }
}
