//! Reads: each key is tried until it is found, found missing, or out of time.
//!
//! A try joins a `batch`, which may `linger` under load, and which `scatter_gather` sends to the nodes.

mod batch;
mod linger;
mod scatter_gather;

use bytes::Bytes;
use tokio::time::Instant;

pub(super) use self::{
    batch::{Batcher, Try},
    linger::Linger,
    scatter_gather::ScatterGather,
};
use super::{Error, Inner, routing::RoutingTable};
use crate::engine::{
    protocol::router::{Found, Purpose, newest},
    record::Record,
};

impl Inner {
    pub(super) async fn get_many(&self, keys: &[Bytes]) -> Vec<Result<Option<Record>, Error>> {
        let deadline = Instant::now() + self.deadline;
        let mut view = self.table.view();
        let first = Try { view: &view, deadline, is_first: true };
        let mut found = self.batcher.look_up(keys, Purpose::Read, first).await;
        let mut backoff = None;
        loop {
            let is_open = |&at: &usize| found[at].as_ref().is_err_and(|e| e.is_retryable(&view));
            let open: Vec<usize> = (0..keys.len()).filter(is_open).collect();
            if open.is_empty() {
                break;
            }
            let pause = backoff.get_or_insert_with(RoutingTable::backoff).next_pause();
            if !self.table.pause(&view, pause, deadline).await {
                break;
            }
            self.metrics.retries.inc_by(open.len() as u64);
            view = self.table.view();
            let again: Vec<_> = open.iter().map(|&index| keys[index].clone()).collect();
            let later = Try { view: &view, deadline, is_first: false };
            let outcomes = self.batcher.look_up(&again, Purpose::Read, later).await;
            for (index, outcome) in open.into_iter().zip(outcomes) {
                found[index] = outcome;
            }
        }
        let now = self.clock.now().earliest;
        let read =
            |found: Result<Found, Error>| self.counted(found).map(|found| newest(found, now));
        found.into_iter().map(read).collect()
    }
}
