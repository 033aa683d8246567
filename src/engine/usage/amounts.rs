//! The four figures that are measured, and the ways to weigh them.

use std::{
    fmt,
    iter::Sum,
    ops::{Add, AddAssign, Mul},
};

use serde::{Serialize, Serializer, ser::SerializeStruct};

use crate::engine::{Span, record::Record};

/// Data and traffic. They are estimates, and need not be whole.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Amounts {
    /// The keys that have a value.
    pub keys: f64,
    /// The bytes of those keys and their values.
    pub bytes: f64,
    /// The keys looked up in a second.
    pub reads: f64,
    /// The records written in a second.
    pub writes: f64,
}

impl Amounts {
    /// Reads and writes in a second.
    pub fn requests(&self) -> f64 {
        self.reads + self.writes
    }

    /// How much this is by `measure`.
    pub fn by(&self, measure: Measure) -> f64 {
        match measure {
            Measure::Load => self.requests(),
            Measure::Bytes => self.bytes,
            Measure::Keys => self.keys,
        }
    }

    /// What falls to the holder with this rank: each stores and writes all, and the first is read.
    pub(crate) fn at_rank(self, rank: usize) -> Self {
        if rank == 0 { self } else { Self { reads: 0.0, ..self } }
    }

    /// About how much of a store's room they take.
    pub(crate) fn stored_bytes(&self) -> f64 {
        self.bytes + self.keys * Record::OVERHEAD_BYTES as f64
    }
}

impl Add for Amounts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let (keys, bytes) = (self.keys + other.keys, self.bytes + other.bytes);
        Self { keys, bytes, reads: self.reads + other.reads, writes: self.writes + other.writes }
    }
}

impl AddAssign for Amounts {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Mul<f64> for Amounts {
    type Output = Self;

    fn mul(self, factor: f64) -> Self {
        let (keys, bytes) = (self.keys * factor, self.bytes * factor);
        Self { keys, bytes, reads: self.reads * factor, writes: self.writes * factor }
    }
}

impl Sum for Amounts {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::default(), Add::add)
    }
}

/// In whole numbers, under the names that a ShardMember has.
impl Serialize for Amounts {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let mut object = to.serialize_struct("Amounts", 4)?;
        let names = ["keys", "bytes", "readsPerSecond", "writesPerSecond"];
        for (name, figure) in
            names.into_iter().zip([self.keys, self.bytes, self.reads, self.writes])
        {
            object.serialize_field(name, &(figure.round() as u64))?;
        }
        object.end()
    }
}

/// What makes one node busier than another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Measure {
    /// Reads and writes.
    #[default]
    Load,
    /// The bytes of keys and values.
    Bytes,
    /// Keys.
    Keys,
}

impl Measure {
    /// Each of them.
    pub const ALL: [Self; 3] = [Self::Load, Self::Bytes, Self::Keys];
}

impl fmt::Display for Measure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The busiest node over its fair share, from each node's load and weight. 1 is even.
pub(crate) fn imbalance(nodes: impl Iterator<Item = (f64, f64)> + Clone) -> Option<f64> {
    let (loads, weights) = nodes.clone().fold((0.0, 0.0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
    let busiest = nodes.map(|(load, weight)| load / weight).fold(0.0, f64::max);
    let mean = loads / weights;
    (mean > 0.0).then(|| busiest / mean)
}

/// The amounts in a range, which are taken to be spread evenly over it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cell {
    pub span: Span,
    pub amounts: Amounts,
}

impl Cell {
    pub fn at(position: i64, amounts: Amounts) -> Self {
        Self { span: Span::new(position, position), amounts }
    }

    /// Its part in `span`.
    pub fn within(&self, span: Span) -> Option<Self> {
        let span = self.span.intersection(span)?;
        Some(Self { span, amounts: self.amounts * (span.size() as f64 / self.span.size() as f64) })
    }

    /// Itself and a later one.
    pub fn join(self, next: Self) -> Self {
        Self {
            span: Span::new(self.span.start, next.span.end),
            amounts: self.amounts + next.amounts,
        }
    }
}
