//! Answers for this node's store when replicas are compared.

use std::collections::HashSet;

use itertools::Itertools;

use crate::{
    engine::{
        Span,
        protocol::replication::compare::{bucket, buckets_for, digests, fingerprint},
        record::{MAX_VALUE_BYTES, Record},
    },
    node::{
        Node,
        store::{Error, PAGE_BYTES, PAGE_RECORDS},
    },
    wire::proto::{CompareReply, CompareRequest, Cursor, Detail},
};

/// Each window costs a few hundred bytes of requests, however little of it differs.
const WINDOW_RECORDS: usize = 2 * PAGE_RECORDS;
/// The digests decide where a window ends. The later steps allow it to have grown since.
const GROWTH: usize = 2;
/// The most that the records of a window take.
pub(in crate::node) const WINDOW_BYTES: usize = GROWTH * PAGE_BYTES + MAX_VALUE_BYTES;
/// For the last of a window's records, where a whole page would mostly lie beyond it.
const LATER_PAGE_BYTES: usize = PAGE_BYTES / 32;

pub(in crate::node) async fn answer(
    node: &Node,
    request: CompareRequest,
) -> Result<CompareReply, Error> {
    let (records, last) = read(node, &request).await?;
    let prints = records.iter().map(|record| fingerprint(record, request.seed)).collect_vec();
    let (count, bytes) =
        (records.len() as u64, records.iter().map(Record::size).sum::<usize>() as u64);
    let mut reply = CompareReply { last, count, bytes, ..CompareReply::default() };
    match request.detail() {
        Detail::Digests => reply.hashes = digests(&prints, buckets_for(prints.len())),
        Detail::Fingerprints => reply.hashes = prints,
        Detail::Records => {
            let wanted: HashSet<_> = request.wanted.iter().map(|&it| it as usize).collect();
            let mut lacking: HashSet<_> = request.known.iter().copied().collect();
            for (record, print) in records.into_iter().zip(prints) {
                if wanted.contains(&bucket(print, request.buckets as usize))
                    && !lacking.remove(&print)
                {
                    reply.records.push(record.into());
                }
            }
            let places = request.known.iter().positions(|it| lacking.contains(it));
            reply.lacking = places.map(|at| at as u32).collect();
        }
    }
    Ok(reply)
}

/// The records of the window, and where that had to be cut short.
async fn read(
    node: &Node,
    request: &CompareRequest,
) -> Result<(Vec<Record>, Option<Cursor>), Error> {
    let place = |cursor: &Cursor| (cursor.position, cursor.key.clone());
    let (mut after, through) =
        (request.after.as_ref().map(place), request.through.as_ref().map(place));
    let mut span = Span::from(request.span.unwrap_or_default());
    span.end = through.as_ref().map_or(span.end, |(position, _)| span.end.min(*position));
    let growth = if request.detail() == Detail::Digests { 1 } else { GROWTH };

    let (mut records, mut bytes) = (Vec::new(), 0);
    while span.start <= span.end && (through.is_none() || after < through) {
        if records.len() >= growth * WINDOW_RECORDS || bytes >= growth * PAGE_BYTES {
            return Ok((records, after.map(|(position, key)| Cursor { position, key })));
        }
        let is_nearly_done =
            through.is_some() && (records.len() >= WINDOW_RECORDS || bytes >= PAGE_BYTES);
        let max_bytes =
            if is_nearly_done { LATER_PAGE_BYTES } else { PAGE_BYTES - bytes % PAGE_BYTES };
        let mut page = node.store.scan(span, after, max_bytes).await?;
        let Some(last) = page.last() else { break };
        after = Some((last.position, last.key.clone()));
        page.retain(|it| {
            through.as_ref().is_none_or(|(at, key)| (it.position, &it.key) <= (*at, key))
        });
        bytes += page.iter().map(Record::size).sum::<usize>();
        records.extend(page);
    }
    Ok((records, None))
}
