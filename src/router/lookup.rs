//! Finds the records of keys: one message to each node for as many keys as it must be asked.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures::future::join_all;
use smallvec::SmallVec;
use tokio::time::Instant;

use super::{Error, Inner, sieve::Sifted};
use crate::{
    engine::{
        protocol::{Nodes, View, newest},
        record::{MAX_KEY_BYTES, Record},
    },
    wire::{MAX_BATCH, now_ms, proto::Request},
};

/// How long a lookup waits for one holder before it tries the next.
const PATIENCE: Duration = Duration::from_secs(2);

/// The records of one key that count, at any position, tombstones included.
pub(super) type Found = SmallVec<[Record; 1]>;

impl Inner {
    pub(super) async fn get_many(&self, keys: &[Bytes]) -> Vec<Result<Option<Record>, Error>> {
        let deadline = Instant::now() + self.deadline;
        let mut view = self.atlas.view();
        let mut found = self.find(&view, keys, false, deadline).await;
        for tries in 0.. {
            let may_pass = |index: &usize| found[*index].as_ref().is_err_and(|e| e.may_pass(&view));
            let open: Vec<usize> = (0..keys.len()).filter(may_pass).collect();
            if open.is_empty() || !self.atlas.pause(&view, tries, deadline).await {
                break;
            }
            self.metrics.retries.inc_by(open.len() as u64);
            view = self.atlas.view();
            let again: Vec<_> = open.iter().map(|&index| keys[index].clone()).collect();
            for (index, outcome) in
                open.into_iter().zip(self.find(&view, &again, false, deadline).await)
            {
                found[index] = outcome;
            }
        }
        let now = now_ms();
        let read =
            |found: Result<Found, Error>| self.counted(found).map(|found| newest(found, now));
        found.into_iter().map(read).collect()
    }

    /// Counts a failure that is the store's and not the caller's.
    pub(super) fn counted<T>(&self, outcome: Result<T, Error>) -> Result<T, Error> {
        if let Err(Error::Node { .. } | Error::Unroutable(_)) = outcome {
            self.metrics.errors.inc();
        }
        outcome
    }

    /// One try for each key, under `view`.
    pub(super) async fn find(
        &self,
        view: &Arc<View>,
        keys: &[Bytes],
        for_write: bool,
        deadline: Instant,
    ) -> Vec<Result<Found, Error>> {
        let sifted = view.placement().uses_filters().then(|| self.sieve.sift(view, keys));
        let mut found: Vec<Result<Found, Error>> = Vec::with_capacity(keys.len());
        // Each node with the indexes of its keys. There are few, so a list beats a map.
        let mut asks: Vec<(&str, Vec<usize>)> = Vec::new();
        for (index, key) in keys.iter().enumerate() {
            let sifted = sifted.as_ref().map(|sifted| (sifted, index));
            found.push(self.askees(view, key, sifted, for_write).map(|nodes| {
                for node in nodes {
                    match asks.iter_mut().find(|(asked, _)| *asked == node) {
                        Some((_, indexes)) => indexes.push(index),
                        None => asks.push((node, vec![index])),
                    }
                }
                Found::new()
            }));
        }

        let deadline = deadline.min(Instant::now() + PATIENCE);
        let batches =
            asks.iter().flat_map(|(node, all)| all.chunks(MAX_BATCH).map(|some| (*node, some)));
        let replies = batches.map(async |(node, indexes): (&str, &[usize])| {
            let keys = indexes.iter().map(|&index| keys[index].clone()).collect();
            let request = Request { keys, ..Request::default() };
            (node, indexes, self.atlas.call(view, node, request, deadline).await)
        });
        for (node, indexes, reply) in join_all(replies.collect::<Vec<_>>()).await {
            match reply {
                Err(error) => indexes.iter().for_each(|&index| found[index] = Err(error.clone())),
                Ok(reply) => {
                    for each in reply.found {
                        let (Some(&index), Some(record)) =
                            (indexes.get(each.key as usize), each.record)
                        else {
                            continue;
                        };
                        let record = Record { key: keys[index].clone(), ..record.into() };
                        if let Ok(found) = &mut found[index]
                            && view.counts(node, &record, for_write)
                        {
                            found.push(record);
                        }
                    }
                }
            }
        }

        self.metrics.lookups.inc_by(keys.len() as u64);
        self.metrics.nodes_asked.inc_by(asks.iter().map(|(_, keys)| keys.len() as u64).sum());
        match sifted {
            Some(sifted) => sifted.measure(view, &found, &self.metrics),
            None => drop(self.metrics.shards_asked.inc_by(keys.len() as u64)),
        }
        found
    }

    fn askees<'a>(
        &self,
        view: &'a View,
        key: &[u8],
        sifted: Option<(&Sifted, usize)>,
        for_write: bool,
    ) -> Result<Nodes<'a>, Error> {
        let cost = |node: &str| self.atlas.cost(node);
        if let Some(position) = position_of(view, key)? {
            let mut readers = view.readers(position)?;
            if readers.len() > 1 {
                readers = readers.into_iter().min_by_key(|node| cost(node)).into_iter().collect();
            }
            return Ok(readers);
        }
        let parts = sifted.into_iter().flat_map(|(sifted, index)| sifted.parts(index));
        let mut nodes = view.askees(parts, cost)?;
        if for_write {
            view.add_retiring(&mut nodes, cost);
        }
        Ok(nodes)
    }
}

/// The position of a key that is within the limit, where the key tells it.
pub(super) fn position_of(view: &View, key: &[u8]) -> Result<Option<i64>, Error> {
    if key.len() > MAX_KEY_BYTES {
        return Err(Error::KeyTooLong(key.len()));
    }
    Ok(view.placement().position_of(key)?)
}
