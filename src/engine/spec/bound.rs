//! Positions as they are written in a manifest.

use std::{borrow::Cow, fmt};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::{limits::MAX_BARE_INTEGER, rules};
use crate::engine::Span;

/// The length of `i64::MIN` in decimal.
const MAX_QUOTED_BYTES: usize = 20;

/// A position, written as a number or as a quoted number.
///
/// kubectl silently rounds numbers beyond ±(2^53-1), so those are written quoted and refused bare.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Bound(pub i64);

impl Bound {
    fn survives_bare(self) -> bool {
        self.0.unsigned_abs() <= MAX_BARE_INTEGER
    }
}

impl Serialize for Bound {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.survives_bare() {
            serializer.serialize_i64(self.0)
        } else {
            serializer.collect_str(&self.0)
        }
    }
}

impl<'de> Deserialize<'de> for Bound {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(BoundVisitor)
    }
}

struct BoundVisitor;

impl de::Visitor<'_> for BoundVisitor {
    type Value = Bound;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a 64-bit integer, bare or quoted")
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Bound, E> {
        Some(Bound(number))
            .filter(|bound| bound.survives_bare())
            .ok_or_else(|| E::custom(rules::BOUND_IS_EXACT.message))
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Bound, E> {
        self.visit_i64(number.try_into().unwrap_or(i64::MAX))
    }

    /// kubectl sends `1e9` and `100.0` as integers.
    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Bound, E> {
        if number.fract() != 0.0 {
            return Err(E::invalid_type(de::Unexpected::Float(number), &self));
        }
        self.visit_i64(number as i64)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Bound, E> {
        Some(text)
            .filter(|text| text.len() <= MAX_QUOTED_BYTES && !text.starts_with('+'))
            .and_then(|text| text.parse().ok())
            .map(Bound)
            .ok_or_else(|| E::invalid_value(de::Unexpected::Str(text), &self))
    }
}

impl JsonSchema for Bound {
    fn schema_name() -> Cow<'static, str> {
        "Bound".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "maxLength": MAX_QUOTED_BYTES,
            "pattern": "^-?[0-9]+$",
            "x-kubernetes-validations": [rules::BOUND_IS_EXACT],
        })
    }
}

/// A range of positions, both ends included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [rules::START_NOT_ABOVE_END]))]
pub struct Bounds {
    /// The first position. Quote it beyond ±9007199254740991.
    pub start: Bound,
    /// The last position, included. Quote it beyond ±9007199254740991.
    pub end: Bound,
}

impl Bounds {
    /// The same positions as plain integers.
    pub fn span(&self) -> Span {
        Span::new(self.start.0, self.end.0)
    }
}

impl From<Span> for Bounds {
    fn from(span: Span) -> Self {
        Self { start: Bound(span.start), end: Bound(span.end) }
    }
}
