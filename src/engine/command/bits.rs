//! A value as a row of bits, the highest of each byte first.

use bytes::Bytes;

use super::{
    Keyspace, Outcome, Reply,
    strings::{overwrite, range},
    words::{integer, keyword, syntax_error},
};

pub(super) fn getbit(keyspace: &mut Keyspace, words: &[Bytes]) -> Outcome {
    let offset = offset(&words[2])?;
    Ok((byte_with(keyspace, &words[1], offset) & mask(offset) != 0).into())
}

pub(super) fn setbit(keyspace: &mut Keyspace, words: &[Bytes]) -> Outcome {
    let offset = offset(&words[2])?;
    let (old, mask) = (byte_with(keyspace, &words[1], offset), mask(offset));
    let new = match &words[3][..] {
        b"0" => old & !mask,
        b"1" => old | mask,
        _ => return Err(Reply::error("bit is not an integer or out of range")),
    };
    if new != old || keyspace.value(&words[1]).unwrap_or_default().len() <= offset / 8 {
        overwrite(keyspace, &words[1], offset / 8, &[new])?;
    }
    Ok((old & mask != 0).into())
}

pub(super) fn bitcount(keyspace: &mut Keyspace, words: &[Bytes]) -> Outcome {
    if words.len() > 5 {
        return Err(syntax_error());
    }
    let bound = |at: usize, default| words.get(at).map_or(Ok(default), |word| integer(word));
    let start = bound(2, 0)?;
    let unit_bits = match words.get(4).map(|unit| keyword(unit)).as_deref() {
        None | Some(b"byte") => 8,
        Some(b"bit") => 1,
        Some(_) => return Err(syntax_error()),
    };
    let value = keyspace.value(&words[1]).unwrap_or_default();
    let units = range(start, bound(3, -1)?, 8 * value.len() / unit_bits);
    keyspace.spend(value.len() / 4);
    let ones_before = |offset: usize| {
        let partial = value.get(offset / 8).map_or(0, |byte| byte & !(0xff >> (offset % 8)));
        value[..offset / 8].iter().chain([&partial]).map(|it| it.count_ones()).sum::<u32>()
    };
    Ok(Reply::Integer(
        (ones_before(units.end * unit_bits) - ones_before(units.start * unit_bits)).into(),
    ))
}

fn offset(word: &[u8]) -> Result<usize, Reply> {
    let offset = integer(word).ok().and_then(|it| u32::try_from(it).ok()).map(|it| it as usize);
    offset.ok_or_else(|| Reply::error("bit offset is not an integer or out of range"))
}

fn byte_with(keyspace: &Keyspace, key: &[u8], offset: usize) -> u8 {
    keyspace.get(key).and_then(|entry| entry.value.get(offset / 8)).copied().unwrap_or(0)
}

fn mask(offset: usize) -> u8 {
    0x80 >> (offset % 8)
}
