//! What a command answers, before it is put into either version of the protocol.

use std::{borrow::Cow, fmt};

use bytes::Bytes;

/// More than a reply takes beside its text, in memory or on the wire.
const FRAMING_BYTES: usize = 48;

/// A command's reply, with an error on the side where `?` takes it.
pub type Outcome = Result<Reply, Reply>;

/// One reply.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Reply {
    /// A word such as `OK`.
    Status(Cow<'static, str>),
    /// A code such as `ERR`, then a sentence.
    Error(String),
    /// A number.
    Integer(i64),
    /// Any bytes.
    Bulk(Bytes),
    /// No value.
    Null,
    /// No array, as from an `EXEC` whose watched key has changed.
    NullArray,
    /// Replies in order.
    Array(Vec<Reply>),
    /// Names and their values, in turn.
    Map(Vec<Reply>),
}

impl Reply {
    /// The reply of most writes.
    pub const OK: Self = Self::status("OK");

    /// A fixed word.
    pub const fn status(word: &'static str) -> Self {
        Self::Status(Cow::Borrowed(word))
    }

    /// An error with the code `ERR`.
    pub fn error(message: impl fmt::Display) -> Self {
        Self::Error(format!("ERR {message}"))
    }

    /// Text as a value.
    pub fn text(text: impl Into<String>) -> Self {
        Self::Bulk(text.into().into())
    }

    /// A map with these fields.
    pub fn map(fields: impl IntoIterator<Item = (&'static str, Self)>) -> Self {
        let pairs = fields.into_iter().flat_map(|(name, value)| [Self::Bulk(name.into()), value]);
        Self::Map(pairs.collect())
    }

    /// At least as many bytes as it takes.
    pub fn size(&self) -> usize {
        FRAMING_BYTES
            + match self {
                Self::Status(text) => text.len(),
                Self::Error(text) => text.len(),
                Self::Bulk(bytes) => bytes.len(),
                Self::Integer(_) | Self::Null | Self::NullArray => 0,
                Self::Array(items) | Self::Map(items) => items.iter().map(Self::size).sum(),
            }
    }

    /// A copy that keeps no larger buffer alive.
    pub(crate) fn detached(&self) -> Self {
        match self {
            Self::Bulk(bytes) => Self::Bulk(Bytes::copy_from_slice(bytes)),
            Self::Array(items) => Self::Array(items.iter().map(Self::detached).collect()),
            Self::Map(items) => Self::Map(items.iter().map(Self::detached).collect()),
            other => other.clone(),
        }
    }
}

impl From<bool> for Reply {
    fn from(is_so: bool) -> Self {
        Self::Integer(is_so.into())
    }
}

impl From<usize> for Reply {
    fn from(count: usize) -> Self {
        Self::Integer(count as i64)
    }
}

impl From<Option<Bytes>> for Reply {
    fn from(value: Option<Bytes>) -> Self {
        value.map_or(Self::Null, Self::Bulk)
    }
}

impl FromIterator<Reply> for Reply {
    fn from_iter<Items: IntoIterator<Item = Self>>(items: Items) -> Self {
        Self::Array(items.into_iter().collect())
    }
}
