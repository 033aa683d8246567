//! One try of a batch of lookups: one message to each node, for all the keys that it may have.

use std::{collections::HashMap, mem, ops::Range, sync::Arc, time::Duration};

use bytes::Bytes;
use futures::{StreamExt, stream::FuturesUnordered};
use tokio::{sync::oneshot, time::Instant};

use super::linger::{Flight, Linger, Load};
use crate::{
    engine::{
        protocol::{
            View,
            router::{Found, Lookup, Purpose, ReplicaSelector},
        },
        record::Record,
    },
    router::{
        Error,
        filters::{FilterCache, Matches},
        metrics::Metrics,
        routing::{Pool, position_of},
    },
    wire::{
        MAX_BATCH,
        proto::{Reply, Request},
    },
};

/// How long a lookup waits for one holder before it tries the next.
const PATIENCE: Duration = Duration::from_secs(2);

type Answer = oneshot::Sender<Vec<Result<Found, Error>>>;

/// One caller's keys.
pub(super) struct Query {
    pub(super) keys: Vec<Bytes>,
    pub(super) purpose: Purpose,
    pub(super) deadline: Instant,
    pub(super) answer: Answer,
}

pub(in crate::router) struct ScatterGather {
    pub(in crate::router) pool: Arc<Pool>,
    pub(in crate::router) filters: Arc<FilterCache>,
    pub(in crate::router) linger: Linger,
    pub(in crate::router) metrics: Metrics,
}

/// A query under way.
struct Caller {
    /// Where its keys are among those of the batch.
    keys: Range<usize>,
    purpose: Purpose,
    lookups: Vec<Lookup<Error>>,
    /// How many of them are not done.
    open: usize,
    answer: Option<Answer>,
}

/// One key of the batch, as put to one node.
#[derive(Clone, Copy)]
struct Question {
    caller: usize,
    key: usize,
}

/// What questions must have in common to share a message.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Envelope<'a> {
    node: &'a str,
    without_values: bool,
}

impl ScatterGather {
    /// Answers each query once its own nodes have replied, whatever the others still wait for.
    pub(super) async fn run(&self, view: &Arc<View>, queries: Vec<Query>, deadline: Instant) {
        let (keys, mut callers) = unite(queries);
        let matches = view.placement().uses_filters().then(|| self.filters.check(view, &keys));
        let matches = matches.as_ref();
        let questions = self.scatter(view, matches, &keys, &mut callers);

        let deadline = deadline.min(Instant::now() + PATIENCE);
        let mut replies = FuturesUnordered::new();
        for (&Envelope { node, without_values }, all) in &questions {
            for questions in all.chunks(MAX_BATCH) {
                let keys = questions.iter().map(|question| keys[question.key].clone()).collect();
                let request = Request { keys, without_values, ..Request::default() };
                let reply = self.pool.call(view, node, request, deadline);
                replies.push(async move { (node, questions, reply.await) });
            }
        }
        self.metrics.lookups.inc_by(keys.len() as u64);
        let load = Load {
            callers: callers.len(),
            questions: questions.values().map(Vec::len).sum(),
            messages: replies.len(),
        };
        self.metrics.nodes_asked.inc_by(load.questions as u64);
        self.metrics.lookup_messages.inc_by(load.messages as u64);
        let mut flight = self.linger.depart(load, view.nodes().len());

        callers.iter_mut().for_each(|caller| self.answer_if_done(caller, view, matches, &flight));
        while let Some((node, questions, reply)) = replies.next().await {
            flight.count_reply(questions.len());
            let outcome = reply.map(|reply| {
                for (question, record) in records(reply, questions, &keys) {
                    callers[question.caller].lookup(question.key).handle_record(view, node, record);
                }
            });
            for question in questions {
                let caller = &mut callers[question.caller];
                let lookup = caller.lookup(question.key);
                lookup.handle_reply(outcome.clone());
                caller.open -= usize::from(lookup.is_done());
                self.answer_if_done(caller, view, matches, &flight);
            }
        }
    }

    /// Starts a lookup for each key, and returns what to ask each node.
    fn scatter<'a>(
        &self,
        view: &'a View,
        matches: Option<&Matches>,
        keys: &[Bytes],
        callers: &mut [Caller],
    ) -> HashMap<Envelope<'a>, Vec<Question>> {
        let unfiltered = matches.into_iter().flat_map(Matches::unfiltered);
        let selector = ReplicaSelector::new(view, unfiltered, |node| self.pool.failed_at(node));
        let mut by_node = HashMap::<_, Vec<_>>::new();
        for (caller, Caller { keys: own, purpose, lookups, open, .. }) in
            callers.iter_mut().enumerate()
        {
            let without_values = *purpose != Purpose::Read && view.placement().uses_filters();
            for key in own.clone() {
                let matched = matches.into_iter().flat_map(|matches| matches.matched(key));
                let targets = position_of(view, &keys[key])
                    .and_then(|position| Ok(selector.targets(position, matched, purpose)?));
                for &node in targets.iter().flatten() {
                    let envelope = Envelope { node, without_values };
                    by_node.entry(envelope).or_default().push(Question { caller, key });
                }
                let lookup = Lookup::new(targets.as_deref().map_err(Error::clone), purpose);
                *open += usize::from(!lookup.is_done());
                lookups.push(lookup);
            }
        }
        by_node
    }

    fn answer_if_done(
        &self,
        caller: &mut Caller,
        view: &View,
        matches: Option<&Matches>,
        flight: &Flight,
    ) {
        let Some(answer) = caller.answer.take_if(|_| caller.open == 0) else { return };
        flight.count_answer();
        let finish = |lookup: Lookup<_>| lookup.finish().unwrap_or(Err(Error::Stopped));
        let found: Vec<_> = mem::take(&mut caller.lookups).into_iter().map(finish).collect();
        match matches {
            Some(matches) => matches.count(view, caller.keys.clone().zip(&found), &self.metrics),
            None => drop(self.metrics.shards_asked.inc_by(found.len() as u64)),
        }
        // A caller that has given up needs no answer.
        let _ = answer.send(found);
    }
}

impl Caller {
    fn lookup(&mut self, key: usize) -> &mut Lookup<Error> {
        &mut self.lookups[key - self.keys.start]
    }
}

fn unite(queries: Vec<Query>) -> (Vec<Bytes>, Vec<Caller>) {
    let mut all = Vec::with_capacity(queries.iter().map(|query| query.keys.len()).sum());
    let callers = queries.into_iter().map(|Query { keys, purpose, answer, .. }| {
        let (place, lookups) = (all.len()..all.len() + keys.len(), Vec::with_capacity(keys.len()));
        all.extend(keys);
        Caller { keys: place, purpose, lookups, open: 0, answer: Some(answer) }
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
