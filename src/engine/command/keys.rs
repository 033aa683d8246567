//! Keys as a whole, whatever they hold.

use bytes::Bytes;

use super::{
    Keyspace, Outcome, Reply,
    words::{database, keyword, syntax_error},
};

pub(super) fn type_of(keyspace: &mut Keyspace, words: &[Bytes]) -> Outcome {
    Ok(Reply::status(keyspace.get(&words[1]).map_or("none", |_| "string")))
}

pub(super) fn exists(keyspace: &mut Keyspace, words: &[Bytes]) -> Outcome {
    Ok(words[1..].iter().filter_map(|key| keyspace.get(key)).count().into())
}

pub(super) fn del(keyspace: &mut Keyspace, words: &[Bytes]) -> Outcome {
    Ok(words[1..].iter().filter_map(|key| keyspace.remove(key)).count().into())
}

pub(super) fn rename(keyspace: &mut Keyspace, words: &[Bytes]) -> Outcome {
    transfer(keyspace, &words[1], &words[2], true).map(|_| Reply::OK)
}

pub(super) fn renamenx(keyspace: &mut Keyspace, words: &[Bytes]) -> Outcome {
    transfer(keyspace, &words[1], &words[2], false).map(Reply::from)
}

pub(super) fn copy(keyspace: &mut Keyspace, words: &[Bytes]) -> Outcome {
    let (from, to) = (&words[1], &words[2]);
    let (mut options, mut replaces) = (words[3..].iter(), false);
    while let Some(option) = options.next() {
        match &keyword(option)[..] {
            b"replace" => replaces = true,
            b"db" => database(options.next().ok_or_else(syntax_error)?)?,
            _ => return Err(syntax_error()),
        }
    }
    if from == to {
        return Err(Reply::error("source and destination objects are the same"));
    }
    let entry = keyspace.get(from).filter(|_| replaces || keyspace.get(to).is_none()).cloned();
    Ok(entry.map(|entry| keyspace.put(to, entry)).is_some().into())
}

/// Returns whether the key has moved.
fn transfer(
    keyspace: &mut Keyspace,
    from: &Bytes,
    to: &Bytes,
    replaces: bool,
) -> Result<bool, Reply> {
    let entry = keyspace.get(from).cloned().ok_or_else(|| Reply::error("no such key"))?;
    let moves = from != to && (replaces || keyspace.get(to).is_none());
    if moves {
        keyspace.remove(from);
        keyspace.put(to, entry);
    }
    Ok(moves)
}
