//! When keys expire. While the clocks disagree, a key lives longer and never shorter.

use bytes::Bytes;

use super::{
    Entry, Keyspace, Outcome, Reply,
    words::{integer, keyword, quoted},
};
use crate::engine::clock::Now;

/// How a command gives a time, by the name of `SET`'s option for it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Unit {
    Ex,
    Px,
    ExAt,
    PxAt,
}

impl Unit {
    /// The expiry that `amount` gives for the command `name`, which refuses any that is not above 0.
    pub(super) fn positive(self, amount: &[u8], now: Now, name: &[u8]) -> Result<u64, Reply> {
        let amount = Some(integer(amount)?).filter(|&amount| amount > 0);
        let expiry = amount.and_then(|amount| self.time(amount, now));
        expiry.map(i64::cast_unsigned).ok_or_else(|| invalid_time(name))
    }

    /// In Unix milliseconds, unless that overflows.
    fn time(self, amount: i64, now: Now) -> Option<i64> {
        let scale = if matches!(self, Self::Ex | Self::ExAt) { 1000 } else { 1 };
        let base = match self {
            Self::ExAt | Self::PxAt => 0,
            _ if amount > 0 => now.latest,
            _ => now.earliest,
        };
        amount.checked_mul(scale)?.checked_add_unsigned(base)
    }
}

pub(super) fn time(keyspace: &mut Keyspace, _: &[Bytes]) -> Outcome {
    let now = keyspace.now().likeliest;
    Ok([now / 1000, now % 1000 * 1000].map(|it| Reply::text(it.to_string())).into_iter().collect())
}

pub(super) fn ttl(keyspace: &mut Keyspace, words: &[Bytes]) -> Outcome {
    show(keyspace.get(&words[1]), keyspace.now().earliest, 1000)
}

pub(super) fn pttl(keyspace: &mut Keyspace, words: &[Bytes]) -> Outcome {
    show(keyspace.get(&words[1]), keyspace.now().earliest, 1)
}

pub(super) fn expiretime(keyspace: &mut Keyspace, words: &[Bytes]) -> Outcome {
    show(keyspace.get(&words[1]), 0, 1000)
}

pub(super) fn pexpiretime(keyspace: &mut Keyspace, words: &[Bytes]) -> Outcome {
    show(keyspace.get(&words[1]), 0, 1)
}

pub(super) fn expire(keyspace: &mut Keyspace, words: &[Bytes]) -> Outcome {
    change(keyspace, words, Unit::Ex)
}

pub(super) fn pexpire(keyspace: &mut Keyspace, words: &[Bytes]) -> Outcome {
    change(keyspace, words, Unit::Px)
}

pub(super) fn expireat(keyspace: &mut Keyspace, words: &[Bytes]) -> Outcome {
    change(keyspace, words, Unit::ExAt)
}

pub(super) fn pexpireat(keyspace: &mut Keyspace, words: &[Bytes]) -> Outcome {
    change(keyspace, words, Unit::PxAt)
}

pub(super) fn persist(keyspace: &mut Keyspace, words: &[Bytes]) -> Outcome {
    let expiring = keyspace.get(&words[1]).filter(|entry| entry.expires_at.is_some()).cloned();
    let Some(entry) = expiring else { return Ok(false.into()) };
    keyspace.put(&words[1], Entry { expires_at: None, ..entry });
    Ok(true.into())
}

/// The expiry after `base`, rounded to the nearest multiple of `unit_ms`.
fn show(entry: Option<&Entry>, base: u64, unit_ms: u64) -> Outcome {
    Ok(Reply::Integer(match entry.map(|entry| entry.expires_at) {
        None => -2,
        Some(None) => -1,
        Some(Some(at)) => {
            let units = at.saturating_sub(base).saturating_add(unit_ms / 2) / unit_ms;
            units.try_into().unwrap_or(i64::MAX)
        }
    }))
}

fn change(keyspace: &mut Keyspace, words: &[Bytes], unit: Unit) -> Outcome {
    let [nx, xx, gt, lt] = conditions(&words[3..])?;
    let new = unit.time(integer(&words[2])?, keyspace.now());
    let new = new.ok_or_else(|| invalid_time(&words[0]))?.max(0).cast_unsigned();
    let Some(entry) = keyspace.get(&words[1]).cloned() else { return Ok(false.into()) };
    let is_refused = match entry.expires_at {
        Some(old) => nx || gt && new <= old || lt && new >= old,
        None => xx || gt,
    };
    if !is_refused {
        keyspace.put(&words[1], Entry { expires_at: Some(new), ..entry });
    }
    Ok((!is_refused).into())
}

/// Whether the options have NX, XX, GT and LT.
fn conditions(options: &[Bytes]) -> Result<[bool; 4], Reply> {
    let mut given = [false; 4];
    for option in options {
        let known = [b"nx", b"xx", b"gt", b"lt"].iter().position(|it| keyword(option)[..] == **it);
        let unknown = || Reply::error(format!("Unsupported option {}", quoted(option)));
        given[known.ok_or_else(unknown)?] = true;
    }
    match given {
        [true, xx, gt, lt] if xx || gt || lt => {
            Err(Reply::error("NX and XX, GT or LT options at the same time are not compatible"))
        }
        [.., true, true] => {
            Err(Reply::error("GT and LT options at the same time are not compatible"))
        }
        _ => Ok(given),
    }
}

fn invalid_time(name: &[u8]) -> Reply {
    Reply::error(format!("invalid expire time in '{}' command", quoted(&keyword(name))))
}
