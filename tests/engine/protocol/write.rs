//! The rounds of one write.

use bytes::Bytes;
use jiff::Timestamp;
use serde_json::json;
use shardmap::engine::{
    clock::Now,
    migration::settle,
    protocol::{
        View,
        expiry::{may_purge, tombstone_of},
        router::{Change, Round, Write},
    },
    record::{Record, Version},
    spec::{Placement, Spec},
    status::Status,
};

const NOW_MS: u64 = 12_000_000;
/// The version that the write begins with.
const OWN: Version = Version { time: 500, writer: 7 };

struct Script {
    view: View,
    write: Write,
    now: Now,
}

impl Script {
    fn new(placement: Placement, owners: &[&str], position: Option<i64>, is_put: bool) -> Self {
        Self::begun_at(NOW_MS, placement, owners, position, is_put)
    }

    fn begun_at(
        now_ms: u64,
        placement: Placement,
        owners: &[&str],
        position: Option<i64>,
        is_put: bool,
    ) -> Self {
        let shard = |start: i64, end: i64| json!({"id": format!("s{start}"), "start": start, "end": end, "owners": owners});
        let shards = [shard(0, 9999), shard(10_000, 19_999)];
        let spec: Spec =
            serde_json::from_value(json!({"placement": placement, "shards": shards})).unwrap();
        let view =
            View::new("", placement, &settle(&spec, &Status::default(), Timestamp::UNIX_EPOCH));
        let (value, expires_at) = (is_put.then(Bytes::new), (!is_put).then_some(now_ms));
        let change = Change { key: Bytes::new(), value, expires_at, position, tried: Vec::new() };
        let now = Now::exactly(now_ms);
        Self { view, write: Write::new(change, OWN, placement, now), now }
    }

    /// A write to an ExplicitRange map that has asked for its first lookup.
    fn explicit(owners: &[&str], position: Option<i64>, is_put: bool) -> Self {
        let mut script = Self::new(Placement::ExplicitRange, owners, position, is_put);
        assert_eq!(script.start(), Round::LookUp(vec![]));
        script
    }

    fn start(&mut self) -> Round {
        self.write.start(&self.view, self.now).unwrap()
    }

    fn found(&mut self, records: &[Record]) -> Round {
        self.write.handle_found(&self.view, records, self.now).unwrap()
    }

    fn held(&mut self, version: Version) -> Round {
        self.write.handle_held(&self.view, [version], self.now).unwrap()
    }
}

fn at(time: u64) -> Version {
    Version { time, ..OWN }
}

fn value(position: i64, version: Version) -> Record {
    Record { position, key: Bytes::new(), version, value: Some(Bytes::new()), expires_at: None }
}

fn expired(position: i64, version: Version) -> Record {
    Record { expires_at: Some(NOW_MS - 1), ..value(position, version) }
}

fn tombstone(position: i64, version: Version) -> Record {
    Record { value: None, expires_at: Some(NOW_MS), ..value(position, version) }
}

const INTENT: Version = Version { time: 0, writer: OWN.time };

#[test]
fn where_the_key_gives_the_position_a_put_is_sent_and_outbids_once() {
    let mut put = Script::new(Placement::KeyRange, &["a", "b"], Some(3), true);
    assert_eq!(put.start(), Round::Send(vec![value(3, OWN)]));
    assert_eq!(put.held(at(600)), Round::Send(vec![value(3, at(601))]));
    assert_eq!(put.held(at(700)), Round::Done);
}

#[test]
fn where_the_key_gives_the_position_a_delete_looks_and_is_sent() {
    let mut delete = Script::new(Placement::KeyRange, &["a", "b"], Some(3), false);
    assert_eq!(delete.start(), Round::LookUp(vec![]));
    assert_eq!(delete.found(&[]), Round::Send(vec![tombstone(3, OWN)]));
    assert_eq!(delete.held(OWN), Round::Done);
}

#[test]
fn a_live_key_keeps_its_position_and_needs_no_intent() {
    let mut put = Script::explicit(&["a", "b"], Some(3), true);
    assert_eq!(put.found(&[value(4, at(600))]), Round::Send(vec![value(4, at(601))]));
    assert_eq!(put.held(at(601)), Round::LookUp(vec![4]));
    assert_eq!(put.found(&[value(4, at(601))]), Round::Done);
    assert!(put.write.was_live());
}

#[test]
fn a_new_key_follows_an_intent_only_where_it_has_several_holders() {
    assert_eq!(
        Script::explicit(&["a"], Some(3), true).found(&[]),
        Round::Send(vec![value(3, OWN)])
    );

    let mut put = Script::explicit(&["a", "b"], Some(3), true);
    assert_eq!(put.found(&[]), Round::Send(vec![tombstone(3, INTENT)]));
    assert_eq!(put.held(INTENT), Round::Send(vec![value(3, OWN)]));
    assert_eq!(put.held(OWN), Round::LookUp(vec![3]));
    assert_eq!(put.found(&[value(3, OWN)]), Round::Done);
    assert!(!put.write.was_live());
}

#[test]
fn an_intent_that_a_holder_passes_over_is_sent_again_above_what_it_has() {
    let mut put = Script::explicit(&["a", "b"], Some(3), true);
    put.found(&[]);
    assert_eq!(put.held(at(100)), Round::LookUp(vec![3]));
    let old = expired(3, at(100));
    let Round::Send(intents) = put.found(std::slice::from_ref(&old)) else { panic!("no intent") };
    assert!(tombstone_of(&old).version < intents[0].version && intents[0].version < at(101));
    assert_eq!(intents, [tombstone(3, intents[0].version)]);
    assert_eq!(put.held(at(200)), Round::Send(vec![value(3, OWN)]));
}

#[test]
fn a_delete_that_finds_nothing_sends_nothing() {
    assert_eq!(Script::explicit(&["a", "b"], None, false).found(&[]), Round::Done);

    let mut delete = Script::explicit(&["a", "b"], None, false);
    assert_eq!(delete.found(&[tombstone(4, at(100))]), Round::LookUp(vec![4]));
    assert_eq!(delete.found(&[tombstone(4, at(100)), tombstone(4, at(100))]), Round::Done);
}

#[test]
fn a_delete_reaches_a_value_that_lies_under_a_tombstone_on_another_holder() {
    let mut delete = Script::explicit(&["a", "b"], None, false);
    assert_eq!(delete.found(&[tombstone(4, at(600))]), Round::LookUp(vec![4]));
    let both = [tombstone(4, at(600)), value(4, at(100))];
    assert_eq!(delete.found(&both), Round::Send(vec![tombstone(4, at(601))]));
}

#[test]
fn a_put_buries_expired_values_and_leaves_tombstones_alone() {
    let old = [tombstone(1, at(100)), expired(2, at(200))];
    let sent = Script::explicit(&["a"], Some(3), true).found(&old);
    assert_eq!(sent, Round::Send(vec![value(3, OWN), tombstone_of(&old[1])]));
    assert_eq!(Script::explicit(&["a"], None, true).found(&old), Round::NeedsPosition);
}

/// What a put at position 3 does when its check finds these.
fn after_check(found: &[Record]) -> Round {
    let mut put = Script::explicit(&["a"], Some(3), true);
    put.found(&[]);
    put.held(OWN);
    put.found(found)
}

#[test]
fn a_put_overwrites_a_value_that_has_appeared_at_another_position() {
    let again = after_check(&[value(3, OWN), value(4, at(100))]);
    assert_eq!(again, Round::Send(vec![value(3, OWN), value(4, OWN)]));
}

#[test]
fn a_put_that_is_hidden_from_another_position_is_sent_again_above_it() {
    let again = after_check(&[value(3, OWN), tombstone(4, at(600))]);
    assert_eq!(again, Round::Send(vec![value(3, at(601))]));
}

#[test]
fn a_put_that_has_been_overwritten_is_done() {
    assert_eq!(after_check(&[value(3, at(600)), tombstone(4, at(700))]), Round::Done);
}

#[test]
fn a_second_try_goes_wherever_the_first_did() {
    let mut put = Script::explicit(&["a"], Some(3), true);
    put.found(&[]);
    put.start();
    assert_eq!(put.found(&[value(4, at(100))]), Round::Send(vec![value(3, OWN), value(4, OWN)]));
}

#[test]
fn a_key_in_a_time_range_takes_its_old_position_only_if_that_is_recent_and_in_the_same_shard() {
    let position = |second: u64, given, dead| {
        let mut put = Script::begun_at(second * 1000, Placement::TimeRange, &["a"], given, true);
        put.start();
        let Round::Send(sent) = put.found(&[tombstone(dead, at(100))]) else { panic!("not sent") };
        sent[0].position
    };
    assert_eq!(position(12_000, None, 11_100), 11_100);
    assert_eq!(position(12_000, None, 11_099), 12_000);
    assert_eq!(position(12_000, None, 12_001), 12_000);
    assert_eq!(position(10_001, None, 9999), 10_001);
    assert_eq!(position(12_000, Some(11_500), 11_999), 11_500);
}

#[test]
fn a_value_counts_as_live_while_the_clocks_leave_that_in_doubt() {
    let mut put = Script::explicit(&["a"], Some(3), true);
    put.now = Now::agreed(NOW_MS, 0..=1, None);
    assert_eq!(put.found(&[expired(4, at(100))]), Round::Send(vec![value(4, OWN)]));
}

#[test]
fn a_tombstone_stays_while_another_holder_has_a_value_or_a_higher_version_beside_it() {
    let own = tombstone(3, at(200));
    assert!(may_purge(&own, &[own.clone(), tombstone(3, at(100)), value(4, at(300))]));
    assert!(!may_purge(&own, &[value(3, at(100))]));
    assert!(!may_purge(&own, &[tombstone(3, at(300))]));
}
