//! `SET`, and the commands that share its options.

use bytes::Bytes;

use super::{
    Entry, Keyspace, Outcome, Reply,
    expiry::Unit,
    words::{arity_error, integer, keyword, syntax_error, value},
};
use crate::engine::{clock::Now, protocol::router::Change};

/// A `SET`, or a command that is short for one.
#[derive(Clone, Debug)]
pub struct Set {
    key: Bytes,
    value: Bytes,
    position: Option<i64>,
    options: Options,
}

#[derive(Clone, Debug, Default)]
struct Options {
    condition: Option<Condition>,
    expiry: Option<Expiry>,
    /// Whether the reply is the old value.
    get: bool,
}

#[derive(Clone, Debug, PartialEq)]
enum Condition {
    Absent,
    Present,
    Equals(Bytes),
}

#[derive(Clone, Copy, Debug)]
enum Expiry {
    Keep,
    Never,
    At(u64),
}

/// An expiry option as it was given. Repeating one is allowed, and the last amount counts.
#[derive(PartialEq)]
enum Given {
    KeepTtl,
    Persist,
    Time(Unit),
}

impl Set {
    /// The write that it comes to, if that does not depend on what the key holds.
    pub fn plain(self) -> Option<Change> {
        let Self { key, value, position, options } = self;
        let expires_at = match options {
            Options { condition: None, get: false, expiry: None } => None,
            Options { condition: None, get: false, expiry: Some(Expiry::At(at)) } => Some(at),
            _ => return None,
        };
        Some(Change { key, value: Some(value), expires_at, position, tried: Vec::new() })
    }

    /// The writes of an `MSET`.
    pub fn each(words: &[Bytes]) -> Result<Vec<Self>, Reply> {
        if words.len().is_multiple_of(2) {
            return Err(arity_error(&String::from_utf8_lossy(&keyword(&words[0]))));
        }
        pairs(&words[1..], &Options::default())
    }

    pub(super) fn names_position(&self) -> bool {
        self.position.is_some()
    }

    pub(super) fn apply(self, keyspace: &mut Keyspace) -> Reply {
        let (old, get) = (keyspace.value(&self.key), self.options.get);
        let is_set = apply_all(keyspace, vec![self]);
        if get {
            old.into()
        } else if is_set {
            Reply::OK
        } else {
            Reply::Null
        }
    }

    fn new(key: &Bytes, word: &Bytes, options: Options) -> Result<Self, Reply> {
        Ok(Self { key: key.clone(), value: value(word)?, position: None, options })
    }

    fn is_allowed(&self, keyspace: &Keyspace) -> bool {
        let old = keyspace.get(&self.key);
        match &self.options.condition {
            None => true,
            Some(Condition::Absent) => old.is_none(),
            Some(Condition::Present) => old.is_some(),
            Some(Condition::Equals(value)) => old.is_some_and(|old| old.value == value),
        }
    }
}

impl Options {
    /// Reads the options of the command `words[0]`, which begin at `first`. It takes those that give a
    /// time, and the `others`.
    fn parse(words: &[Bytes], first: usize, others: &[&str], now: Now) -> Result<Self, Reply> {
        let (mut options, mut given, mut amount) = (Self::default(), None, None);
        let mut rest = words[first..].iter();
        while let Some(word) = rest.next() {
            let (name, mut argument) = (keyword(word), || rest.next().ok_or_else(syntax_error));
            let mut time = |unit| {
                amount = Some(argument()?);
                choose(&mut given, Given::Time(unit))
            };
            match &name[..] {
                b"ex" => time(Unit::Ex)?,
                b"px" => time(Unit::Px)?,
                b"exat" => time(Unit::ExAt)?,
                b"pxat" => time(Unit::PxAt)?,
                name if !others.iter().any(|it| it.as_bytes() == name) => Err(syntax_error())?,
                b"keepttl" => choose(&mut given, Given::KeepTtl)?,
                b"persist" => choose(&mut given, Given::Persist)?,
                b"nx" => choose(&mut options.condition, Condition::Absent)?,
                b"xx" => choose(&mut options.condition, Condition::Present)?,
                b"ifeq" if options.condition.is_none() => {
                    options.condition = Some(Condition::Equals(argument()?.clone()));
                }
                b"get" => options.get = true,
                _ => Err(syntax_error())?,
            }
        }
        options.expiry = match (given, amount) {
            (Some(Given::Time(unit)), Some(amount)) => {
                Some(Expiry::At(unit.positive(amount, now, &words[0])?))
            }
            (Some(Given::KeepTtl), _) => Some(Expiry::Keep),
            (given, _) => given.map(|_| Expiry::Never),
        };
        Ok(options)
    }
}

pub(super) fn set(words: &[Bytes], now: Now) -> Result<Set, Reply> {
    let options = Options::parse(words, 3, &["nx", "xx", "ifeq", "get", "keepttl"], now)?;
    Set::new(&words[1], &words[2], options)
}

pub(super) fn setex(words: &[Bytes], now: Now) -> Result<Set, Reply> {
    expiring(words, Unit::Ex, now)
}

pub(super) fn psetex(words: &[Bytes], now: Now) -> Result<Set, Reply> {
    expiring(words, Unit::Px, now)
}

pub(super) fn setat(words: &[Bytes], now: Now) -> Result<Set, Reply> {
    let position = str::from_utf8(&words[1]).ok().and_then(|text| text.parse().ok());
    let position = position.ok_or_else(|| Reply::error("the position is not a 64-bit integer"))?;
    let set = Set::new(&words[2], &words[3], Options::parse(words, 4, &[], now)?)?;
    Ok(Set { position: Some(position), ..set })
}

pub(super) fn getset(keyspace: &mut Keyspace, words: &[Bytes]) -> Outcome {
    Ok(Set::new(&words[1], &words[2], Options { get: true, ..Options::default() })?.apply(keyspace))
}

pub(super) fn mset(keyspace: &mut Keyspace, words: &[Bytes]) -> Outcome {
    apply_all(keyspace, Set::each(words)?);
    Ok(Reply::OK)
}

pub(super) fn msetnx(keyspace: &mut Keyspace, words: &[Bytes]) -> Outcome {
    let mut sets = Set::each(words)?;
    sets.iter_mut().for_each(|set| set.options.condition = Some(Condition::Absent));
    Ok(apply_all(keyspace, sets).into())
}

pub(super) fn msetex(keyspace: &mut Keyspace, words: &[Bytes]) -> Outcome {
    let count = integer(&words[1]).ok().filter(|count| (1..=i32::MAX.into()).contains(count));
    let count = count.ok_or_else(|| Reply::error("invalid numkeys value or out of range"))?;
    let data = words[2..].get(..2 * count as usize).ok_or_else(syntax_error)?;
    let options = Options::parse(words, 2 + data.len(), &["nx", "xx", "keepttl"], keyspace.now())?;
    Ok(apply_all(keyspace, pairs(data, &options)?).into())
}

pub(super) fn getex(keyspace: &mut Keyspace, words: &[Bytes]) -> Outcome {
    let Options { expiry, .. } = Options::parse(words, 2, &["persist"], keyspace.now())?;
    let Some(Entry { value, expires_at }) = keyspace.get(&words[1]).cloned() else {
        return Ok(Reply::Null);
    };
    match (expiry, expires_at) {
        (None, _) | (Some(Expiry::Never), None) => {}
        (Some(expiry), _) => write(keyspace, &words[1], value.clone(), expiry),
    }
    Ok(Reply::Bulk(value))
}

fn expiring(words: &[Bytes], unit: Unit, now: Now) -> Result<Set, Reply> {
    let expiry = Some(Expiry::At(unit.positive(&words[2], now, &words[0])?));
    Set::new(&words[1], &words[3], Options { expiry, ..Options::default() })
}

fn pairs(words: &[Bytes], options: &Options) -> Result<Vec<Set>, Reply> {
    words.chunks_exact(2).map(|pair| Set::new(&pair[0], &pair[1], options.clone())).collect()
}

/// Sets all of the keys, or none if the condition of one is not met.
fn apply_all(keyspace: &mut Keyspace, sets: Vec<Set>) -> bool {
    let are_allowed = sets.iter().all(|set| set.is_allowed(keyspace));
    for Set { key, value, options, .. } in sets.into_iter().filter(|_| are_allowed) {
        write(keyspace, &key, value, options.expiry.unwrap_or(Expiry::Never));
    }
    are_allowed
}

fn write(keyspace: &mut Keyspace, key: &Bytes, value: Bytes, expiry: Expiry) {
    match expiry {
        Expiry::Keep => keyspace.put_value(key, value),
        Expiry::Never => keyspace.put(key, Entry { value, expires_at: None }),
        Expiry::At(at) => keyspace.put(key, Entry { value, expires_at: Some(at) }),
    }
}

/// Refuses a second choice that differs from the first.
fn choose<T: PartialEq>(chosen: &mut Option<T>, choice: T) -> Result<(), Reply> {
    if chosen.as_ref().is_some_and(|earlier| *earlier != choice) {
        return Err(syntax_error());
    }
    *chosen = Some(choice);
    Ok(())
}
