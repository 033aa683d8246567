//! Reading the words of a request, and the errors about them.

use std::borrow::Cow;

use bytes::Bytes;
use smallvec::SmallVec;

use super::Reply;
use crate::engine::record::{MAX_KEY_BYTES, MAX_VALUE_BYTES};

/// The most of a client's word that an error repeats.
const QUOTED_BYTES: usize = 128;

/// A name or an option in lower case, cut to a length that none of ours reaches.
pub fn keyword(word: &[u8]) -> SmallVec<[u8; 24]> {
    word.iter().take(24).map(u8::to_ascii_lowercase).collect()
}

/// The start of a client's word, for an error.
pub fn quoted(word: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(&word[..word.len().min(QUOTED_BYTES)])
}

/// A 64-bit integer in its one spelling: with no plus sign, space or leading zero.
pub fn integer(word: &[u8]) -> Result<i64, Reply> {
    let is_canonical = matches!(word, b"0" | [b'1'..=b'9', ..] | [b'-', b'1'..=b'9', ..]);
    let number = str::from_utf8(word).ok().filter(|_| is_canonical).and_then(|it| it.parse().ok());
    number.ok_or_else(|| Reply::error("value is not an integer or out of range"))
}

/// Refuses any database but the only one.
pub fn database(word: &[u8]) -> Result<(), Reply> {
    if integer(word)? == 0 { Ok(()) } else { Err(Reply::error("DB index is out of range")) }
}

/// The error about an option that is unknown, or does not go with another.
pub fn syntax_error() -> Reply {
    Reply::error("syntax error")
}

/// The error about too few or too many words for the command `name`.
pub fn arity_error(name: &str) -> Reply {
    Reply::error(format!("wrong number of arguments for '{name}' command"))
}

pub(super) fn check_key(key: &[u8]) -> Result<(), Reply> {
    check_size("key", key, MAX_KEY_BYTES)
}

/// A word that is to be stored.
pub fn value(word: &Bytes) -> Result<Bytes, Reply> {
    check_size("value", word, MAX_VALUE_BYTES).map(|()| word.clone())
}

/// Refuses a `word` of more than `limit` bytes.
pub fn check_size(what: &str, word: &[u8], limit: usize) -> Result<(), Reply> {
    match word.len() {
        size if size <= limit => Ok(()),
        size => Err(Reply::error(format!("the {what} has {size} bytes, and the limit is {limit}"))),
    }
}
