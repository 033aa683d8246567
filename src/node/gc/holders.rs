//! Asks other holders what they have of the keys whose tombstones are about to be purged.

use std::{collections::HashMap, time::Duration};

use bytes::Bytes;
use futures::future::join_all;
use itertools::Itertools;
use tokio::time::Instant;

use crate::{
    engine::{protocol::View, record::Record},
    node::{Node, peers::Peers},
    wire::{self, MAX_BATCH, proto::Request},
};

const DEADLINE: Duration = Duration::from_secs(2);
/// How long a node that did not answer is left alone, so that each batch does not wait for it.
const SILENCE: Duration = Duration::from_secs(5);

pub(super) struct Holders<'a> {
    node: &'a Node,
    view: &'a View,
    peers: Peers,
    failed_at: HashMap<&'a str, Instant>,
}

impl<'a> Holders<'a> {
    pub(super) fn new(node: &'a Node, view: &'a View) -> Self {
        Self { node, view, peers: Peers::default(), failed_at: HashMap::new() }
    }

    /// Looks keys up on each holder. Returns the records of those that have answered in full.
    pub(super) async fn ask(
        &mut self,
        mut questions: HashMap<&'a str, Vec<Bytes>>,
    ) -> Vec<(&'a str, Vec<Record>)> {
        questions.retain(|holder, _| {
            self.failed_at.get(holder).is_none_or(|at| at.elapsed() >= SILENCE)
        });
        let asking = questions.iter().map(|(holder, keys)| self.look_up(holder, keys));
        let mut answers = Vec::new();
        for (&holder, found) in questions.keys().zip(join_all(asking.collect_vec()).await) {
            match found {
                Some(found) => answers.push((holder, found)),
                None => _ = self.failed_at.insert(holder, Instant::now()),
            }
        }
        answers
    }

    /// The records that `holder` has of each key, if it answers for them all.
    async fn look_up(&self, holder: &str, keys: &[Bytes]) -> Option<Vec<Record>> {
        let mut found = Vec::new();
        for keys in keys.chunks(MAX_BATCH) {
            let fence = self.view.fence(holder).map(Into::into);
            let request =
                Request { fence, keys: keys.to_vec(), without_values: true, ..Request::default() };
            let call = |channel| {
                wire::within(DEADLINE, wire::exchange_once(wire::node_client(channel), request))
            };
            let reply = self.peers.call(self.node, holder, call).await.ok()?;
            if reply.failure.is_some() {
                return None;
            }
            for each in reply.found {
                let (key, record) = (keys.get(each.key as usize)?, Record::from(each.record?));
                // An earlier release sends the values all the same.
                let value = record.value.as_ref().map(|_| Bytes::new());
                found.push(Record { key: key.clone(), value, ..record });
            }
        }
        Some(found)
    }
}
