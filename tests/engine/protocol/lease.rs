//! A node's publisher and a router's subscription, joined by a stream that a script carries.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use bytes::Bytes;
use itertools::Itertools;
use shardmap::engine::{
    Span,
    filter::KeyHash,
    migration::FILTER_LEASE,
    protocol::{
        View,
        lease::{Event, Message},
        node::{KeyFilter, Origin, Publisher, Stored, Waiter},
        router::{Lapsed, Subscription, Update},
    },
};

use super::filtered;

const SHARD: Span = Span::new(0, 9);
const CHUNK: usize = 64 << 10;
const ROUTER: u64 = 1;
const MS: Duration = Duration::from_millis(1);

/// One byte for each key.
struct Keys(Vec<u8>);

impl KeyFilter for Keys {
    fn insert(&mut self, key: KeyHash) {
        self.0.push(key.0 as u8);
    }

    fn read(&self, offset: usize, limit: usize) -> (Bytes, bool) {
        let rest = &self.0[offset..];
        (Bytes::copy_from_slice(&rest[..limit.min(rest.len())]), rest.len() <= limit)
    }
}

struct Pair {
    node: Publisher<Keys>,
    router: Subscription,
    view: View,
    now: Instant,
    /// The router's copy of the filter.
    copy: Option<Vec<u8>>,
    arriving: Option<Vec<u8>>,
}

impl Pair {
    /// The router has asked for a lease and for a filter with these keys, and has heard nothing yet.
    fn asking(keys: Vec<u8>) -> Self {
        let (view, now) = (filtered(&["a"]).view(), Instant::now());
        let mut node = Publisher::default();
        node.subscribers.announce(view.sequence(), now);
        node.begin_build(SHARD.into());
        node.finish_build(Keys(keys));
        assert!(node.subscribers.open(ROUTER, now));
        let mut router = Subscription::new(view.fence("a").unwrap(), now);
        router.handle_wanted(&[SHARD].into());
        let mut pair = Self { node, router, view, now, copy: None, arriving: None };
        pair.renew();
        pair
    }

    fn following() -> Self {
        let mut pair = Self::asking(vec![0]);
        pair.hear_all();
        assert!(pair.believes());
        pair
    }

    fn renew(&mut self) {
        self.router.handle_tick(self.now).unwrap();
        self.tell();
    }

    fn tell(&mut self) {
        while let Some(message) = self.router.poll_message() {
            self.node.subscribers.handle_message(ROUTER, message, self.now);
        }
    }

    fn hear(&mut self) -> Option<()> {
        let event = self.node.poll_event(ROUTER)?;
        match self.router.handle_event(event, self.now) {
            Some(Update::Insert(keys)) => {
                for copy in self.copy.iter_mut().chain(&mut self.arriving) {
                    copy.extend(keys.iter().map(|(_, key)| key.0 as u8));
                }
            }
            Some(Update::Begin(_)) => self.arriving = Some(Vec::new()),
            Some(Update::Extend { data, last }) => {
                self.arriving.as_mut().unwrap().extend(data);
                self.copy = self.arriving.take_if(|_| last).or(self.copy.take());
            }
            _ => {}
        }
        self.node.subscribers.handle_confirmed(ROUTER, 1, self.now);
        Some(())
    }

    /// All that the node sends while the router confirms nothing.
    fn unconfirmed(&mut self) -> Vec<Event> {
        std::iter::from_fn(|| self.node.poll_event(ROUTER)).collect()
    }

    fn hear_all(&mut self) {
        while self.hear().is_some() {}
    }

    fn store(&mut self, origin: Origin, key: u64) {
        self.node.handle_stored(origin, &[Stored { position: 5, key: KeyHash(key) }], self.now);
    }

    /// A write whose number is its key.
    fn write(&mut self, key: u64) -> Waiter {
        self.store(Origin::Write(key), key);
        Waiter::Write(key)
    }

    fn wait(&mut self, time: Duration) {
        self.now += time;
        self.node.subscribers.handle_timeout(self.now);
    }

    fn holds(&self, waiter: Waiter) -> bool {
        self.node.subscribers.is_held(waiter)
    }

    fn believes(&self) -> bool {
        self.router.is_believed(&self.view, self.now)
    }
}

#[test]
fn each_write_is_held_until_the_router_has_its_key() {
    let mut pair = Pair::following();
    let (first, second) = (pair.write(1), pair.write(2));
    assert!(pair.holds(first) && pair.holds(second));
    pair.hear();
    assert!(!pair.holds(first) && pair.holds(second));
    pair.hear();
    assert_eq!((pair.holds(second), pair.copy), (false, Some(vec![0, 1, 2])));
}

#[test]
fn a_router_cannot_confirm_what_it_was_not_sent() {
    let mut pair = Pair::following();
    let write = pair.write(1);
    pair.node.subscribers.handle_confirmed(ROUTER, usize::MAX, pair.now);
    assert!(pair.holds(write));
}

#[test]
fn a_silent_router_stops_believing_before_the_node_stops_waiting() {
    let mut pair = Pair::following();
    pair.node.subscribers.handle_disconnect(ROUTER);
    let write = pair.write(1);
    assert_eq!(pair.node.subscribers.poll_timeout(pair.now + MS), pair.now + FILTER_LEASE);
    pair.wait(FILTER_LEASE - MS);
    assert!(!pair.believes() && pair.holds(write));
    pair.wait(2 * MS);
    assert!(!pair.holds(write));
    assert_eq!(pair.router.handle_tick(pair.now), Err(Lapsed));
}

#[test]
fn a_router_that_renews_but_never_confirms_holds_a_write_for_one_lease_and_loses_its_stream() {
    let mut pair = Pair::following();
    let write = pair.write(1);
    pair.wait(FILTER_LEASE / 2);
    pair.renew();
    pair.wait(FILTER_LEASE / 2);
    assert!(!pair.holds(write) && !pair.node.subscribers.is_open(ROUTER) && !pair.believes());
}

#[test]
fn a_release_ends_the_belief_and_the_wait_at_once() {
    let mut pair = Pair::following();
    let write = pair.write(1);
    pair.router.end();
    assert!(!pair.believes() && pair.holds(write));
    pair.tell();
    assert!(!pair.holds(write));
}

#[test]
fn a_new_process_holds_everything_for_one_lease() {
    let mut pair = Pair::asking(vec![0]);
    let before = pair.write(1);
    assert!(!pair.holds(before), "a router with no filter believes nothing");
    pair.node.subscribers.wait_out_earlier_leases(pair.now);
    pair.wait(FILTER_LEASE - MS);
    assert!(pair.holds(before) && pair.holds(Waiter::Report));
    pair.wait(MS);
    assert!(!pair.holds(before) && !pair.holds(Waiter::Report));
}

#[test]
fn a_report_waits_until_a_router_that_is_behind_has_stopped_believing() {
    let mut pair = Pair::following();
    pair.node.subscribers.announce(pair.view.sequence() + 1, pair.now);
    assert!(pair.holds(Waiter::Report) && pair.believes());
    pair.hear_all();
    assert!(!pair.holds(Waiter::Report) && !pair.believes());
}

#[test]
fn a_node_that_closes_waits_out_the_lease_and_takes_no_subscriber() {
    let mut pair = Pair::following();
    pair.node.close(pair.now);
    assert!(pair.holds(Waiter::Report) && !pair.node.subscribers.open(2, pair.now));
    pair.wait(FILTER_LEASE);
    assert!(!pair.holds(Waiter::Report));
}

#[test]
fn keys_that_are_stored_during_a_scan_are_in_the_new_filter() {
    let mut pair = Pair::following();
    pair.node.begin_build(SHARD.into());
    pair.write(1);
    pair.store(Origin::Copy, 2);
    pair.node.finish_build(Keys(vec![7]));
    pair.hear_all();
    assert_eq!(pair.copy, Some(vec![7, 1, 2]));
}

#[test]
fn an_insert_overtakes_a_large_snapshot_and_ends_up_in_it() {
    let mut pair = Pair::asking(vec![0; 1 << 20]);
    // The sequence, the renewal, the snapshot and its first chunk.
    (0..4).for_each(|_| pair.hear().unwrap());
    let write = pair.write(1);
    assert!(pair.holds(write));
    pair.hear();
    assert!(!pair.holds(write) && pair.copy.is_none());
    pair.hear_all();
    // Once by the insert, and once at the end of the node's filter.
    assert_eq!(
        pair.copy.unwrap().iter().positions(|&key| key == 1).collect_vec(),
        [CHUNK, (1 << 20) + 1]
    );
}

#[test]
fn an_insert_and_a_renewal_are_behind_a_mebibyte_of_a_snapshot_at_most() {
    let mut pair = Pair::asking(vec![0; 8 << 20]);
    let bytes = |event| if let Event::Chunk { data, .. } = event { data.len() } else { 0 };
    assert_eq!(pair.unconfirmed().into_iter().map(bytes).sum::<usize>(), 1 << 20);
    assert!(!pair.node.subscribers.has_news(ROUTER));
    pair.write(1);
    pair.renew();
    assert!(matches!(pair.unconfirmed()[..], [Event::Inserts(_), Event::Renewed(_)]));

    // The sequence, the renewal, the snapshot and two chunks.
    pair.node.subscribers.handle_confirmed(ROUTER, 5, pair.now);
    assert_eq!(pair.unconfirmed().into_iter().map(bytes).sum::<usize>(), 2 * CHUNK);
}

#[test]
fn only_a_few_small_snapshots_are_unconfirmed_at_a_time() {
    let mut pair = Pair::following();
    for id in 2..100 {
        pair.node.subscribers.handle_message(ROUTER, Message::Follow(id, SHARD), pair.now);
    }
    let is_snapshot = |event: &&Event| matches!(event, Event::Snapshot(_));
    assert_eq!(pair.unconfirmed().iter().filter(is_snapshot).count(), 16);
}

#[test]
fn a_snapshot_starts_over_when_its_filter_is_rebuilt_or_dropped() {
    for positions in [SHARD, Span::new(0, 99)] {
        let mut pair = Pair::asking(vec![0; 2 * CHUNK]);
        (0..4).for_each(|_| pair.hear().unwrap());
        pair.node.begin_build(positions.into());
        pair.node.finish_build(Keys(vec![7; 2 * CHUNK]));
        pair.node.keep_only(&[positions.into()]);
        (0..3).for_each(|_| pair.hear().unwrap());
        assert!(pair.copy == Some(vec![7; 2 * CHUNK]), "the copy is a mix of two filters");
    }
}

#[test]
fn a_router_that_falls_behind_by_too_many_bytes_loses_its_stream_but_is_still_waited_for() {
    let mut pair = Pair::following();
    let page = vec![Stored { position: 5, key: KeyHash(1) }; 1024];
    let mut pages = 0;
    while pair.node.subscribers.is_open(ROUTER) {
        pair.node.handle_stored(Origin::Copy, &page, pair.now);
        pages += 1;
        assert!(pages <= 257, "over 4 MiB are queued");
    }
    assert!(pages > 250);
    let write = pair.write(2);
    assert!(pair.holds(write) && pair.believes());
}

#[test]
fn a_write_stirs_only_the_subscribers_that_follow_its_position() {
    let mut pair = Pair::following();
    assert!(pair.node.subscribers.open(2, pair.now));
    pair.write(1);
    let stirred = [(); 2].map(|()| pair.node.subscribers.poll_stirred());
    assert_eq!(stirred, [Some(ROUTER), None]);
}

#[test]
fn a_build_is_given_up_unless_the_keys_stored_meanwhile_are_taken() {
    let mut pair = Pair::following();
    let records = vec![Stored { position: 5, key: KeyHash(1) }; 300_000];
    pair.node.begin_build(SHARD.into());
    pair.node.handle_stored(Origin::Copy, &records, pair.now);
    assert_eq!(pair.node.take_stored_since().len(), records.len());
    for is_building in [true, false] {
        pair.node.handle_stored(Origin::Copy, &records, pair.now);
        assert_eq!(pair.node.is_building(), is_building);
    }
}

#[test]
fn a_filter_that_is_dropped_and_wanted_again_is_sent_anew() {
    let mut pair = Pair::following();
    assert_eq!(pair.router.handle_wanted(&BTreeSet::new()), Update::Unload(vec![SHARD]));
    pair.tell();
    let write = pair.write(1);
    assert!(!pair.holds(write));
    pair.router.handle_wanted(&[SHARD].into());
    pair.tell();
    pair.hear_all();
    assert_eq!(pair.copy, Some(vec![0, 1]));
}

#[test]
fn an_id_that_is_used_for_two_spans_ends_the_stream() {
    let mut pair = Pair::following();
    pair.node.subscribers.handle_message(ROUTER, Message::Follow(1, Span::new(0, 4)), pair.now);
    assert!(!pair.node.subscribers.is_open(ROUTER));
}
