//! Compares the replicas of a map under traffic, and mends them if asked to.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde::Serialize;
use tokio::time::{Instant, sleep, sleep_until};

use super::{Error, Inner, Router, routing::RoutingTable};
use crate::{
    engine::{
        Span,
        layout::{Holders, Name},
        protocol::{View, replication::Route},
        record::Record,
    },
    wire::{
        self,
        compare::{Compared, DEADLINE, Window},
        proto::{CompareReply, CompareRequest},
        security::Channel,
    },
};

/// A write that is under way has reached only some holders. So a difference counts only if it is
/// still there after each of these pauses. The later ones are spared for records that are old.
const PAUSES_MS: [u64; 4] = [0, 50, 450, 3000];
const OLD_AFTER_MS: u64 = 30_000;
const LISTED_RANGES: usize = 1000;
const SAMPLE_KEYS: usize = 3;

/// How to [verify](Router::verify).
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct VerifyOptions {
    /// Whether to give every holder the newest record of each key that differs.
    pub repair: bool,
    /// How many bytes of keys and values each replica reads in a second, at most.
    pub max_bytes_per_second: Option<u64>,
}

/// What a comparison has found so far.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Verification {
    /// How much of the positions is done, from 0 to 1.
    pub progress: f64,
    /// The ranges to compare, once for each pair of replicas.
    pub ranges: usize,
    /// The records compared, once for each pair of replicas.
    pub records: u64,
    /// The bytes of their keys and values.
    pub bytes: u64,
    /// The keys that differ, once for each pair of replicas.
    pub differing_keys: u64,
    /// Those of them that were mended.
    pub repaired_keys: u64,
    /// The first 1,000 ranges with such keys.
    pub differing: Vec<Differing>,
    /// The nodes that were not compared, because they were out of sync.
    pub out_of_sync: Vec<String>,
}

/// A range in which two replicas differ.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Differing {
    /// From the first position that differs to the last.
    pub positions: Span,
    /// The two.
    pub nodes: [String; 2],
    /// How many keys differ.
    pub keys: u64,
    /// The first few, with any byte that is not printable escaped.
    pub sample: Vec<String>,
}

/// Two replicas, and what is left to compare of a range that they hold.
struct Pair {
    nodes: [Name; 2],
    window: Window,
    /// Its place in [`Verification::differing`].
    listed_at: Option<usize>,
}

struct Verifier<'a> {
    router: &'a Inner,
    options: VerifyOptions,
    view: Arc<View>,
    channels: Mutex<HashMap<Name, Channel>>,
}

impl Router {
    /// Compares every position's holders in sync, and calls `progress` as it goes.
    #[doc(hidden)]
    pub async fn verify(
        &self,
        options: VerifyOptions,
        mut progress: impl FnMut(&Verification),
    ) -> Result<Verification, Error> {
        let (router, began) = (&*self.0, Instant::now());
        let mut verifier =
            Verifier { router, options, view: router.table.view(), channels: Mutex::default() };
        let mut left = pairs(verifier.view.replicas(&Span::ALL.into()));
        let positions = |pairs: &[Pair]| pairs.iter().map(Pair::positions_left).sum::<f64>();
        let all = positions(&left);
        let mut found = Verification { ranges: left.len(), ..Verification::default() };
        let (mut done, mut retries) = (0.0, None);
        while let Some(mut pair) = left.pop() {
            match verifier.step(&mut pair, &mut found).await {
                Ok(next) => {
                    let rest =
                        next.map(|window| Pair { window, nodes: pair.nodes.clone(), ..pair });
                    done += pair.positions_left() - positions(rest.as_slice());
                    left.extend(rest);
                    found.progress = (done / all).min(1.0);
                    progress(&found);
                    let rate =
                        options.max_bytes_per_second.map_or(f64::INFINITY, |it| it.max(1) as f64);
                    sleep_until(began + Duration::from_secs_f64(found.bytes as f64 / rate)).await;
                    retries = None;
                }
                Err(error) => {
                    let (backoff, deadline) = retries.get_or_insert_with(|| {
                        (RoutingTable::backoff(), Instant::now() + router.deadline)
                    });
                    if !router.table.pause(&verifier.view, backoff.next_pause(), *deadline).await {
                        return Err(error);
                    }
                    left.push(pair);
                    verifier.follow_the_map(&mut left);
                }
            }
        }
        let stale = verifier.view.nodes().filter(|node| !verifier.view.is_in_sync(node));
        Ok(Verification { progress: 1.0, out_of_sync: stale.map(str::to_owned).collect(), ..found })
    }
}

impl Verifier<'_> {
    /// Takes the latest view. If other nodes hold what is left, it is they that are compared.
    fn follow_the_map(&mut self, left: &mut Vec<Pair>) {
        let rest = left.iter().map(Pair::rest).collect();
        let before = self.view.replicas(&rest);
        self.view = self.router.table.view();
        self.channels.lock().clear();
        let after = self.view.replicas(&rest);
        if after != before {
            *left = pairs(after);
        }
    }

    /// Compares one window, and returns the next.
    async fn step(
        &self,
        pair: &mut Pair,
        found: &mut Verification,
    ) -> Result<Option<Window>, Error> {
        let mut compared = self.compare(pair, pair.window.clone()).await?;
        let now = self.router.clock.now().earliest;
        let mut mends = compared.difference.mends(now);
        for pause in PAUSES_MS.map(Duration::from_millis) {
            let is_old = |record: &Record| record.version.time / 1000 + OLD_AFTER_MS < now;
            if mends.is_empty() || !pause.is_zero() && mends.iter().all(is_old) {
                break;
            }
            sleep(pause).await;
            let earlier = compared.difference;
            compared = self.compare(pair, compared.window).await?;
            compared.difference.retain_lasting(&earlier);
            mends = compared.difference.mends(now);
        }
        if self.options.repair && !mends.is_empty() {
            let route = if self.view.is_replicated() { Route::Relay } else { Route::Direct };
            self.router
                .send(&self.view, route, &mends, Instant::now() + self.router.deadline)
                .await?;
            found.repaired_keys += mends.len() as u64;
        }
        (found.records, found.bytes) =
            (found.records + compared.records, found.bytes + compared.bytes);
        pair.note(&mends, found);
        Ok(compared.window.next())
    }

    async fn compare(
        &self,
        Pair { nodes: [first, second], .. }: &Pair,
        window: Window,
    ) -> Result<Compared, Error> {
        window
            .compare(|request| self.ask(first, request), |request| self.ask(second, request))
            .await
    }

    async fn ask(&self, node: &Name, request: CompareRequest) -> Result<CompareReply, Error> {
        let known = self.channels.lock().get(node).cloned();
        let channel = known.map_or_else(|| self.router.pool.dedicated_channel(node), Ok)?;
        self.channels.lock().insert(node.clone(), channel.clone());
        let request = CompareRequest { fence: self.view.fence(node).map(Into::into), ..request };
        let call = async {
            wire::replica_client(channel).compare(request).await.map_err(|status| {
                match status.code() {
                    tonic::Code::Unimplemented => tonic::Status::unimplemented("upgrade it first"),
                    _ => status,
                }
            })
        };
        wire::within(DEADLINE, call).await.map_err(|cause| Error::node(node, cause))
    }
}

/// The first replica of each range with each other one, the last range first.
fn pairs(ranges: Vec<(Span, Holders)>) -> Vec<Pair> {
    let pairs = ranges.into_iter().rev().flat_map(|(span, holders)| {
        (1..holders.len()).map(move |other| Pair {
            nodes: [holders[0].clone(), holders[other].clone()],
            window: Window::of(span),
            listed_at: None,
        })
    });
    pairs.collect()
}

impl Pair {
    fn rest(&self) -> Span {
        let Window { span, after, .. } = &self.window;
        Span::new(
            after.as_ref().map_or(span.start, |it| it.position.clamp(span.start, span.end)),
            span.end,
        )
    }

    fn positions_left(&self) -> f64 {
        self.rest().size() as f64
    }

    fn note(&mut self, mends: &[Record], found: &mut Verification) {
        let (Some(first), Some(last)) = (mends.first(), mends.last()) else { return };
        found.differing_keys += mends.len() as u64;
        if self.listed_at.is_none() && found.differing.len() < LISTED_RANGES {
            self.listed_at = Some(found.differing.len());
            let (positions, nodes) = (
                Span::new(first.position, last.position),
                self.nodes.each_ref().map(|it| it.to_string()),
            );
            found.differing.push(Differing { positions, nodes, keys: 0, sample: Vec::new() });
        }
        if let Some(range) = self.listed_at.map(|at| &mut found.differing[at]) {
            (range.positions.end, range.keys) = (last.position, range.keys + mends.len() as u64);
            let more = mends.iter().take(SAMPLE_KEYS - range.sample.len());
            range.sample.extend(more.map(|record| record.key.escape_ascii().to_string()));
        }
    }
}
