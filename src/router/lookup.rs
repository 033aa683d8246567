//! Reads: each key is tried until it is found, found missing, or out of time.

use bytes::Bytes;
use tokio::time::Instant;

use super::{Error, Inner, batch::Try, search::Found};
use crate::engine::{protocol::newest, record::Record};

impl Inner {
    pub(super) async fn get_many(&self, keys: &[Bytes]) -> Vec<Result<Option<Record>, Error>> {
        let deadline = Instant::now() + self.deadline;
        let mut view = self.atlas.view();
        let first = Try { view: &view, deadline, is_first: true, for_write: false, survey: &[] };
        let mut found = self.batcher.find(keys, first).await;
        for tries in 0.. {
            let may_pass = |index: &usize| found[*index].as_ref().is_err_and(|e| e.may_pass(&view));
            let open: Vec<usize> = (0..keys.len()).filter(may_pass).collect();
            if open.is_empty() || !self.atlas.pause(&view, tries, deadline).await {
                break;
            }
            self.metrics.retries.inc_by(open.len() as u64);
            view = self.atlas.view();
            let again: Vec<_> = open.iter().map(|&index| keys[index].clone()).collect();
            let later =
                Try { view: &view, deadline, is_first: false, for_write: false, survey: &[] };
            for (index, outcome) in open.into_iter().zip(self.batcher.find(&again, later).await) {
                found[index] = outcome;
            }
        }
        let now = self.atlas.now().earliest;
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
}
