//! A store is missing, and comes back or is replaced by one that a person accepts.

use serde_json::json;
use shardmap::engine::{
    Span, SpanSet,
    layout::Holders,
    migration::{FILTER_LEASE, Proposal, Unrecoverable},
    protocol::node::{Duty, Keepers},
    status::Step,
};

use super::map::{Map, pinned};

const LEASE: u64 = FILTER_LEASE.as_secs();

fn propose(map: &Map, nodes: &[&str]) -> Result<Proposal, Unrecoverable> {
    Proposal::of(&map.observation(), &nodes.iter().map(ToString::to_string).collect::<Vec<_>>())
}

/// Runs the controller alone until the recovery has started.
fn accept<'a>(map: &'a mut Map, nodes: &[&str]) -> &'a mut Map {
    map.recovery_request = Some(propose(map, nodes).unwrap().request);
    assert!(map.reconcile());
    map.assert_reconciling("Recovering")
}

#[test]
fn a_last_copy_is_never_struck_and_the_map_goes_on_when_it_is_back() {
    for (owners, wiped) in [(["a", "b"], &["a"][..]), (["ab", "bc"], &["a", "b"])] {
        let mut map = Map::settled(&owners);
        let right = map.nodes.clone();
        wiped.iter().for_each(|node| _ = map.wipe(node));
        map.run().wait(100 * LEASE).run().assert_stalled("StoreMissing");
        map.nodes = right;
        assert_eq!(map.run().assert_ready().status.sequence, 8);
    }
}

#[test]
fn a_store_that_others_cover_is_struck_while_another_is_missing() {
    let mut map = Map::settled(&["a", "bc"]);
    map.wipe("a").wipe("b").run().wait(LEASE).run().assert_stalled("StoreMissing");
    assert_eq!([map.holders(5), map.holders(15)], [["a", "a"], ["c", "c"]]);
}

#[test]
fn a_last_copy_that_the_spec_discards_is_given_up() {
    let mut map = Map::settled(&["a", "b"]);
    map.steer(json!({"discardRanges": [{"start": 0, "end": 9}]}));
    map.wipe("a").run().wait(LEASE).run().assert_ready();
}

#[test]
fn whichever_side_of_a_migration_has_the_last_copy_is_awaited() {
    for step in Step::ALL {
        for node in ["a", "b"] {
            let mut map = Map::migrating(&["a"], &["b"], step);
            map.wipe(node).report(node);
            map.reconcile();
            let is_last = match step {
                Step::TargetFiltersUpdated | Step::RoutingSwitched => false,
                Step::SourcesReleased | Step::SourceFiltersRebuilt => node == "b",
                _ => node == "a",
            };
            assert_eq!(map.ready().reason == "StoreMissing", is_last, "{node} in {step}");
        }
    }
}

#[test]
fn accepted_stores_merge_only_where_no_holder_is_trusted() {
    let mut map = Map::settled(&["ab", "ac"]);
    map.wipe("a").wipe("b").run();
    let from = |node: &str| Holders::from_iter([node.into()]);
    let (replace, merge) =
        (vec![(Span::new(10, 19), from("c"))], vec![(Span::new(0, 9), from("b"))]);
    assert_eq!(accept(&mut map, &[]).view().duty("a"), Duty::Recover { replace, merge });
    assert_eq!(map.view().duty("c"), Duty::Nothing);
    map.run().assert_ready();
    assert_eq!((map.status.store_id("a"), map.announced("Recovering")), (Some("a-store+"), 1));
}

#[test]
fn the_proposal_says_which_positions_would_come_up_empty() {
    let mut map = Map::settled(&["a", "ab"]);
    let proposal = propose(map.wipe("a").run(), &[]).unwrap();
    assert_eq!(proposal.emptied, SpanSet::from(Span::new(0, 9)));
    assert_eq!(proposal.replaced, SpanSet::from(Span::new(10, 19)));
}

#[test]
fn a_request_holds_only_for_the_stores_that_the_person_saw() {
    let mut map = Map::settled(&["a"]);
    map.recovery_request = Some(propose(map.wipe("a").run(), &[]).unwrap().request);
    map.wipe("a").report("a");
    map.run().assert_stalled("StoreMissing");
}

#[test]
fn the_later_format_is_written_only_during_a_recovery_and_only_if_every_holder_reads_it() {
    let mut map = Map::settled(&["a", "b"]);
    map.wipe("a").run();
    let request = propose(&map, &[]).unwrap().request;
    map.members.get_mut("b").unwrap().report.format_version = 0;
    assert_eq!(propose(&map, &[]), Err(Unrecoverable::EarlierRelease("b".into())));
    map.recovery_request = Some(request);
    assert!(!map.reconcile());

    map.run().assert_ready();
    for status in &map.writes {
        assert_eq!(status.format_version, status.recovery.as_ref().map_or(1, |_| 2));
    }
    assert!(map.writes.iter().any(|status| status.recovery.is_some()));
}

#[test]
fn a_recovery_in_any_step_of_a_migration_ends_at_the_spec() {
    for step in Step::ALL {
        let mut map = Map::migrating(&["a"], &["b"], step);
        map.wipe("a").wipe("b").report_all();
        map.reconcile();
        accept(&mut map, &[]).run().assert_ready();
    }
}

#[test]
fn a_store_that_goes_missing_during_its_recovery_is_awaited_and_can_be_accepted_again() {
    let mut map = Map::settled(&["ab"]);
    accept(map.wipe("a").wipe("b").run(), &[]).wipe("a").run().wait(LEASE).run();
    map.assert_stalled("StoreMissing");
    assert!(accept(&mut map, &[]).status.is_merging("b"));
    map.run().assert_ready();
}

#[test]
fn a_map_made_again_during_a_recovery_goes_on_with_it() {
    let mut map = Map::settled(&["ab"]);
    accept(map.wipe("a").wipe("b").run(), &[]).report_all();
    map.recreate().run().assert_ready();
    assert_eq!(map.announced("Recovered"), 1);
}

#[test]
fn an_edited_layout_starts_no_migration_and_keeps_every_store_recorded() {
    let mut map = Map::settled(&["a"]);
    let sound = map.status.clone();
    map.status.shards[0].owners = vec!["b".into()];
    map.edit(pinned(&["c"])).reconcile();
    map.assert_stalled("LayoutEdited");
    assert_eq!((map.status.sequence, &map.status.nodes), (sound.sequence, &sound.nodes));
    assert!(!map.reconcile());

    map.status.shards = sound.shards;
    map.run().assert_ready();
}

#[test]
fn a_replica_is_not_struck_while_the_other_holder_may_be_gone_too() {
    let mut map = Map::settled(&["ab"]);
    let right = map.nodes["a"].clone();
    map.set_up("b", false).wipe("a").run().wait(100 * LEASE).run().assert_reconciling("StoreLost");
    assert_eq!(map.holders(5), ["ab", "ab"]);

    map.wipe("b").set_up("b", true).run().assert_stalled("StoreMissing").nodes.insert("a", right);
    map.run().wait(LEASE).run().assert_ready();
    assert_eq!(map.status.store_id("a"), Some("a-store"));
}

#[test]
fn a_range_is_lost_with_the_trusted_holder_that_it_was_being_copied_from() {
    let mut map = Map::settled(&["ab"]);
    accept(&mut map, &["a"]).strike("b").run().assert_stalled("DataLost");
    assert_eq!(map.holders(5), ["lost", "lost"]);
    map.recovery_request = Some(propose(&map, &["a"]).unwrap().request);
    assert_eq!(map.edit(pinned(&["a"])).run().assert_ready().holders(5), ["a", "a"]);
}

#[test]
fn what_a_target_has_copied_is_kept_until_it_is_merged_into_its_source() {
    let mut map = Map::migrating(&["a"], &["b"], Step::DataCopied);
    map.wipe("a").report("a");
    map.reconcile();
    let view = accept(&mut map, &[]).view();
    let merge = vec![(Span::new(0, 9), Holders::from_iter(["b".into()]))];
    assert_eq!(view.duty("a"), Duty::Recover { replace: vec![], merge });
    assert_eq!(view.keepers("b", 5), (9, Keepers::Recovering));
}
