//! What the model check leaves out: the detector's timing, a journal with gaps, and the digests.

use std::{sync::Arc, time::Instant};

use shardmap::engine::{
    migration::FILTER_LEASE,
    protocol::{
        node::Subscribers,
        replication::{
            Detector, Journal, OutcomeUnknown, Proposal, Trouble,
            compare::{Difference, bucket, digests, fingerprint},
        },
    },
    record::{Record, Version},
};

use super::value;
use crate::migration::{map::Map, replication::replicated};

/// After how many ticks node `a` accuses `b`, while these peers answer its probes and these probe it.
fn ticks_to_accuse(
    map: &Map,
    answering: &str,
    probing: &str,
    hears_routers: bool,
) -> Option<usize> {
    let mut detector = Detector::new("a");
    detector.handle_view(Some(Arc::new(map.view())));
    (1..40).find(|_| {
        detector.handle_tick(hears_routers);
        answering.split_terminator(' ').for_each(|peer| detector.handle_answer(peer, None));
        probing.split_terminator(' ').for_each(|peer| detector.handle_probe(peer));
        detector.suspects().is_some_and(|suspects| suspects.nodes.contains_key("b"))
    })
}

#[test]
fn a_node_that_may_be_the_one_cut_off_lets_the_others_speak_first() {
    let (two, three) = (replicated(&["ab"]), replicated(&["abc"]));
    assert_eq!(ticks_to_accuse(&three, "b c", "b c", true), None);
    assert_eq!(ticks_to_accuse(&three, "c", "c", false), Some(6));
    assert_eq!(ticks_to_accuse(&three, "", "", true), Some(8));
    assert_eq!(ticks_to_accuse(&three, "b c", "c", true), Some(8));
    assert_eq!(
        [true, false].map(|routers| ticks_to_accuse(&two, "", "", routers)),
        [Some(6), Some(8)]
    );
    assert_eq!(ticks_to_accuse(&Map::settled(&["a", "b"]), "", "", true), Some(13));
}

#[test]
fn an_accusation_keeps_its_first_cause_and_the_next_node_is_watched_in_its_place() {
    let mut detector = Detector::new("a");
    detector.handle_view(Some(Arc::new(Map::settled(&["a", "b", "c", "d"]).view())));
    assert_eq!(detector.watched().count(), 2);
    for cause in ["full", "still full"] {
        detector.handle_answer("b", Some(Trouble::Failing(cause.to_owned())));
        detector.handle_tick(true);
    }
    assert_eq!(detector.suspects().unwrap().nodes["b"], "full");
    assert_eq!(detector.watched().count(), 3);
}

fn write(id: u64, time: u64, is_retry: bool) -> Proposal {
    let record = Record { version: Version { time, writer: id << 16 }, ..value(0) };
    Proposal { record, is_retry, outbid_by: None }
}

#[test]
fn a_new_primary_knows_a_retry_by_the_links_that_it_has_and_says_so_if_one_is_missing() {
    let (mut first, mut last, mut links) = (Journal::default(), None, Vec::new());
    for id in 1..=3 {
        let ordered = first.order(&write(id, 10, false), last.as_ref(), 8).unwrap();
        links.extend(ordered.link);
        last = Some(ordered.record);
    }
    let is_new = |links: &[_], id| {
        let mut second = Journal::default();
        links.iter().for_each(|&link| second.note(link));
        second.order(&write(id, 10, true), last.as_ref(), 9).map(|ordered| ordered.link.is_some())
    };
    assert_eq!([1, 3, 4].map(|id| is_new(&links, id)), [Ok(false), Ok(false), Ok(true)]);
    assert_eq!(
        [1, 2, 4].map(|id| is_new(&links[2..], id)),
        [Err(OutcomeUnknown), Ok(false), Err(OutcomeUnknown)]
    );
    // A key that nobody has written since the first try needs no link.
    assert!(
        Journal::default().order(&write(4, 13, true), last.as_ref(), 9).unwrap().link.is_some()
    );
}

#[test]
fn any_change_of_a_record_changes_the_digest_of_its_own_bucket_alone() {
    let record = value(0);
    for changed in [
        Record { position: 1, ..record.clone() },
        Record { version: Version { time: 1, writer: 2 }, ..record.clone() },
        Record { value: None, ..record.clone() },
        Record { value: Some("x".into()), ..record.clone() },
        Record { expires_at: Some(1), ..record.clone() },
    ] {
        let prints = [&record, &changed].map(|record| fingerprint(record, 7));
        let [before, after] = prints.map(|print| digests(&[print], 100));
        let differing: Vec<_> = (0..100).filter(|&it| before[it] != after[it]).collect();
        assert_eq!(differing, [bucket(prints[0], 100)]);
    }
}

#[test]
fn only_what_a_read_could_tell_apart_is_mended() {
    let tombstone = Record { version: Version { time: 2, writer: 0 }, value: None, ..value(0) };
    let expired = Record { expires_at: Some(5), ..value(0) };
    let mends = |first: &[Record], second: &[Record]| {
        Difference { first: first.into(), second: second.into() }.mends(10)
    };
    assert_eq!(mends(std::slice::from_ref(&tombstone), &[]), []);
    assert_eq!(mends(&[expired], std::slice::from_ref(&tombstone)), []);
    assert_eq!(mends(&[value(0)], std::slice::from_ref(&tombstone)), [tombstone]);
    assert_eq!(mends(&[], &[value(0)]), [value(0)]);
    let damaged = Record { value: Some("x".into()), ..value(0) };
    assert_eq!(
        mends(&[value(0)], &[damaged]),
        [Record { version: Version { time: 1, writer: 2 }, ..value(0) }]
    );
}

#[test]
fn a_filter_lease_from_before_the_node_needed_its_own_outlasts_that_until_it_has_run_out() {
    let (mut subscribers, now) = (Subscribers::default(), Instant::now());
    let (right, later) = (Some(FILTER_LEASE / 2), now + FILTER_LEASE / 2);
    subscribers.announce(1, now);
    assert!(subscribers.open(1, now));
    subscribers.handle_renewal(1, 0, None, now);
    subscribers.handle_renewal(1, 1, right, now);
    assert!(subscribers.outlast(right, now) && !subscribers.outlast(None, now));
    subscribers.handle_renewal(1, 2, right, later);
    assert!(!subscribers.outlast(right, later));
}
