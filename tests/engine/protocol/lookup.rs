//! Whom a lookup asks, and when it has an answer.

use shardmap::engine::{
    protocol::{
        Unroutable, View,
        router::{Lookup, Purpose, ReplicaSelector},
    },
    status::Step,
};

use super::{filtered, value};
use crate::migration::map::Map;

/// The nodes asked while `down` has failed.
fn targets(
    view: &View,
    unfiltered: &[usize],
    matched: &[usize],
    purpose: Purpose,
    down: &str,
) -> String {
    let selector = ReplicaSelector::new(view, unfiltered.to_vec(), |node| node == down);
    selector.targets(None, matched.to_vec(), &purpose).unwrap().concat()
}

#[test]
fn one_holder_is_asked_for_each_range_that_no_filter_rules_out() {
    let view = filtered(&["ab", "bc", "d"]).view();
    assert_eq!(targets(&view, &[], &[], Purpose::Read, ""), "");
    assert_eq!(targets(&view, &[2], &[0], Purpose::Read, ""), "da");
    assert_eq!(targets(&view, &[1], &[0], Purpose::Read, ""), "b");
    assert_eq!(targets(&view, &[1], &[0], Purpose::Read, "b"), "ca");
}

#[test]
fn a_survey_asks_every_holder_once() {
    let view = filtered(&["ab", "bc"]).view();
    assert_eq!(targets(&view, &[], &[0], Purpose::Write(vec![5, 15]), ""), "abc");
}

#[test]
fn a_key_that_tells_its_position_goes_to_one_reader_or_nowhere() {
    let view = Map::settled(&["ab"]).view();
    let selector = ReplicaSelector::new(&view, [], |node| node == "a");
    assert_eq!(selector.targets(Some(5), [], &Purpose::Read).unwrap().concat(), "b");
    assert_eq!(selector.targets(Some(50), [], &Purpose::Read), Err(Unroutable::Uncovered(50)));
}

#[test]
fn it_has_no_answer_before_the_last_reply_and_one_failure_fails_it() {
    let view = filtered(&["a", "b"]).view();
    let mut lookup = Lookup::new(Ok(&["a", "b"]), &Purpose::Read);
    lookup.handle_record(&view, "a", value(5));
    lookup.handle_reply(Ok(()));
    assert_eq!(lookup.clone().finish(), None);

    let mut failed = lookup.clone();
    failed.handle_reply(Err("down"));
    assert_eq!(failed.finish(), Some(Err("down")));
    lookup.handle_reply(Ok(()));
    assert_eq!(lookup.finish().unwrap().unwrap()[..], [value(5)]);
}

#[test]
fn half_a_copy_counts_for_a_write_but_not_for_a_read() {
    let view = Map::migrating(&["a"], &["b"], Step::DataCopied).view();
    let found = |purpose| {
        let mut lookup = Lookup::<()>::new(Ok(&["b"]), &purpose);
        lookup.handle_record(&view, "b", value(5));
        lookup.handle_reply(Ok(()));
        lookup.finish().unwrap().unwrap().len()
    };
    assert_eq!((found(Purpose::Read), found(Purpose::Write(vec![]))), (0, 1));
}
