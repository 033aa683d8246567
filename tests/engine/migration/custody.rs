//! What a node makes of the store that it finds.

use serde_json::json;
use shardmap::engine::{
    Span, SpanSet,
    protocol::{
        Standing, State,
        node::custody::{Clearance, Custody, Evidence, Stance},
    },
    status::{Cause, Step, Watermark},
};

use super::map::{Map, pinned};

const SERVES: Stance = Stance::Trusted(Standing::Current);

/// The store of `a` as the map has left it.
fn evidence(map: &Map) -> Evidence {
    let mut found = Evidence::default();
    (found.store_id, found.state) = (map.nodes["a"].store_id.clone(), map.nodes["a"].state.clone());
    found
}

/// The same, from a server that cannot tell that it kept every write.
fn unverified(state: &State, changes: u64) -> Evidence {
    let mut found = Evidence::default();
    (found.store_id, found.changes) = ("new".into(), Some(changes));
    found.former = Some(("a-store".into(), state.clone()));
    found
}

fn open(map: &Map, found: Evidence, watermark: Option<&Watermark>) -> Custody {
    let mut custody = Custody::new("a", found, watermark, "nonce");
    custody.see(&map.status);
    custody
}

fn doubt(map: &Map, found: Evidence, watermark: Option<&Watermark>) -> Option<Cause> {
    let custody = open(map, found, watermark);
    let serves = custody.stance(&map.uid, &map.status, true) == SERVES;
    assert_eq!(serves, custody.store_id() == "a-store");
    (!serves).then(|| custody.quarantine(&map.uid, &map.status, true).cause)
}

/// Starts or stops the node, and returns what its store has then.
fn next_epoch(custody: &mut Custody, stopped: bool) -> State {
    let state = custody.next_epoch(stopped).unwrap();
    custody.saved(state.clone());
    state
}

#[test]
fn only_the_last_clean_stop_vouches_for_a_server_that_restarted() {
    let map = Map::settled(&["a"]);
    let mut custody = open(&map, evidence(&map), None);
    let (running, while_running) = (next_epoch(&mut custody, false), custody.watermark(None));
    let (stopped, at_stop) = (next_epoch(&mut custody, true), custody.watermark(Some(7)));
    // The store was full at the next start, so its epoch did not rise.
    let unsaved_start = custody.watermark(None);
    next_epoch(&mut custody, false);
    let next_start = custody.watermark(None);

    let cases = [
        (&stopped, 0, Some(&while_running), None),
        (&running, 7, Some(&at_stop), None),
        (&stopped, 8, Some(&at_stop), None),
        (&running, 6, Some(&at_stop), Some(Cause::Outdated)),
        (&running, 9, Some(&while_running), Some(Cause::Unverified)),
        (&stopped, 8, Some(&unsaved_start), Some(Cause::Unverified)),
        (&stopped, 8, Some(&next_start), Some(Cause::Outdated)),
        (&stopped, 8, None, Some(Cause::Unverified)),
    ];
    for (index, (state, changes, watermark, cause)) in cases.into_iter().enumerate() {
        assert_eq!(doubt(&map, unverified(state, changes), watermark), cause, "case {index}");
    }
}

#[test]
fn a_state_is_in_the_first_format_unless_an_earlier_release_would_misread_it() {
    let map = Map::settled(&["a"]);
    let mut custody = open(&map, evidence(&map), None);
    let watermark = custody.watermark(None);
    let stopped = next_epoch(&mut custody, true);
    let vouched = next_epoch(&mut open(&map, unverified(&stopped, 0), Some(&watermark)), false);
    assert_eq!((stopped.format_version, vouched.format_version), (1, 2));
    assert_eq!(vouched.store_id.as_deref(), Some("a-store"));
}

#[test]
fn the_report_of_an_earlier_release_or_the_status_alone_shows_an_older_copy() {
    let mut map = Map::settled(&["a"]);
    let old = evidence(&map);
    map.edit(pinned(&["ab"])).run();
    assert_eq!(doubt(&map, old.clone(), None), Some(Cause::Outdated));

    map.status.reported_sequence = 0;
    let watermark = map.members["a"].report.last_watermark();
    assert_eq!(doubt(&map, old, watermark.as_ref()), Some(Cause::Outdated));
    assert_eq!(doubt(&map, evidence(&map), watermark.as_ref()), None);
}

#[test]
fn a_backup_that_lags_the_others_is_not_trusted_after_an_adoption() {
    let mut map = Map::settled(&["a", "b"]);
    let old = map.nodes["a"].clone();
    map.edit(pinned(&["a", "a", "b"])).run().nodes.insert("a", old);
    let found = evidence(&map);
    assert_eq!(doubt(map.recreate().run(), found, None), Some(Cause::Outdated));
}

#[test]
fn a_store_that_returns_while_it_is_being_struck_does_not_serve() {
    let mut map = Map::settled(&["ab"]);
    let right = evidence(&map);
    map.wipe("a").run().assert_reconciling("StoreLost");
    assert_ne!(open(&map, right, None).stance(&map.uid, &map.status, true), SERVES);
}

#[test]
fn records_may_go_only_where_others_hold_them_or_the_spec_discards_them() {
    let last_copies = |map: &Map, found| match open(map, found, None).clearance(
        &map.uid,
        &map.spec.migration.discard_ranges.iter().map(|range| range.span()).collect(),
        &map.status,
        true,
    ) {
        Clearance::Unless(kept) => Some([5, 15, 25].map(|at| kept.contains(at))),
        _ => None,
    };
    let mut first = Map::acknowledged(pinned(&["a"]));
    assert_eq!(last_copies(first.run_to(Step::Planned), Evidence::default()), Some([true; 3]));

    let mut map = Map::settled(&["a", "ab"]);
    let struck = evidence(&map);
    map.strike("a").run().assert_stalled("DataLost");
    assert_eq!(last_copies(&map, struck.clone()), None);
    map.steer(json!({"discardRanges": [Span::new(0, 9)]})).run_to(Step::Planned);
    assert_eq!(last_copies(&map, struck.clone()), Some([false, false, true]));

    let mut foreign = struck;
    foreign.owner = Some("other/map/a".into());
    assert_eq!(last_copies(&map, foreign), None);
}

#[test]
fn a_store_that_turns_out_to_be_ahead_of_an_adoption_is_never_emptied() {
    let mut map = Map::settled(&["ab"]);
    let old = map.nodes["b"].clone();
    map.edit(pinned(&["ba"])).run().edit(pinned(&["ab"])).run();
    let newest = evidence(&map);
    map.nodes.insert("b", old);
    map.set_up("a", false).recreate().run().declare_lost("a").run();
    map.wait(10).run_to(Step::Planned);
    let clearance =
        open(&map, newest, None).clearance(&map.uid, &SpanSet::default(), &map.status, true);
    assert_eq!(clearance, Clearance::Refused);
}
