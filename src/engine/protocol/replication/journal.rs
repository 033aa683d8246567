//! How a primary orders the writes to a key, and makes each take effect at most once.
//!
//! Every holder notes which record each recent one has replaced. So a primary can follow a key's
//! record back to the time at which a write was first sent, and see whether that write is among its
//! ancestors, even if another primary has ordered them.

use std::{collections::BTreeMap, mem};

use crate::engine::record::{Record, Version};

/// A journal has up to twice this many links, in about 7 MB.
const GENERATION: usize = 50_000;

/// A write that a primary is asked to order.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Proposal {
    /// Its version is the same in every try. The record that is stored has that time or a later one.
    pub record: Record,
    /// Whether an earlier try may have taken effect.
    pub is_retry: bool,
    /// A version that a holder has kept instead. It is of a write that was never acknowledged.
    pub outbid_by: Option<Version>,
}

/// What every holder must have before a write is acknowledged.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Ordered {
    /// The write's own record, or a later one if it has taken effect before.
    pub record: Record,
    /// For the holders' journals, if the record is new.
    pub link: Option<Link>,
}

/// Says which record another has replaced on its primary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Link {
    /// The new record's version.
    pub version: Version,
    /// The old one's. The lowest version stands for none.
    pub replaced: Version,
}

/// Nobody can tell whether an earlier try of a write has taken effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a failover has left no trace of whether this write took effect, or of its reply")]
pub struct OutcomeUnknown;

/// The latest links that a node knows of, by the writer and the time of their version.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Journal {
    young: BTreeMap<(u64, u64), Version>,
    old: BTreeMap<(u64, u64), Version>,
}

impl Journal {
    /// Orders a write after `current`, the last record of its key, on a primary at `sequence`.
    ///
    /// Store the record before it is forwarded, and before the key's next write is ordered. If a
    /// holder answers with a higher version, propose the write again.
    pub fn order(
        &mut self,
        proposal: &Proposal,
        current: Option<&Record>,
        sequence: u64,
    ) -> Result<Ordered, OutcomeUnknown> {
        let &Proposal { ref record, is_retry, outbid_by } = proposal;
        Ok(match current {
            Some(current) if self.find(record.version, is_retry, current.version)?.is_some() => {
                self.keep(current.clone(), outbid_by, sequence)
            }
            _ => self.append(record.clone(), current.map(|it| it.version), outbid_by, sequence),
        })
    }

    /// Takes a link that a primary has sent. Losing one costs no more than an unknown outcome.
    pub fn note(&mut self, Link { version, replaced }: Link) {
        if self.young.len() >= GENERATION {
            self.old = mem::take(&mut self.young);
        }
        self.young.insert((version.writer, version.time), replaced);
    }

    /// The version that the write which came with `own` first got, if it is `last` or an ancestor.
    pub(super) fn find(
        &self,
        own: Version,
        is_retry: bool,
        last: Version,
    ) -> Result<Option<Version>, OutcomeUnknown> {
        // A first try may still arrive after a retry has overtaken it.
        if !is_retry && !self.knows(own.id()) && last.id() != own.id() {
            return Ok(None);
        }
        let mut version = of_value(last);
        while version.id() != own.id() {
            if version.time < own.time || version == Version::default() {
                return Ok(None);
            }
            version = self.replaced_by(version).ok_or(OutcomeUnknown)?;
        }
        while let Some(lower) = self.replaced_by(version).filter(|it| it.id() == own.id()) {
            version = lower;
        }
        Ok(Some(version))
    }

    /// The last record of a key as it is, or under a version above the one that it was `outbid_by`.
    pub(super) fn keep(
        &mut self,
        last: Record,
        outbid_by: Option<Version>,
        sequence: u64,
    ) -> Ordered {
        match last.version {
            version if Some(version) >= outbid_by => Ordered { record: last, link: None },
            version => self.append(last, Some(version), outbid_by, sequence),
        }
    }

    /// Gives a record a version above both the one that it has `replaced` and `floor`.
    pub(super) fn append(
        &mut self,
        record: Record,
        replaced: Option<Version>,
        floor: Option<Version>,
        sequence: u64,
    ) -> Ordered {
        let above = replaced.max(floor).map_or(0, |it| it.time.saturating_add(1));
        // With the sequence in it, two primaries that each order the same write give it two versions.
        let spare = (sequence << 1) % (1 << Version::SPARE_BITS);
        let version = Version {
            time: record.version.time.max(above),
            writer: record.version.id() << Version::SPARE_BITS | spare,
        };
        let link = Link { version, replaced: replaced.unwrap_or_default() };
        self.note(link);
        Ordered { record: Record { version, ..record }, link: Some(link) }
    }

    fn replaced_by(&self, version: Version) -> Option<Version> {
        let key = (version.writer, version.time);
        let replaced = self.young.get(&key).or_else(|| self.old.get(&key));
        replaced.copied().filter(|&replaced| replaced < version).map(of_value)
    }

    fn knows(&self, id: u64) -> bool {
        [&self.young, &self.old].into_iter().any(|links| {
            let next = links.range((id << Version::SPARE_BITS, 0)..).next();
            next.is_some_and(|(&(writer, time), _)| Version { time, writer }.id() == id)
        })
    }
}

/// The version of the value that has expired, if this is that of its tombstone.
fn of_value(version: Version) -> Version {
    Version { writer: version.writer & !1, ..version }
}
