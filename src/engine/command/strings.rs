//! Reading values, and changing parts of them.

use bytes::Bytes;

use super::{
    Keyspace, Outcome, Reply,
    words::{arity_error, integer},
};
use crate::engine::record::MAX_VALUE_BYTES;

pub(super) fn ping(_: &mut Keyspace, words: &[Bytes]) -> Outcome {
    match words {
        [_] => Ok(Reply::status("PONG")),
        [_, message] => Ok(Reply::Bulk(message.clone())),
        _ => Err(arity_error("ping")),
    }
}

pub(super) fn get(keyspace: &mut Keyspace, words: &[Bytes]) -> Outcome {
    Ok(keyspace.value(&words[1]).into())
}

pub(super) fn mget(keyspace: &mut Keyspace, words: &[Bytes]) -> Outcome {
    Ok(words[1..].iter().map(|key| keyspace.value(key).into()).collect())
}

pub(super) fn strlen(keyspace: &mut Keyspace, words: &[Bytes]) -> Outcome {
    Ok(keyspace.value(&words[1]).unwrap_or_default().len().into())
}

pub(super) fn getrange(keyspace: &mut Keyspace, words: &[Bytes]) -> Outcome {
    let (start, end) = (integer(&words[2])?, integer(&words[3])?);
    let value = keyspace.value(&words[1]).unwrap_or_default();
    Ok(Reply::Bulk(value.slice(range(start, end, value.len()))))
}

pub(super) fn getdel(keyspace: &mut Keyspace, words: &[Bytes]) -> Outcome {
    Ok(keyspace.remove(&words[1]).map(|entry| entry.value).into())
}

pub(super) fn delifeq(keyspace: &mut Keyspace, words: &[Bytes]) -> Outcome {
    let is_equal = keyspace.value(&words[1]).as_ref() == Some(&words[2]);
    Ok((is_equal && keyspace.remove(&words[1]).is_some()).into())
}

pub(super) fn append(keyspace: &mut Keyspace, words: &[Bytes]) -> Outcome {
    let end = keyspace.value(&words[1]).unwrap_or_default().len();
    overwrite(keyspace, &words[1], end, &words[2])
}

pub(super) fn setrange(keyspace: &mut Keyspace, words: &[Bytes]) -> Outcome {
    let offset = integer(&words[2])?.try_into();
    let offset = offset.map_err(|_| Reply::error("offset is out of range"))?;
    if words[3].is_empty() {
        return strlen(keyspace, words);
    }
    overwrite(keyspace, &words[1], offset, &words[3])
}

/// Writes `bytes` at `offset`, after zeros if the value is shorter, and answers with its new length.
pub(super) fn overwrite(
    keyspace: &mut Keyspace,
    key: &Bytes,
    offset: usize,
    bytes: &[u8],
) -> Outcome {
    let end = offset.saturating_add(bytes.len());
    if end > MAX_VALUE_BYTES {
        return Err(Reply::error("string exceeds maximum allowed size (proto-max-bulk-len)"));
    }
    let old = keyspace.value(key).unwrap_or_default();
    let mut new = vec![0; old.len().max(end)];
    new[..old.len()].copy_from_slice(&old);
    new[offset..end].copy_from_slice(bytes);
    let length = new.len();
    keyspace.put_value(key, new);
    Ok(length.into())
}

/// From `start` through `end` in something of this `length`. A negative index counts from its end.
pub(super) fn range(start: i64, end: i64, length: usize) -> std::ops::Range<usize> {
    let index = |it: i64| if it < 0 { (it + length as i64).max(0) } else { it } as usize;
    let (first, beyond) = (index(start), (index(end) + 1).min(length));
    if first >= beyond || end < start && start < 0 { 0..0 } else { first..beyond }
}
