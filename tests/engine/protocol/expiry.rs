//! The time when one clock may be wrong, and what a node may collect by it.

use std::time::Duration;

use shardmap::engine::{
    clock::Now,
    protocol::{
        View,
        expiry::{Horizon, tombstone_of},
    },
    record::{Record, Version},
    spec::Placement,
    status::Status,
};

const GRACE: Duration = Duration::from_secs(900);

fn agreed(own: u64, peers: Option<u64>) -> (u64, u64) {
    let now = Now::agreed(own, 5000..=6000, peers);
    (now.earliest, now.latest)
}

#[test]
fn a_clock_that_agrees_with_the_api_server_is_believed_whatever_peers_say() {
    for peers in [None, Some(5900), Some(99_000)] {
        assert_eq!(agreed(5100, peers), (5100, 5100));
    }
}

#[test]
fn a_clock_that_disagrees_gives_way_to_peers_that_agree() {
    for own in [0, 99_000] {
        assert_eq!(agreed(own, Some(5900)), (5900, 5900));
    }
}

#[test]
fn without_a_second_witness_the_time_lies_anywhere_between_the_two_clocks() {
    for peers in [None, Some(1000), Some(99_000)] {
        assert_eq!(agreed(1000, peers), (1000, 6000));
        assert_eq!(agreed(99_000, peers), (5000, 99_000));
    }
}

#[test]
fn peers_that_side_with_the_process_decide_only_the_likeliest_time() {
    let likeliest = |peers| Now::agreed(1000, 5000..=6000, peers).likeliest;
    assert_eq!(
        [None, Some(1200), Some(5900), Some(99_000)].map(likeliest),
        [6000, 1000, 5900, 6000]
    );
}

fn horizon(now: Now, is_full: bool) -> Horizon {
    Horizon::new(now, GRACE, is_full)
}

fn at_rest() -> View {
    View::new("uid", Placement::Ring, &Status::default())
}

fn value(written_ms: u64, expires_at: Option<u64>) -> Record {
    let version = Version { time: written_ms * 1000, writer: 0 };
    Record { position: 0, key: "key".into(), version, value: Some("value".into()), expires_at }
}

#[test]
fn a_value_is_collected_a_margin_after_its_expiry_by_the_earliest_time() {
    let has_expired = |now| horizon(now, false).has_expired(&value(0, Some(5000)));
    assert!(!has_expired(Now::exactly(7000)) && has_expired(Now::exactly(7001)));
    assert!(!has_expired(Now::agreed(99_000, 5000..=6000, None)));
    assert!(!horizon(Now::exactly(u64::MAX), true).is_spent(&at_rest(), &value(0, None)));
}

#[test]
fn the_grace_runs_from_the_later_of_expiry_and_version_and_is_short_in_a_full_store() {
    for (record, is_full, over) in [
        (value(0, Some(5000)), false, 907_001),
        (value(0, Some(5000)), true, 17_001),
        (value(60_000, Some(5000)), true, 72_001),
    ] {
        for record in [tombstone_of(&record), record] {
            let is_spent = |now| horizon(Now::exactly(now), is_full).is_spent(&at_rest(), &record);
            assert!(!is_spent(over - 1) && is_spent(over), "{record:?}");
        }
    }
}
