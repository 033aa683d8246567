//! Sends a primary's records to each follower, one message at a time.
//!
//! So they arrive in the order in which they were stored, and a follower that becomes the primary
//! has the link of every record before its last.

use std::{collections::HashMap, sync::Arc, time::Duration};

use itertools::Itertools;
use prost::Message;
use tokio::{
    sync::{mpsc, oneshot},
    time::sleep,
};

use super::{sequencer::Plan, unsent::Unsent};
use crate::{
    engine::{
        protocol::{
            View,
            replication::{Ordered, PROBE_INTERVAL},
        },
        record::Version,
    },
    node::{Node, peers::Peers, store::PAGE_BYTES},
    wire::{
        self,
        proto::{self, Failure, ForwardRequest},
    },
};

/// A follower may have to wait out a peer's lease, and then a router's.
const DEADLINE: Duration = Duration::from_secs(8);

/// The versions that a follower holds, or why it has not answered.
type Answer = Result<Vec<Version>, String>;

pub(super) struct Receipt {
    pub(super) follower: String,
    /// Which of a job's entries it was sent.
    pub(super) places: Vec<usize>,
    pub(super) held: oneshot::Receiver<Answer>,
}

struct Parcel {
    view: Arc<View>,
    records: Vec<proto::Record>,
    links: Vec<proto::Link>,
    completion: Option<proto::Completion>,
    answer: oneshot::Sender<Answer>,
}

/// The parcels for each follower. Their jobs hold reservations of the budget, which bounds them.
#[derive(Default)]
pub(super) struct Followers(HashMap<String, mpsc::UnboundedSender<Parcel>>);

impl Followers {
    pub(super) fn send(
        &mut self,
        node: &Arc<Node>,
        view: &Arc<View>,
        Plan { decisions, completion, .. }: &Plan,
    ) -> Vec<Receipt> {
        let stored =
            decisions.iter().enumerate().filter_map(|(at, it)| Some((at, it.as_ref().ok()?)));
        let addressed = stored.flat_map(|(place, ordered)| {
            let writers = view.writers(ordered.record.position).unwrap_or_default();
            writers.into_iter().map(move |writer| (writer, (place, ordered)))
        });
        let by_follower =
            addressed.filter(|(writer, _)| *writer != node.config.name).into_group_map();
        let post = |(follower, entries): (&str, Vec<(usize, &Ordered)>)| {
            let (answer, held) = oneshot::channel();
            let records = entries.iter().map(|(_, it)| it.record.clone().into()).collect();
            let links = entries.iter().filter_map(|(_, it)| Some(it.link?.into())).collect();
            _ = self.queue(node, view, follower).send(Parcel {
                view: view.clone(),
                records,
                links,
                completion: completion.clone().map(Into::into),
                answer,
            });
            let places = entries.into_iter().map(|(place, _)| place).collect();
            Receipt { follower: follower.to_owned(), places, held }
        };
        by_follower.into_iter().map(post).collect()
    }

    fn queue(
        &mut self,
        node: &Arc<Node>,
        view: &View,
        follower: &str,
    ) -> &mpsc::UnboundedSender<Parcel> {
        if !self.0.contains_key(follower) {
            self.0.retain(|follower, _| view.fence(follower).is_some());
            let (queue, parcels) = mpsc::unbounded_channel();
            let (peers, unsent) = Default::default();
            let courier =
                Courier { node: node.clone(), follower: follower.to_owned(), peers, unsent };
            tokio::spawn(courier.run(parcels));
            self.0.insert(follower.to_owned(), queue);
        }
        &self.0[follower]
    }
}

struct Courier {
    node: Arc<Node>,
    follower: String,
    peers: Peers,
    unsent: Unsent,
}

impl Courier {
    async fn run(mut self, mut queue: mpsc::UnboundedReceiver<Parcel>) {
        let mut waiting = Vec::new();
        while !waiting.is_empty() || queue.recv_many(&mut waiting, usize::MAX).await > 0 {
            let (view, mut bytes) = (waiting[0].view.clone(), 0);
            let same_view = waiting.iter().take_while(|parcel| Arc::ptr_eq(&parcel.view, &view));
            let fitting = same_view.take_while_inclusive(|parcel| {
                bytes += wire::record_bytes(&parcel.records);
                bytes += parcel.completion.as_ref().map_or(0, Message::encoded_len);
                bytes < PAGE_BYTES
            });
            let count = fitting.count();
            let parcels = waiting.drain(..count).collect_vec();
            // A store that is full refuses the whole message, but may take the deletes alone.
            for refused in self.deliver(&view, parcels).await {
                self.deliver(&view, vec![refused]).await;
            }
        }
    }

    /// Answers the parcels, or returns them if their follower's store has refused them together.
    async fn deliver(&mut self, view: &View, parcels: Vec<Parcel>) -> Vec<Parcel> {
        let mut request = self.unsent.request(view, &self.node.config.name, &self.follower);
        let resent = request.records.len();
        for parcel in &parcels {
            request.records.extend_from_slice(&parcel.records);
            request.links.extend_from_slice(&parcel.links);
            request.completions.extend(parcel.completion.clone());
        }
        let outcome = tokio::select! {
            biased;
            cause = self.futility() => Err(Failure { untouched: true, ..cause.to_owned().into() }),
            outcome = self.call(&request) => outcome,
        };
        match outcome {
            Ok(held) => {
                self.unsent = Unsent::default();
                let mut held = held.into_iter().skip(resent).map(Version::from);
                for Parcel { records, answer, .. } in parcels {
                    _ = answer.send(Ok(held.by_ref().take(records.len()).collect()));
                }
            }
            Err(failure) if failure.of_follower && parcels.len() > 1 => return parcels,
            Err(failure) => {
                self.unsent.keep(view, request);
                parcels.into_iter().for_each(|it| _ = it.answer.send(Err(failure.message.clone())));
            }
        }
        Vec::new()
    }

    async fn call(&self, request: &ForwardRequest) -> Result<Vec<proto::Version>, Failure> {
        let call = |channel| async move {
            wire::within(DEADLINE, wire::replica_client(channel).forward(request.clone())).await
        };
        let reply = self.peers.call(&self.node, &self.follower, call).await?;
        match reply.failure {
            // Unless it has turned the request away, it is its store that has failed.
            Some(failure) => Err(Failure { of_follower: !failure.untouched, ..*failure }),
            None if reply.held.len() == request.records.len() => Ok(reply.held),
            None => Err("it has answered for another number of records".to_owned().into()),
        }
    }

    /// Returns once there is no point in waiting for the follower.
    async fn futility(&self) -> &'static str {
        let (node, follower) = (&self.node, &self.follower);
        let is_silent = async {
            while !node.replication.detector.lock().is_silent(follower) {
                sleep(PROBE_INTERVAL).await;
            }
        };
        tokio::select! {
            () = node.admission.until(|view| view.does_without(follower)) => "it was left out",
            () = is_silent => "it is silent",
        }
    }
}
