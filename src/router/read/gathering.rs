//! The books of one batch: which node was asked about which key, and whose answers are complete.

use std::{collections::HashMap, mem, ops::Range, sync::Arc};

use bytes::Bytes;
use itertools::Itertools;
use tokio::sync::oneshot;

use crate::{
    engine::{
        protocol::{
            Nodes, View,
            router::{Found, Lookup, Purpose, ReplicaSelector},
        },
        record::Record,
    },
    router::{
        Error,
        filters::{FilterCache, Matches},
        metrics::Metrics,
        routing::{Rank, position_of},
    },
    wire::{
        MAX_BATCH, SMALL_BYTES,
        proto::{Reply, Request},
    },
};

/// How much of a key's records a caller wants.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(in crate::router) struct Want {
    /// Without them, a record shows only whether it has a value.
    pub(in crate::router) values: bool,
    pub(in crate::router) max_bytes: usize,
}

impl Want {
    pub(in crate::router) fn small(values: bool) -> Self {
        Self { values, max_bytes: SMALL_BYTES }
    }

    /// For a key that was withheld. It at least doubles, so that a growing key is soon caught.
    pub(in crate::router) fn raised_to(self, bytes: usize) -> Self {
        Self { max_bytes: bytes.max(2 * self.max_bytes).min(u32::MAX as usize), ..self }
    }
}

/// Why a try has no records for a key.
#[derive(Clone)]
pub(in crate::router) enum Miss {
    Failed(Error),
    /// It needs a `max_bytes` of this much.
    Withheld(usize),
}

pub(in crate::router) type Outcome = Result<Found, Miss>;

/// One caller's keys.
pub(super) struct Query {
    pub(super) keys: Vec<Bytes>,
    pub(super) purpose: Purpose,
    pub(super) want: Want,
    pub(super) answer: oneshot::Sender<Vec<Outcome>>,
}

/// A request, with the id for its reply and the node that it goes to.
pub(super) type Outgoing<'a> = (usize, &'a str, Request);

pub(super) struct Gathering<'a> {
    view: &'a View,
    metrics: &'a Metrics,
    matches: Option<Matches>,
    callers: Vec<Caller>,
    /// Those whose keys all have an outcome, and who have not been told.
    complete: Vec<usize>,
    /// How many callers still wait.
    waiting: usize,
    keys: Vec<Bytes>,
    /// By key.
    outcomes: Vec<Option<Outcome>>,
    /// One for each key, and one more for each hedge.
    attempts: Vec<Attempt>,
    /// By id. One that is answered has no attempts left.
    messages: Vec<Message<'a>>,
}

struct Caller {
    /// Where its keys are among those of the batch.
    keys: Range<usize>,
    purpose: Purpose,
    want: Want,
    /// How many of them have no outcome.
    open: usize,
    answer: Option<oneshot::Sender<Vec<Outcome>>>,
}

struct Attempt {
    caller: usize,
    key: usize,
    lookup: Lookup<Miss>,
}

struct Message<'a> {
    node: &'a str,
    attempts: Vec<usize>,
}

/// Attempts, by what they must have in common to share a message.
type Envelopes<'a> = HashMap<(&'a str, Want), Vec<usize>>;

impl<'a> Gathering<'a> {
    pub(super) fn new(
        view: &'a Arc<View>,
        filters: &FilterCache,
        metrics: &'a Metrics,
        queries: Vec<Query>,
    ) -> Self {
        let mut all = Vec::with_capacity(queries.iter().map(|query| query.keys.len()).sum());
        let callers = queries.into_iter().map(|Query { keys, purpose, want, answer }| {
            let (start, open) = (all.len(), keys.len());
            all.extend(keys);
            Caller { keys: start..all.len(), purpose, want, open, answer: Some(answer) }
        });
        let callers = callers.collect_vec();
        metrics.lookups.inc_by(all.len() as u64);
        Self {
            view,
            metrics,
            matches: view.placement().uses_filters().then(|| filters.check(view, &all)),
            complete: callers.iter().positions(|caller| caller.open == 0).collect(),
            waiting: callers.len(),
            callers,
            outcomes: vec![None; all.len()],
            attempts: Vec::with_capacity(all.len()),
            messages: Vec::new(),
            keys: all,
        }
    }

    /// Starts a lookup for each key, and returns what to ask the nodes.
    pub(super) fn scatter(&mut self, rank: impl Fn(&str) -> Rank) -> Vec<Outgoing<'a>> {
        let (selector, mut envelopes) = (self.selector(rank), Envelopes::new());
        for caller in 0..self.callers.len() {
            for key in self.callers[caller].keys.clone() {
                let targets = self.targets(&selector, caller, key);
                self.attempt(caller, key, targets, &mut envelopes);
            }
        }
        self.seal(envelopes)
    }

    /// Starts another lookup for each open key that can do without every node that has yet to reply.
    /// `note` learns how many keys each node has lost.
    pub(super) fn hedge(
        &mut self,
        rank: impl Fn(&str) -> Rank,
        note: impl Fn(&str, usize),
    ) -> Vec<Outgoing<'a>> {
        let open = self.open_attempts();
        let late = self.messages.iter().filter(|message| !message.attempts.is_empty());
        let late = late.map(|message| message.node).unique().collect_vec();
        // Where the other holder has failed, the late one is still the better.
        let selector = self.selector(|node| {
            let Rank { failed_at, slowness } = rank(node);
            (failed_at, late.contains(&node), slowness)
        });
        let (mut envelopes, mut lost) = (Envelopes::new(), HashMap::<_, usize>::new());
        for (node, caller, key) in open {
            let Ok(targets) = self.targets(&selector, caller, key) else { continue };
            if targets.iter().all(|node| !late.contains(node) && rank(node).failed_at.is_none()) {
                self.attempt(caller, key, Ok(targets), &mut envelopes);
                *lost.entry(node).or_default() += 1;
            }
        }
        lost.into_iter().for_each(|(node, keys)| note(node, keys));
        self.seal(envelopes)
    }

    /// Returns how many keys the message was about.
    pub(super) fn handle_reply(&mut self, id: usize, reply: Result<Reply, Error>) -> usize {
        let (node, asked) = (self.messages[id].node, mem::take(&mut self.messages[id].attempts));
        let (found, withheld, failure) = match reply {
            Ok(reply) => (reply.found, reply.withheld, None),
            Err(error) => (Vec::new(), Vec::new(), Some(Miss::Failed(error))),
        };
        for found in found {
            if let Some((&attempt, record)) = asked.get(found.key as usize).zip(found.record) {
                let Attempt { key, lookup, .. } = &mut self.attempts[attempt];
                let record = Record { key: self.keys[*key].clone(), ..record.into() };
                lookup.handle_record(self.view, node, record);
            }
        }
        for (index, &attempt) in (0..).zip(&asked) {
            let withheld = withheld.iter().find(|withheld| withheld.key == index);
            let miss = withheld.map(|it| Miss::Withheld(it.bytes as usize));
            let miss = miss.or_else(|| failure.clone());
            self.attempts[attempt].lookup.handle_reply(miss.map_or(Ok(()), Err));
            self.conclude(attempt);
        }
        asked.len()
    }

    /// Fails every key that has no outcome yet.
    pub(super) fn give_up(&mut self) {
        for (node, caller, key) in self.open_attempts() {
            self.settle(caller, key, Err(Miss::Failed(Error::node(node, "timed out"))));
        }
    }

    pub(super) fn forget_abandoned(&mut self) {
        for caller in &mut self.callers {
            let abandoned = caller.answer.take_if(|answer| answer.is_closed());
            self.waiting -= usize::from(abandoned.is_some());
        }
    }

    /// Answers the callers whose keys all have an outcome, and returns whether others still wait.
    pub(super) fn answer(&mut self, on_answer: impl Fn()) -> bool {
        while let Some(caller) = self.complete.pop() {
            let Caller { keys, answer, .. } = &mut self.callers[caller];
            let Some(answer) = answer.take() else { continue };
            let outcomes = self.outcomes[keys.clone()].iter_mut().filter_map(Option::take);
            let outcomes = outcomes.collect_vec();
            match &self.matches {
                Some(matches) => {
                    matches.count(self.view, keys.clone().zip(&outcomes), self.metrics)
                }
                None => drop(self.metrics.shards_asked.inc_by(outcomes.len() as u64)),
            }
            self.waiting -= 1;
            on_answer();
            let _ = answer.send(outcomes);
        }
        self.waiting > 0
    }

    fn selector<Cost: Ord, By: Fn(&str) -> Cost>(&self, rank: By) -> ReplicaSelector<'a, By> {
        ReplicaSelector::new(self.view, self.matches.iter().flat_map(Matches::unfiltered), rank)
    }

    fn targets<Cost: Ord>(
        &self,
        selector: &ReplicaSelector<'a, impl Fn(&str) -> Cost>,
        caller: usize,
        key: usize,
    ) -> Result<Nodes<'a>, Error> {
        let matched = self.matches.iter().flat_map(|matches| matches.matched(key));
        let position = position_of(self.view, &self.keys[key])?;
        Ok(selector.targets(position, matched, &self.callers[caller].purpose)?)
    }

    fn attempt(
        &mut self,
        caller: usize,
        key: usize,
        targets: Result<Nodes<'a>, Error>,
        envelopes: &mut Envelopes<'a>,
    ) {
        let (Caller { purpose, want, .. }, attempt) = (&self.callers[caller], self.attempts.len());
        for &node in targets.iter().flatten() {
            envelopes.entry((node, *want)).or_default().push(attempt);
        }
        let targets = targets.as_deref().map_err(|error| Miss::Failed(error.clone()));
        self.attempts.push(Attempt { caller, key, lookup: Lookup::new(targets, purpose) });
        self.conclude(attempt);
    }

    fn seal(&mut self, envelopes: Envelopes<'a>) -> Vec<Outgoing<'a>> {
        let mut outgoing = Vec::new();
        for ((node, want), all) in envelopes {
            self.metrics.nodes_asked.inc_by(all.len() as u64);
            for attempts in all.chunks(MAX_BATCH) {
                let keys = attempts.iter().map(|&it| self.keys[self.attempts[it].key].clone());
                let request = Request {
                    keys: keys.collect(),
                    without_values: !want.values,
                    max_bytes: want.max_bytes as u64,
                    ..Request::default()
                };
                outgoing.push((self.messages.len(), node, request));
                self.messages.push(Message { node, attempts: attempts.to_vec() });
            }
        }
        self.metrics.lookup_messages.inc_by(outgoing.len() as u64);
        outgoing
    }

    /// For each key that somebody waits for: a node that has yet to reply, the caller and the key.
    fn open_attempts(&self) -> Vec<(&'a str, usize, usize)> {
        let asked = self.messages.iter().flat_map(|Message { node, attempts }| {
            attempts.iter().map(|&it| (*node, self.attempts[it].caller, self.attempts[it].key))
        });
        let open = asked.filter(|&(_, caller, key)| self.is_open(caller, key));
        open.unique_by(|&(.., key)| key).collect()
    }

    fn is_open(&self, caller: usize, key: usize) -> bool {
        self.callers[caller].answer.is_some() && self.outcomes[key].is_none()
    }

    fn conclude(&mut self, attempt: usize) {
        let Attempt { caller, key, ref mut lookup } = self.attempts[attempt];
        if lookup.is_done()
            && let Some(outcome) =
                mem::replace(lookup, Lookup::new(Ok(&[]), &Purpose::Read)).finish()
        {
            self.settle(caller, key, outcome);
        }
    }

    /// The first outcome of a key counts.
    fn settle(&mut self, caller: usize, key: usize, outcome: Outcome) {
        if self.is_open(caller, key) {
            self.outcomes[key] = Some(outcome);
            self.callers[caller].open -= 1;
            self.complete.extend((self.callers[caller].open == 0).then_some(caller));
        }
    }
}
