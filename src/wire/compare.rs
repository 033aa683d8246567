//! The calls by which two replicas are compared, one window at a time. Catching up, the repair after
//! a failover and `shardmap verify` all use them.

use std::{collections::HashSet, time::Duration};

use super::proto::{CompareReply, CompareRequest, Cursor, Detail};
use crate::engine::{
    Span,
    protocol::replication::compare::{Difference, MAX_BUCKETS, bucket, digests, fingerprint},
    record::Record,
};

/// For one call, in which a node reads a few megabytes at most.
pub(crate) const DEADLINE: Duration = Duration::from_secs(30);

/// The records of `span` that follow `after`, up to and with `through`.
#[derive(Clone, Debug)]
pub(crate) struct Window {
    pub(crate) span: Span,
    pub(crate) after: Option<Cursor>,
    pub(crate) through: Option<Cursor>,
}

pub(crate) struct Compared {
    /// The part of the window that was compared.
    pub(crate) window: Window,
    pub(crate) difference: Difference,
    /// How many records the first replica has there, and their bytes.
    pub(crate) records: u64,
    pub(crate) bytes: u64,
}

impl Window {
    pub(crate) fn of(span: Span) -> Self {
        Self { span, after: None, through: None }
    }

    /// The rest of the span.
    pub(crate) fn next(&self) -> Option<Self> {
        Some(Self { after: Some(self.through.clone()?), ..Self::of(self.span) })
    }

    /// Compares as much of it as both replicas read in one call. They must add their fences.
    pub(crate) async fn compare<E, First, Second>(
        mut self,
        first: impl Fn(CompareRequest) -> First,
        second: impl Fn(CompareRequest) -> Second,
    ) -> Result<Compared, E>
    where
        First: Future<Output = Result<CompareReply, E>>,
        Second: Future<Output = Result<CompareReply, E>>,
    {
        let seed = rand::random();
        loop {
            let summary = first(self.request(seed, Detail::Digests)).await?;
            self.cut_to(&summary);
            let prints = second(self.request(seed, Detail::Fingerprints)).await?;
            if self.cut_to(&prints) {
                continue;
            }
            let buckets = summary.hashes.len().clamp(1, MAX_BUCKETS);
            let own = digests(&prints.hashes, buckets);
            let differs = |bucket: usize| summary.hashes.get(bucket) != Some(&own[bucket]);
            let mut ask = self.request(seed, Detail::Records);
            ask.buckets = buckets as u32;
            ask.wanted = (0..buckets).filter(|&it| differs(it)).map(|it| it as u32).collect();
            ask.known =
                prints.hashes.into_iter().filter(|&it| differs(bucket(it, buckets))).collect();

            let mut difference = Difference::default();
            let mut lacking = HashSet::<u64>::new();
            if !ask.wanted.is_empty() {
                let reply = first(ask.clone()).await?;
                if self.cut_to(&reply) {
                    continue;
                }
                lacking.extend(reply.lacking.iter().filter_map(|&at| ask.known.get(at as usize)));
                difference.first = reply.records.into_iter().map(Record::from).collect();
            }
            if !lacking.is_empty() {
                ask.known.retain(|it| !lacking.contains(it));
                let reply = second(ask).await?;
                if self.cut_to(&reply) {
                    continue;
                }
                // Any other has been written since the first replica was read.
                let records = reply.records.into_iter().map(Record::from);
                difference.second =
                    records.filter(|it| lacking.contains(&fingerprint(it, seed))).collect();
            }
            let (records, bytes) = (summary.count, summary.bytes);
            return Ok(Compared { window: self, difference, records, bytes });
        }
    }

    fn request(&self, seed: u64, detail: Detail) -> CompareRequest {
        let Self { span, after, through } = self.clone();
        let (span, detail) = (Some(span.into()), detail.into());
        CompareRequest { span, after, through, seed, detail, ..CompareRequest::default() }
    }

    /// Ends the window where `reply` does. Returns whether that is sooner.
    fn cut_to(&mut self, reply: &CompareReply) -> bool {
        reply.last.clone().map(|last| self.through = Some(last)).is_some()
    }
}
