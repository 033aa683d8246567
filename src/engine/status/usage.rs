//! What a node holds and serves, in the summary that goes into its ShardMember.

use std::borrow::Cow;

use itertools::Itertools;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

use super::{is_false, is_zero};
use crate::engine::Span;

/// What a node holds and serves. Beyond 50,000 keys, keys and bytes are estimates.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct Usage {
    /// The map's status.digest under which this was measured.
    pub digest: String,

    /// True until the node has seen all of its records. Meanwhile keys and bytes are too low.
    #[serde(skip_serializing_if = "is_false")]
    pub counting: bool,

    /// How many keys have a value.
    pub keys: u64,

    /// The bytes of those keys and their values.
    pub bytes: u64,

    /// The same, for people.
    pub size: String,

    /// How many more bytes the store has room for, if it has a limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub free_bytes: Option<u64>,

    /// The keys looked up in a second.
    pub reads_per_second: u64,

    /// The records written in a second, as a primary or as a replica.
    pub writes_per_second: u64,

    /// For how long reads and writes were counted: up to a minute, since the load last changed.
    #[serde(skip_serializing_if = "is_zero")]
    pub seconds: u64,

    /// The most requested keys, by position. shardmap top --keys asks the node for their names.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = Usage::MAX_HOT_KEYS))]
    pub hot_keys: Vec<HotKey>,

    /// One line for each small range: its positions, keys and bytes, and its reads and writes in
    /// those seconds. The bounds are the points at which a shard can be split.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = Usage::MAX_SLICES))]
    pub slices: Vec<Slice>,
}

impl Usage {
    pub(crate) const MAX_HOT_KEYS: usize = 5;
    pub(crate) const MAX_SLICES: usize = 1500;
}

/// A key that takes much of a node's load.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct HotKey {
    /// Its position.
    pub position: i64,
    /// Its reads and writes in a second.
    pub requests_per_second: u64,
}

/// What a node has measured in one range of positions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Slice {
    /// From the first position that was sampled to the last.
    pub span: Span,
    /// How many keys have a value.
    pub keys: u64,
    /// The bytes of those keys and their values.
    pub bytes: u64,
    /// The keys looked up in [`Usage::seconds`].
    pub reads: u64,
    /// The records written in that time.
    pub writes: u64,
}

impl Slice {
    fn parse(line: &str) -> Option<Self> {
        let (span, counts) = line.split_once(' ')?;
        let (start, end) = span.split_once("..")?;
        let [keys, bytes, reads, writes] =
            counts.split(' ').map(|it| it.parse().ok()).collect_array()?;
        // The API server lets any 19 digits through, and one bad line must not hide the whole report.
        let bound = |text: &str| {
            Some(text.parse::<i128>().ok()?.clamp(i64::MIN.into(), i64::MAX.into()) as i64)
        };
        let span = Span::new(bound(start)?, bound(end)?);
        Some(Self { span, keys: keys?, bytes: bytes?, reads: reads?, writes: writes? })
    }
}

impl Serialize for Slice {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let Self { span, keys, bytes, reads, writes } = self;
        to.collect_str(&format_args!("{span} {keys} {bytes} {reads} {writes}"))
    }
}

impl<'de> Deserialize<'de> for Slice {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let slice = Self::parse(&String::deserialize(from)?);
        slice.ok_or_else(|| D::Error::custom("a slice is `start..end keys bytes reads writes`"))
    }
}

impl JsonSchema for Slice {
    fn schema_name() -> Cow<'static, str> {
        "Slice".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": "string",
            "pattern": r"^-?[0-9]{1,19}\.\.-?[0-9]{1,19}( [0-9]{1,19}){4}$",
        })
    }
}
