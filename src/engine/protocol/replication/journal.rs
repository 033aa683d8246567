//! How a primary orders the writes to a key, and makes each take effect at most once.
//!
//! Every holder notes which record each recent one has replaced. So a primary can follow a key's
//! record back to the time at which a write was first sent, and see whether that write is among its
//! ancestors, even if another primary has ordered them.

use std::{collections::BTreeMap, mem};

use crate::engine::record::{Record, Version};

/// A journal has up to twice this many links, in about 7 MB.
const GENERATION: usize = 50_000;
/// A version's writer is the id of its write, but for these low bits. The lowest is left to the
/// tombstone of an expired value. The others have the sequence, so that two primaries which each
/// order the same write give it different versions.
const SEQUENCE_BITS: u32 = 16;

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
#[error(
    "its key was written again during a failover, which may or may not have included this write"
)]
pub struct OutcomeUnknown;

/// The latest links that a node knows of, by the id of their write.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Journal {
    young: BTreeMap<u64, Link>,
    old: BTreeMap<u64, Link>,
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
        let Proposal { record, outbid_by, .. } = proposal;
        let record = match current {
            Some(current) if self.has_taken_effect(proposal, current.version)? => {
                if Some(current.version) >= *outbid_by {
                    return Ok(Ordered { record: current.clone(), link: None });
                }
                current
            }
            _ => record,
        };
        let replaced = current.map(|current| current.version);
        let above = replaced.max(*outbid_by).map_or(0, |it| it.time.saturating_add(1));
        let version = Version {
            time: record.version.time.max(above),
            writer: (id(record.version) << SEQUENCE_BITS)
                | ((sequence << 1) % (1 << SEQUENCE_BITS)),
        };
        let link = Link { version, replaced: replaced.unwrap_or_default() };
        self.note(link);
        Ok(Ordered { record: Record { version, ..record.clone() }, link: Some(link) })
    }

    /// Takes a link that a primary has sent. Losing one costs no more than an unknown outcome.
    pub fn note(&mut self, mut link: Link) {
        // The same record under a higher version has the same ancestors.
        if let Some(earlier) =
            self.link_of(link.replaced).filter(|it| id(it.version) == id(link.version))
        {
            link.replaced = earlier.replaced;
        }
        if self.young.len() >= GENERATION {
            self.old = mem::take(&mut self.young);
        }
        self.young.insert(id(link.version), link);
    }

    fn has_taken_effect(&self, proposal: &Proposal, last: Version) -> Result<bool, OutcomeUnknown> {
        let own = proposal.record.version;
        // A first try may still arrive after a retry has overtaken it.
        if !proposal.is_retry && self.get(id(own)).is_none() {
            return Ok(id(last) == id(own));
        }
        let mut version = last;
        while id(version) != id(own) {
            if version.time < own.time || version == Version::default() {
                return Ok(false);
            }
            let link = self.link_of(version).filter(|link| link.replaced < link.version);
            version = link.ok_or(OutcomeUnknown)?.replaced;
        }
        Ok(true)
    }

    /// The link of the record with this version, or of the value that it is the tombstone of.
    fn link_of(&self, version: Version) -> Option<Link> {
        self.get(id(version))
            .filter(|it| it.version == Version { writer: version.writer & !1, ..version })
    }

    fn get(&self, id: u64) -> Option<Link> {
        self.young.get(&id).or_else(|| self.old.get(&id)).copied()
    }
}

fn id(version: Version) -> u64 {
    version.writer >> SEQUENCE_BITS
}
