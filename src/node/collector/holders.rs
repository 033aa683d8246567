//! Asks the other holders of a filtered map whether a tombstone is still needed.

use std::{collections::HashMap, time::Duration};

use bytes::Bytes;
use futures::{future::join_all, stream};
use itertools::Itertools;
use tokio::time::{Instant, timeout};

use crate::{
    api::follow::addresses,
    engine::{
        expiry::{may_purge, tombstone_of},
        protocol::View,
        record::Record,
    },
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

    /// Parts dead records into those that may be purged and those that must stay for now.
    pub(super) async fn part(&mut self, dead: Vec<Record>) -> (Vec<Record>, Vec<Record>) {
        let (view, name) = (self.view, &self.node.config.name);
        if !view.placement().uses_filters() {
            return (dead, Vec::new());
        }
        let others = |record: &Record| {
            view.writers(record.position).into_iter().flatten().filter(|holder| holder != name)
        };
        let questions = (dead.iter())
            .flat_map(|record| others(record).map(|holder| (holder, record.key.clone())))
            .unique()
            .into_group_map();
        let asking = questions.into_iter().map(|(holder, keys)| {
            let client = self.client(holder);
            async move { (holder, async { ask(view, holder, client?, &keys).await }.await) }
        });
        let answers: HashMap<_, _> = join_all(asking.collect_vec()).await.into_iter().collect();
        for (&holder, _) in answers.iter().filter(|(_, answer)| answer.is_none()) {
            if self.clients.remove(holder).is_some() {
                self.failed_at.insert(holder, Instant::now());
            }
        }
        dead.into_iter().partition(|record| {
            let tombstone =
                if record.value.is_some() { tombstone_of(record) } else { record.clone() };
            others(record).all(|holder| {
                answers[holder].as_ref().is_some_and(|found| {
                    may_purge(&tombstone, found.get(&record.key).map_or(&[], Vec::as_slice))
                })
            })
        })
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
async fn ask(
    view: &View,
    holder: &str,
    mut client: wire::Client,
    keys: &[Bytes],
) -> Option<HashMap<Bytes, Vec<Record>>> {
    let mut found = HashMap::<_, Vec<_>>::new();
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
            let record = Record { key: key.clone(), value, ..record };
            found.entry(key.clone()).or_default().push(record);
        }
    }
    Some(found)
}
