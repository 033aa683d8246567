//! The bytes that both stores keep, all big-endian.
//!
//! A store maps each key to its *slot*, so that a lookup is one point read, and keeps a sorted
//! index of *entries*, so that a range of positions is one range read.
//!
//! ```text
//! slot   = format:u8 record+
//! record = position:i64 time:u64 writer:u64 flags:u8 [expires_at:u64] [length:u32 value]
//! entry  = position, with its sign bit flipped so that bytes sort as numbers do; then the key
//! ```

use std::ops::Bound;

use bytes::{Buf, BufMut, Bytes};

use super::{Entry, Error, Records};
use crate::engine::{
    Span,
    record::{Record, Version},
};

const SLOT_FORMAT: u8 = 1;

const HAS_VALUE: u8 = 1;
const HAS_EXPIRY: u8 = 2;
const LONGEST_HEADER: usize = 37;

/// Refuses what was written in a format after `latest`.
pub fn check_format(found: &[u8], latest: u8) -> Result<u8, Error> {
    match *found {
        [format] if (1..=latest).contains(&format) => Ok(format),
        _ => Err(Error::Unreadable(format!(
            "it has format {found:?}, and this version reads up to [{latest}]"
        ))),
    }
}

pub fn encode_slot(records: &[Record]) -> Vec<u8> {
    let size: usize = records.iter().map(|record| LONGEST_HEADER + record.size()).sum();
    let mut slot = Vec::with_capacity(1 + size);
    slot.put_u8(SLOT_FORMAT);
    for record in records {
        slot.put_i64(record.position);
        slot.put_u64(record.version.time);
        slot.put_u64(record.version.writer);
        let has_value = record.value.as_ref().map_or(0, |_| HAS_VALUE);
        slot.put_u8(has_value | record.expires_at.map_or(0, |_| HAS_EXPIRY));
        if let Some(expires_at) = record.expires_at {
            slot.put_u64(expires_at);
        }
        if let Some(value) = &record.value {
            slot.put_u32(value.len() as u32);
            slot.put_slice(value);
        }
    }
    slot
}

/// The records of `key`, whose values share the memory of `slot`. No slot means no records.
pub fn decode_slot(key: &Bytes, slot: Option<Bytes>) -> Result<Records, Error> {
    let mut records = Records::new();
    let Some(mut slot) = slot else { return Ok(records) };
    let damaged = || Error::Unreadable(format!("the slot of key \"{}\"", key.escape_ascii()));
    check_format(&[slot.try_get_u8().map_err(|_| damaged())?], SLOT_FORMAT)?;
    loop {
        records.push(decode_record(key, &mut slot).ok_or_else(damaged)?);
        if slot.is_empty() {
            return Ok(records);
        }
    }
}

fn decode_record(key: &Bytes, slot: &mut Bytes) -> Option<Record> {
    let position = slot.try_get_i64().ok()?;
    let version = Version { time: slot.try_get_u64().ok()?, writer: slot.try_get_u64().ok()? };
    let flags = slot.try_get_u8().ok().filter(|flags| flags & !(HAS_VALUE | HAS_EXPIRY) == 0)?;
    let expires_at = (flags & HAS_EXPIRY != 0).then(|| slot.try_get_u64()).transpose().ok()?;
    let length = (flags & HAS_VALUE != 0).then(|| slot.try_get_u32()).transpose().ok()?;
    let value = match length.map(|length| length as usize) {
        Some(length) if length > slot.len() => return None,
        length => length.map(|length| slot.split_to(length)),
    };
    Some(Record { position, key: key.clone(), version, value, expires_at })
}

pub fn encode_entry(position: i64, key: &[u8]) -> Vec<u8> {
    [&(position ^ i64::MIN).to_be_bytes(), key].concat()
}

pub fn decode_entry(mut entry: Bytes) -> Result<Entry, Error> {
    let position = entry.try_get_i64().map_err(|_| Error::Unreadable("an index entry".into()))?;
    Ok((position ^ i64::MIN, entry))
}

/// Bounds on the entries that lie in `span` and come after `after`.
pub fn entry_bounds(span: Span, after: Option<&Entry>) -> (Bound<Vec<u8>>, Bound<Vec<u8>>) {
    let start = match after {
        Some((position, key)) if *position >= span.start => {
            Bound::Excluded(encode_entry(*position, key))
        }
        _ => Bound::Included(encode_entry(span.start, &[])),
    };
    let end = span.end.checked_add(1).map(|next| encode_entry(next, &[]));
    (start, end.map_or(Bound::Unbounded, Bound::Excluded))
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, option, prelude::*, test_runner::RngSeed};

    use super::*;

    const KEY: Bytes = Bytes::from_static(b"key");

    fn record() -> impl Strategy<Value = Record> {
        let value = option::of(vec(any::<u8>(), 0..20).prop_map(Bytes::from));
        (any::<(i64, u64, u64, Option<u64>)>(), value).prop_map(
            |((position, time, writer, expires_at), value)| Record {
                position,
                key: KEY,
                version: Version { time, writer },
                value,
                expires_at,
            },
        )
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 2000,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_slot_gives_back_its_records(records in vec(record(), 1..4)) {
            let decoded = decode_slot(&KEY, Some(encode_slot(&records).into()))?;
            prop_assert_eq!(decoded.into_vec(), records);
        }

        #[test]
        fn a_damaged_slot_is_refused_or_read_as_exactly_its_bytes(
            records in vec(record(), 1..4),
            damage in vec(any::<(prop::sample::Index, u8)>(), 0..4),
            length in 0..200_usize,
        ) {
            let mut slot = encode_slot(&records);
            for (index, byte) in damage {
                *index.get_mut(&mut slot) = byte;
            }
            slot.truncate(length);
            match decode_slot(&KEY, Some(slot.clone().into())) {
                Ok(records) => prop_assert_eq!(encode_slot(&records), slot),
                Err(error) => prop_assert!(matches!(error, Error::Unreadable(_))),
            }
        }

        #[test]
        fn any_entry_is_refused_or_read_as_exactly_its_bytes(entry in vec(any::<u8>(), 0..16)) {
            match decode_entry(entry.clone().into()) {
                Ok((position, key)) => prop_assert_eq!(encode_entry(position, &key), entry),
                Err(_) => prop_assert!(entry.len() < 8),
            }
        }

        #[test]
        fn entries_sort_by_position_then_key(a: (i64, Vec<u8>), b: (i64, Vec<u8>)) {
            let entry = encode_entry(a.0, &a.1);
            prop_assert_eq!(entry.cmp(&encode_entry(b.0, &b.1)), a.cmp(&b));
            prop_assert_eq!(decode_entry(entry.into())?, (a.0, a.1.into()));
        }
    }
}
