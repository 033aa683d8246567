//! Messages as the first release sends them must always mean the same. Add lines to the fixture;
//! never change one.

use std::fmt::Debug;

use itertools::Itertools;
use shardmap::wire::proto::{filter_event::Event, subscriber_message::Message, *};

const FIXTURE: &str = include_str!("../../fixtures/wire-1.txt");

#[track_caller]
fn check<M: prost::Message + Default + PartialEq + Debug>(name: &str, expected: M) {
    let hex = FIXTURE.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')).unwrap();
    let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
    let bytes = (0..hex.len()).step_by(2).map(byte).collect_vec();
    assert_eq!(M::decode(&bytes[..]).unwrap(), expected, "{name}");
}

#[test]
fn every_message_of_the_first_release_is_still_understood() {
    let fence = Fence { shard_map_uid: "uid".into(), sequence: 8, store_id: "store".into() };
    let (span, version) = (Some(Span { start: -1, end: i64::MAX }), Version { time: 2, writer: 3 });
    let cursor = Some(Cursor { position: -4, key: "after".into() });
    let record = Record {
        position: -5,
        key: "key".into(),
        version: Some(version),
        value: Some("".into()),
        expires_at: Some(6),
    };
    let records = vec![record.clone(), Record { value: None, ..record.clone() }];

    for (name, message) in [
        ("open", Message::Open(fence.clone())),
        ("follow", Message::Follow(Follow { id: 1, span })),
        ("unfollow", Message::Unfollow(2)),
        ("confirm", Message::Confirm(3)),
        ("renew", Message::Renew(4)),
        ("release", Message::Release(true)),
    ] {
        check(name, SubscriberMessage { message: Some(message) });
    }
    for (name, event) in [
        ("sequence", Event::Sequence(1)),
        ("renewed", Event::Renewed(2)),
        ("inserts", Event::Inserts(Inserts { ids: vec![3], hashes: vec![u64::MAX] })),
        ("snapshot", Event::Snapshot(4)),
        ("chunk", Event::Chunk(Chunk { data: "bits".into(), last: true })),
    ] {
        check(name, FilterEvent { number: 9, event: Some(event) });
    }

    let fence = Some(fence);
    let keys = vec!["a".into(), "b".into()];
    check(
        "request",
        Request {
            id: 7,
            fence: fence.clone(),
            keys,
            writes: records.clone(),
            ..Default::default()
        },
    );
    let addresses = [("node".into(), "host:7070".into())].into();
    let catch_up = Some(CatchUp { shard_map_uid: "uid".into(), status: "{}".into(), addresses });
    let failure = Some(Box::new(Failure {
        message: "why".into(),
        stale: true,
        catch_up,
        ..Default::default()
    }));
    let found = vec![Found { key: 1, record: Some(record) }];
    check("reply", Reply { id: 7, found, held: vec![version], failure, ..Default::default() });

    check("inspect", InspectRequest { fence: fence.clone(), key: "key".into() });
    check("inspected", InspectReply { positions: vec![-1, 2], filter_matches: true });
    check("scan", ScanRequest { fence, span, after: cursor.clone(), max_bytes: 10, measure: true });
    check("page", ScanReply { records, bytes: 11, last: cursor });
}
