//! What becomes of dead records.

use std::time::Duration;

use shardmap::engine::{
    clock::Now,
    protocol::{
        View,
        expiry::Horizon,
        node::{Collected, Collection},
    },
    record::Record,
    status::Step,
};

use super::{filtered, value};
use crate::migration::map::Map;

/// At second 100, with a grace of 60.
fn collection<'a>(view: &'a View, records: &[Record]) -> Collection<'a> {
    let horizon = Horizon::new(Now::exactly(100_000), Duration::from_secs(60), false);
    Collection::new(view, "a", horizon, records.to_vec())
}

fn expired(position: i64, second: u64) -> Record {
    Record { expires_at: Some(second * 1000), ..value(position) }
}

fn deleted(position: i64, second: u64) -> Record {
    Record { value: None, ..expired(position, second) }
}

#[test]
fn a_record_is_kept_buried_or_purged_by_its_age_and_a_leftover_is_left_alone() {
    let view = Map::settled(&["ab", "b"]).view();
    let (keep, bury) = (vec![expired(1, 200), deleted(2, 90)], vec![expired(3, 90)]);
    let purge = vec![deleted(4, 10), expired(5, 10)];
    let collection = collection(&view, &[&keep[..], &bury, &purge, &[deleted(15, 10)]].concat());
    assert!(collection.questions().is_empty());
    assert_eq!(collection.finish(), Collected { purge, bury, keep });
}

#[test]
fn a_tombstone_stays_while_its_position_moves() {
    let view = Map::migrating(&["a", "a"], &["a", "ab"], Step::DataCopied).view();
    let (staying, moving) = (deleted(5, 10), deleted(15, 10));
    let collected = collection(&view, &[staying.clone(), moving.clone()]).finish();
    assert_eq!((collected.purge, collected.keep), (vec![staying], vec![moving]));
}

#[test]
fn in_a_filtered_map_it_stays_until_the_other_holder_has_answered_and_has_no_value() {
    let view = filtered(&["ab"]).view();
    let is_purged = |answer: Option<Vec<Record>>| {
        let mut collection = collection(&view, &[deleted(5, 10)]);
        assert_eq!(collection.questions(), [("b", vec!["key".into()])].into());
        answer.into_iter().for_each(|found| collection.handle_answer("b", found));
        !collection.finish().purge.is_empty()
    };
    let answers = [None, Some(vec![value(5)]), Some(vec![value(6)]), Some(vec![])];
    assert_eq!(answers.map(is_purged), [false, false, true, true]);
}
