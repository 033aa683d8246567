//! Values that are numbers.

use bytes::Bytes;
use rustc_apfloat::Float;

use super::{Keyspace, Outcome, Reply, long_double, words::integer};

/// Reading or writing a float with a thousand digits takes about this long.
const FLOAT_STEPS: usize = 4000;

pub(super) fn incr(keyspace: &mut Keyspace, words: &[Bytes]) -> Outcome {
    add(keyspace, &words[1], 1)
}

pub(super) fn decr(keyspace: &mut Keyspace, words: &[Bytes]) -> Outcome {
    add(keyspace, &words[1], -1)
}

pub(super) fn incrby(keyspace: &mut Keyspace, words: &[Bytes]) -> Outcome {
    add(keyspace, &words[1], integer(&words[2])?)
}

pub(super) fn decrby(keyspace: &mut Keyspace, words: &[Bytes]) -> Outcome {
    let amount = integer(&words[2])?.checked_neg();
    add(keyspace, &words[1], amount.ok_or_else(|| Reply::error("decrement would overflow"))?)
}

pub(super) fn incrbyfloat(keyspace: &mut Keyspace, words: &[Bytes]) -> Outcome {
    let float =
        |word| long_double::parse(word).ok_or_else(|| Reply::error("value is not a valid float"));
    keyspace.spend(FLOAT_STEPS);
    let old = keyspace.value(&words[1]).unwrap_or_else(|| "0".into());
    let sum = (float(&old)? + float(&words[2])?).value;
    if !sum.is_finite() {
        return Err(Reply::error("increment would produce NaN or Infinity"));
    }
    let text = Bytes::from(long_double::format(sum));
    keyspace.put_value(&words[1], text.clone());
    Ok(Reply::Bulk(text))
}

fn add(keyspace: &mut Keyspace, key: &Bytes, amount: i64) -> Outcome {
    let sum = keyspace.get(key).map_or(Ok(0), |old| integer(&old.value))?.checked_add(amount);
    let sum = sum.ok_or_else(|| Reply::error("increment or decrement would overflow"))?;
    keyspace.put_value(key, sum.to_string());
    Ok(Reply::Integer(sum))
}
