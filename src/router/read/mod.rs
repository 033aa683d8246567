//! Reads: each key is tried until it is found, found missing, or out of time.
//!
//! A `reading` asks for as many keys as its caller has room for. Each try joins a `batch`, which may
//! `linger` under load, and which `scatter_gather` sends to the nodes, keeping its books in `gathering`.

mod batch;
mod gathering;
mod linger;
mod reading;
mod scatter_gather;

use bytes::Bytes;
use tokio::time::Instant;

use self::gathering::Outcome;
pub(super) use self::{
    batch::{Batcher, Try},
    gathering::{Miss, Want},
    linger::Linger,
    reading::{Read, Reading},
    scatter_gather::ScatterGather,
};
use super::{Inner, routing::RoutingTable};
use crate::engine::protocol::router::Purpose;

impl Inner {
    /// Reads all keys within one deadline, for a caller that has room for whatever they hold.
    pub(super) async fn get_many(&self, keys: &[Bytes], values: bool) -> Vec<Read> {
        let mut deadline = Instant::now() + self.deadline;
        let mut reading = Reading::new(keys.iter().cloned(), values);
        reading.advance(self, usize::MAX, self.deadline).await;
        // Large values on sound nodes must not fail because another key has used the time up.
        if reading.failure().is_some() {
            deadline = Instant::now() + self.deadline;
        }
        while reading.needs().next().is_some() {
            reading.advance(self, usize::MAX, deadline - Instant::now()).await;
        }
        std::iter::from_fn(|| reading.pop()).collect()
    }

    /// Tries again for the keys that fail, until `deadline`.
    async fn look_up(&self, keys: &[Bytes], want: Want, deadline: Instant) -> Vec<Outcome> {
        let mut view = self.table.view();
        let first = Try { view: &view, deadline, is_first: true };
        let mut found = self.batcher.look_up(keys, Purpose::Read, want, first).await;
        let mut backoff = None;
        loop {
            let is_open =
                |&at: &usize| matches!(&found[at], Err(Miss::Failed(e)) if e.is_retryable(&view));
            let open: Vec<usize> = (0..keys.len()).filter(is_open).collect();
            if open.is_empty() {
                return found;
            }
            let pause = backoff.get_or_insert_with(RoutingTable::backoff).next_pause();
            if !self.table.pause(&view, pause, deadline).await {
                return found;
            }
            self.metrics.retries.inc_by(open.len() as u64);
            view = self.table.view();
            let again: Vec<_> = open.iter().map(|&index| keys[index].clone()).collect();
            let later = Try { view: &view, deadline, is_first: false };
            let outcomes = self.batcher.look_up(&again, Purpose::Read, want, later).await;
            for (index, outcome) in open.into_iter().zip(outcomes) {
                found[index] = outcome;
            }
        }
    }
}
