//! From a key to its position, for the placements where the key decides.

use super::{prose, ring, spec::Placement};

/// The tag of a key in a KeyRange map is not an integer.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("in a KeyRange map a key, or its {{tag}}, must be a 64-bit integer, and {0} is not")]
pub struct NotAnInteger(String);

impl Placement {
    /// Whether lookups need filters, because a key does not tell its position.
    pub fn uses_filters(self) -> bool {
        matches!(self, Self::TimeRange | Self::ExplicitRange)
    }

    /// The position of `key`, or `None` where the placement [uses filters](Self::uses_filters).
    pub fn position_of(self, key: &[u8]) -> Result<Option<i64>, NotAnInteger> {
        let tag = tag(key);
        match self {
            Self::KeyRange => {
                let text = String::from_utf8_lossy(tag);
                text.parse().map(Some).map_err(|_| NotAnInteger(prose::quoted(&text)))
            }
            Self::HashRange | Self::Ring => Ok(Some(ring::hash(tag).into())),
            Self::TimeRange | Self::ExplicitRange => Ok(None),
        }
    }
}

/// The text in a key's first `{…}` unless that is empty, as in Redis Cluster; else the whole key.
pub fn tag(key: &[u8]) -> &[u8] {
    let braced = || {
        let rest = &key[key.iter().position(|&byte| byte == b'{')? + 1..];
        Some(&rest[..rest.iter().position(|&byte| byte == b'}')?])
    };
    braced().filter(|tag| !tag.is_empty()).unwrap_or(key)
}
