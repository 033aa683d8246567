//! Asks other holders what they have of the keys whose tombstones are about to be purged.

use std::{collections::HashMap, time::Duration};

use bytes::Bytes;
use futures::{future::join_all, stream};
use itertools::Itertools;
use tokio::time::{Instant, timeout};

use crate::{
    api::follow::addresses,
    engine::{protocol::View, record::Record},
    node::Node,
    wire::{self, MAX_BATCH, proto::Request},
};

const DEADLINE: Duration = Duration::from_secs(2);
/// How long a node that did not answer is left alone, so that each batch does not wait for it.
const SILENCE: Duration = Duration::from_secs(5);

pub(super) struct Holders<'a> {
    node: &'a Node,
    view: &'a View,
    /// By node. One that fails is forgotten, so that a node that has moved is reached anew.
    clients: HashMap<&'a str, wire::Client>,
    failed_at: HashMap<&'a str, Instant>,
}

impl<'a> Holders<'a> {
    pub(super) fn new(node: &'a Node, view: &'a View) -> Self {
        Self { node, view, clients: HashMap::new(), failed_at: HashMap::new() }
    }

    /// Looks keys up on each holder. Returns the records of those that have answered in full.
    pub(super) async fn ask(
        &mut self,
        questions: HashMap<&'a str, Vec<Bytes>>,
    ) -> Vec<(&'a str, Vec<Record>)> {
        let view = self.view;
        let asking = questions.into_iter().map(|(holder, keys)| {
            let client = self.client(holder);
            async move { (holder, async { look_up(view, holder, client?, &keys).await }.await) }
        });
        let mut answers = Vec::new();
        for (holder, found) in join_all(asking.collect_vec()).await {
            if let Some(found) = found {
                answers.push((holder, found));
            } else if self.clients.remove(holder).is_some() {
                self.failed_at.insert(holder, Instant::now());
            }
        }
        answers
    }

    fn client(&mut self, holder: &'a str) -> Option<wire::Client> {
        if self.failed_at.get(holder).is_some_and(|at| at.elapsed() < SILENCE) {
            return None;
        }
        if !self.clients.contains_key(holder) {
            let members = self.node.followed.members.borrow();
            let (_, address) = addresses(&members).find(|(node, _)| *node == holder)?;
            self.clients.insert(holder, wire::client(&self.node.config.security, address).ok()?);
        }
        self.clients.get(holder).cloned()
    }
}

/// The records that `holder` has of each key, if it answers for them all.
async fn look_up(
    view: &View,
    holder: &str,
    mut client: wire::Client,
    keys: &[Bytes],
) -> Option<Vec<Record>> {
    let mut found = Vec::new();
    for keys in keys.chunks(MAX_BATCH) {
        let fence = view.fence(holder).map(Into::into);
        let request =
            Request { fence, keys: keys.to_vec(), without_values: true, ..Request::default() };
        let call =
            async { client.exchange(stream::iter([request])).await?.into_inner().message().await };
        let reply = timeout(DEADLINE, call).await.ok()?.ok()??;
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
