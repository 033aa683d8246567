//! Shows that the checker can fail: each rule that is taken away breaks a promise.

use shardmap::engine::spec::Placement::{ExplicitRange, KeyRange};

use crate::{
    clock::{Clock, Skew::Ahead},
    promises::{EQUAL, NOTHING_DISCARDED, NOTHING_MISSED, ORDERED, SETTLES},
    scope::{
        Budget,
        Request::{Delete, Expiring, Put},
        Sabotage, Scope,
    },
    search,
};

pub fn breaks(promise: &str, sabotage: Sabotage, scope: Scope) {
    search::exhaust(scope.clone(), &[]).expect("the scope is sound with every rule in place");
    let found = search::exhaust(Scope { sabotage: Some(sabotage), ..scope }, &[]).unwrap_err();
    println!("{found:?}");
    assert!(found.broken.contains(&promise), "{:?}", found.broken);
}

fn put_during_a_move(budget: Budget) -> Scope {
    Scope::new(KeyRange, &["a", "b"], budget).asking(&[Put(0)], &[])
}

fn filtered_move() -> Scope {
    Scope::new(ExplicitRange, &["a", "b"], Budget::ONE_EDIT).with_subscribers(1)
}

fn put_under_subscribers(budget: Budget) -> Scope {
    Scope::new(ExplicitRange, &["a"], budget)
        .without_key()
        .asking(&[Put(0)], &[])
        .with_subscribers(2)
}

#[test]
fn without_the_fence_a_stale_router_writes_to_the_source_alone() {
    breaks(NOTHING_DISCARDED, Sabotage::NoFence, put_during_a_move(Budget::ONE_EDIT));
}

#[test]
fn without_double_writes_a_put_after_the_copy_is_lost() {
    breaks(NOTHING_DISCARDED, Sabotage::NoDoubleWrites, put_during_a_move(Budget::ONE_EDIT));
}

#[test]
fn without_the_wait_for_subscribers_a_filter_rules_out_a_new_key() {
    breaks(NOTHING_MISSED, Sabotage::NoWaitForSubscribers, put_under_subscribers(Budget::NONE));
}

#[test]
fn without_the_wait_after_a_restart_an_earlier_lease_rules_out_a_new_key() {
    let budget = Budget { restarts: 1, ..Budget::NONE };
    breaks(NOTHING_MISSED, Sabotage::NoWaitAfterRestart, put_under_subscribers(budget));
}

#[test]
fn a_target_whose_filter_comes_last_is_read_without_one() {
    breaks(ORDERED, Sabotage::TargetFiltersLast, filtered_move());
}

#[test]
fn a_source_whose_filter_comes_first_is_read_without_one() {
    breaks(ORDERED, Sabotage::SourceFiltersFirst, filtered_move());
}

#[test]
fn a_copy_that_skips_the_filters_hides_its_key() {
    let scope = Scope::new(ExplicitRange, &["a", "b"], Budget::TWO_EDITS);
    let scope = scope.without_key().asking(&[], &[Put(0)]).with_subscribers(1);
    breaks(NOTHING_MISSED, Sabotage::CopiesSkipFilters, scope);
}

#[test]
fn without_outbidding_a_slow_clock_loses_a_put() {
    let scope = Scope::new(KeyRange, &["a"], Budget::NONE).asking(&[Put(0)], &[]);
    breaks(NOTHING_DISCARDED, Sabotage::NoOutbidding, scope);
}

#[test]
fn a_rollback_that_releases_its_sources_discards_the_last_copy() {
    let scope = Scope::new(KeyRange, &["a", "b"], Budget::TWO_EDITS);
    breaks(NOTHING_DISCARDED, Sabotage::RollbackReleasesSources, scope);
}

#[test]
fn a_duty_that_is_repeated_after_a_restart_hides_a_put() {
    let budget = Budget { restarts: 1, ..Budget::ONE_EDIT };
    breaks(NOTHING_MISSED, Sabotage::DutyRepeated, put_during_a_move(budget));
}

fn delete_after_a_failed_put(waits: u8) -> Scope {
    let budget = Budget { failures: 1, waits, ..Budget::NONE };
    Scope::new(ExplicitRange, &["ab"], budget).without_key().asking(&[Put(0), Delete], &[])
}

#[test]
fn without_the_intent_a_delete_misses_what_a_failed_put_left() {
    breaks(NOTHING_MISSED, Sabotage::NoIntent, delete_after_a_failed_put(0));
}

#[test]
fn without_the_survey_a_delete_takes_one_holder_for_all() {
    breaks(NOTHING_MISSED, Sabotage::NoSurvey, delete_after_a_failed_put(0));
}

#[test]
fn a_purge_that_asks_no_other_holder_removes_the_way_to_a_failed_put() {
    breaks(NOTHING_MISSED, Sabotage::PurgeUnasked, delete_after_a_failed_put(1));
}

#[test]
fn without_the_check_the_loser_of_a_race_returns_once_the_winner_is_purged() {
    let scope = Scope::new(ExplicitRange, &["a|b"], Budget { waits: 1, ..Budget::NONE });
    let scope = scope.without_key().asking(&[Put(0)], &[Expiring(1)]);
    breaks(NOTHING_MISSED, Sabotage::NoCheck, scope);
}

#[test]
fn a_grace_that_ignores_the_version_lets_a_tombstone_from_the_future_hide_a_put() {
    let budget = Budget { waits: 1, jumps: 2, ..Budget::NONE };
    let scope = Scope::new(ExplicitRange, &["ab|a"], budget).with_skews(&[Ahead(Clock::Router(0))]);
    breaks(
        NOTHING_MISSED,
        Sabotage::GraceIgnoresVersion,
        scope.asking(&[Put(0), Delete, Put(1)], &[]),
    );
}

#[test]
fn without_a_second_clock_a_node_that_is_ahead_buries_a_live_key() {
    let scope = Scope::new(KeyRange, &["a"], Budget { jumps: 1, ..Budget::NONE });
    let scope = scope.with_skews(&[Ahead(Clock::Node(0))]).asking(&[Expiring(0)], &[]);
    breaks(NOTHING_DISCARDED, Sabotage::OneClock, scope);
}

#[test]
fn an_intent_that_is_not_verified_goes_with_the_old_tombstone_that_stood_in_for_it() {
    let budget = Budget { failures: 1, waits: 1, ..Budget::NONE };
    let scope = Scope::new(ExplicitRange, &["ab"], budget).asking(&[Delete, Put(0), Delete], &[]);
    breaks(NOTHING_MISSED, Sabotage::IntentUnverified, scope);
}

#[test]
fn a_purge_beside_a_higher_tombstone_lets_that_hide_a_put() {
    let budget = Budget { failures: 1, waits: 1, jumps: 2, ..Budget::NONE };
    let scope = Scope::new(ExplicitRange, &["ab|a"], budget).with_skews(&[Ahead(Clock::Router(0))]);
    let scope = scope.without_key().asking(&[Expiring(0), Delete, Put(1)], &[]);
    breaks(NOTHING_MISSED, Sabotage::PurgeIgnoresTombstones, scope);
}

#[test]
fn without_the_watermark_an_older_copy_serves_a_stale_value() {
    let budget = Budget { backups: 1, swaps: 1, ..Budget::NONE };
    let scope = Scope::new(KeyRange, &["a"], budget).asking(&[Put(0)], &[]);
    breaks(NOTHING_MISSED, Sabotage::NoWatermark, scope);
}

#[test]
fn striking_the_last_copy_for_a_missed_disk_hides_its_key() {
    let scope = Scope::new(KeyRange, &["a"], Budget { swaps: 1, ..Budget::NONE });
    breaks(NOTHING_MISSED, Sabotage::StrikesLastCopy, scope);
}

#[test]
fn without_the_merge_restored_replicas_differ() {
    let budget = Budget { backups: 1, swaps: 1, recoveries: 1, ..Budget::NONE };
    breaks(EQUAL, Sabotage::NoMerge, Scope::new(KeyRange, &["ab"], budget).swapping_together());
}

#[test]
fn a_strike_within_the_lease_lets_a_lost_store_s_filter_rule_out_a_new_key() {
    let scope = Scope::new(ExplicitRange, &["ab"], Budget { losses: 1, ..Budget::NONE });
    let scope = scope.without_key().asking(&[], &[Put(0)]).with_subscribers(1);
    breaks(NOTHING_MISSED, Sabotage::StrikesWithinLease, scope);
}

#[test]
fn a_write_ahead_of_a_strike_is_missing_from_a_store_that_a_new_map_adopts() {
    let scope = Scope::new(KeyRange, &["ab"], Budget { swaps: 2, recreations: 1, ..Budget::NONE });
    let scope = Scope { never_swaps: Some(1), ..scope.asking(&[Put(0)], &[]) };
    breaks(NOTHING_MISSED, Sabotage::WritesAheadOfStrike, scope);
}

#[test]
fn without_adoption_a_map_that_is_made_again_never_serves_its_data() {
    let scope = Scope::new(KeyRange, &["a"], Budget { recreations: 1, ..Budget::NONE });
    breaks(SETTLES, Sabotage::NoAdoption, scope);
}

#[test]
fn adopting_before_every_node_has_stopped_leaves_one_serving_old_values() {
    let scope = Scope::new(KeyRange, &["a", "b"], Budget { recreations: 1, ..Budget::TWO_EDITS });
    breaks(NOTHING_MISSED, Sabotage::AdoptsFirstClaim, scope.asking(&[Put(0)], &[]));
}
