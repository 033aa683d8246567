//! One try of a batch of lookups: one message to each node, for all the keys that it may have.

use std::{collections::HashMap, mem, ops::Range, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{StreamExt, stream::FuturesUnordered};
use smallvec::SmallVec;
use tokio::{sync::oneshot, time::Instant};

use super::{
    Error,
    atlas::Atlas,
    guide::Guide,
    metrics::Metrics,
    sieve::{Sieve, Sifted},
    spacing::{Flight, Load, Spacing},
};
use crate::{
    engine::{protocol::View, record::Record},
    wire::{
        MAX_BATCH,
        proto::{Reply, Request},
    },
};

/// How long a lookup waits for one holder before it tries the next.
const PATIENCE: Duration = Duration::from_secs(2);

/// The records of one key that count, at any position, tombstones included.
pub(super) type Found = SmallVec<[Record; 1]>;

/// One caller's keys.
pub(super) struct Lookup {
    pub(super) keys: Vec<Bytes>,
    pub(super) for_write: bool,
    pub(super) survey: Vec<i64>,
    pub(super) deadline: Instant,
    pub(super) answer: oneshot::Sender<Vec<Result<Found, Error>>>,
}

pub(super) struct Searcher {
    pub(super) atlas: Arc<Atlas>,
    pub(super) sieve: Arc<Sieve>,
    pub(super) spacing: Spacing,
    pub(super) metrics: Metrics,
}

/// A lookup under way.
struct Caller {
    /// Where its keys are among those of the batch.
    keys: Range<usize>,
    for_write: bool,
    survey: Vec<i64>,
    found: Vec<Result<Found, Error>>,
    /// How many of its questions are open.
    awaited: usize,
    answer: Option<oneshot::Sender<Vec<Result<Found, Error>>>>,
}

/// One key of the batch, as put to one node.
#[derive(Clone, Copy, PartialEq)]
struct Question {
    caller: usize,
    key: usize,
}

/// The questions that can share a message.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Envelope<'a> {
    node: &'a str,
    without_values: bool,
}

impl Searcher {
    /// Answers each lookup once its own nodes have replied, whatever the others still wait for.
    pub(super) async fn search(&self, view: &Arc<View>, lookups: Vec<Lookup>, deadline: Instant) {
        let (keys, mut callers) = unite(lookups);
        let sifted = view.placement().uses_filters().then(|| self.sieve.sift(view, &keys));
        let sifted = sifted.as_ref();
        let questions =
            questions(view, &Guide::new(&self.atlas, view, sifted), &keys, &mut callers);

        let deadline = deadline.min(Instant::now() + PATIENCE);
        let mut replies = FuturesUnordered::new();
        for (&Envelope { node, without_values }, all) in &questions {
            for questions in all.chunks(MAX_BATCH) {
                let keys = questions.iter().map(|question| keys[question.key].clone()).collect();
                let request = Request { keys, without_values, ..Request::default() };
                let reply = self.atlas.call(view, node, request, deadline);
                replies.push(async move { (node, questions, reply.await) });
            }
        }
        let load = Load {
            callers: callers.len(),
            questions: questions.values().map(Vec::len).sum(),
            messages: replies.len(),
        };
        self.metrics.lookups.inc_by(keys.len() as u64);
        self.metrics.nodes_asked.inc_by(load.questions as u64);
        self.metrics.lookup_messages.inc_by(load.messages as u64);
        let mut flight = self.spacing.depart(load, view.nodes().len());

        callers.iter_mut().for_each(|caller| self.answer_if_done(caller, view, sifted, &flight));
        while let Some((node, questions, reply)) = replies.next().await {
            flight.count_reply(questions.len());
            match reply {
                Ok(reply) => {
                    for (question, record) in records(reply, questions, &keys) {
                        callers[question.caller].note(view, node, question.key, record);
                    }
                }
                Err(error) => questions.iter().for_each(|question| {
                    *callers[question.caller].outcome(question.key) = Err(error.clone());
                }),
            }
            for question in questions {
                callers[question.caller].awaited -= 1;
                self.answer_if_done(&mut callers[question.caller], view, sifted, &flight);
            }
        }
    }

    fn answer_if_done(
        &self,
        caller: &mut Caller,
        view: &View,
        sifted: Option<&Sifted>,
        flight: &Flight,
    ) {
        let Some(answer) = caller.answer.take_if(|_| caller.awaited == 0) else { return };
        flight.count_answer();
        match sifted {
            Some(sifted) => {
                sifted.measure(view, caller.keys.clone().zip(&caller.found), &self.metrics)
            }
            None => drop(self.metrics.shards_asked.inc_by(caller.keys.len() as u64)),
        }
        // A caller that has given up needs no answer.
        let _ = answer.send(mem::take(&mut caller.found));
    }
}

impl Caller {
    fn note(&mut self, view: &View, node: &str, key: usize, record: Record) {
        if view.counts(node, &record, self.for_write)
            && let Ok(found) = self.outcome(key)
        {
            found.push(record);
        }
    }

    fn outcome(&mut self, key: usize) -> &mut Result<Found, Error> {
        &mut self.found[key - self.keys.start]
    }
}

fn unite(lookups: Vec<Lookup>) -> (Vec<Bytes>, Vec<Caller>) {
    let mut all = Vec::with_capacity(lookups.iter().map(|lookup| lookup.keys.len()).sum());
    let callers = lookups.into_iter().map(|Lookup { keys, for_write, survey, answer, .. }| {
        let found = keys.iter().map(|_| Ok(Found::new())).collect();
        let place = all.len()..all.len() + keys.len();
        all.extend(keys);
        Caller { keys: place, for_write, survey, found, awaited: 0, answer: Some(answer) }
    });
    let callers = callers.collect();
    (all, callers)
}

/// The records in a reply, each with the question that it answers.
fn records(
    reply: Reply,
    questions: &[Question],
    keys: &[Bytes],
) -> impl Iterator<Item = (Question, Record)> {
    reply.found.into_iter().filter_map(|found| {
        let question = *questions.get(found.key as usize)?;
        Some((question, Record { key: keys[question.key].clone(), ..found.record?.into() }))
    })
}

/// What to ask each node. A key that has nowhere to go gets its error instead.
fn questions<'a>(
    view: &'a View,
    guide: &Guide<'a>,
    keys: &[Bytes],
    callers: &mut [Caller],
) -> HashMap<Envelope<'a>, Vec<Question>> {
    let mut by_node = HashMap::<_, Vec<_>>::new();
    for (number, caller) in callers.iter_mut().enumerate() {
        let without_values = caller.for_write && view.placement().uses_filters();
        for key in caller.keys.clone() {
            let nodes = match guide.askees(&keys[key], key, caller.for_write) {
                Ok(mut nodes) => {
                    caller.survey.iter().for_each(|&at| nodes.extend(view.all_holders(at)));
                    nodes
                }
                Err(error) => {
                    *caller.outcome(key) = Err(error);
                    continue;
                }
            };
            let question = Question { caller: number, key };
            for node in nodes {
                let questions = by_node.entry(Envelope { node, without_values }).or_default();
                if questions.last() != Some(&question) {
                    questions.push(question);
                    caller.awaited += 1;
                }
            }
        }
    }
    by_node
}
