//! Each rule of replication that is taken away breaks a promise.

use shardmap::engine::spec::Placement::{ExplicitRange, KeyRange};

use super::scopes::ONE_ACCUSATION;
use crate::{
    promises::{AT_MOST_ONCE, CONVERGENT, NOTHING_MISSED, SETTLES},
    sabotages::breaks,
    scope::{
        Budget,
        Request::{Delete, Put},
        Sabotage, Scope,
    },
};

const TWO_ACCUSATIONS: Budget = Budget { accusations: 2, ..Budget::NONE };

fn put(layouts: &[&'static str], budget: Budget) -> Scope {
    Scope::new(KeyRange, layouts, budget).asking(&[Put(0)], &[])
}

/// One of them is retried, or given up, as the primary dies.
fn two_puts(layout: &'static str) -> Scope {
    let scope = Scope::new(KeyRange, &[layout], Budget { failures: 1, ..ONE_ACCUSATION });
    scope.asking(&[Put(0)], &[Put(0)]).accusing(&[0])
}

fn put_under_a_subscriber() -> Scope {
    let scope = Scope::new(ExplicitRange, &["ab+1"], ONE_ACCUSATION);
    scope.without_key().asking(&[], &[Put(0)]).with_subscribers(1)
}

#[test]
fn without_leases_a_node_that_was_left_out_answers_a_stale_router() {
    breaks(NOTHING_MISSED, Sabotage::NoPeerLeases, put(&["ab+1"], ONE_ACCUSATION));
}

#[test]
fn so_it_does_if_a_write_does_not_wait_for_its_lease_to_end() {
    breaks(NOTHING_MISSED, Sabotage::WritesWithinPeerLease, put(&["ab+1"], ONE_ACCUSATION));
}

#[test]
fn a_restart_that_forgets_a_lease_cuts_it_short() {
    breaks(
        NOTHING_MISSED,
        Sabotage::ForgetsPeerLeases,
        put(&["ab+1"], Budget { restarts: 1, ..ONE_ACCUSATION }),
    );
}

#[test]
fn a_node_that_needs_no_lease_from_a_returning_one_is_left_out_by_it() {
    breaks(NOTHING_MISSED, Sabotage::NoLeaseFromReturning, put(&["ab+1"], TWO_ACCUSATIONS));
}

#[test]
fn so_is_one_that_has_not_heard_of_the_return() {
    breaks(
        NOTHING_MISSED,
        Sabotage::DoesNotWaitToBeHeard,
        put(&["abc+2"], TWO_ACCUSATIONS).accusing(&[2, 1]),
    );
}

#[test]
fn a_node_that_has_not_heard_of_a_lower_min_in_sync_counts_on_no_lease() {
    breaks(
        NOTHING_MISSED,
        Sabotage::DoesNotWaitToBeHeard,
        put(&["ab+2", "ab+1"], Budget { edits: 1, ..ONE_ACCUSATION }),
    );
}

#[test]
fn a_filter_lease_that_outlasts_its_nodes_own_rules_out_a_new_key() {
    breaks(NOTHING_MISSED, Sabotage::FilterLeaseUncapped, put_under_a_subscriber());
}

#[test]
fn so_does_one_whose_node_hands_its_own_back_too_soon() {
    breaks(NOTHING_MISSED, Sabotage::HandsBackAtOnce, put_under_a_subscriber());
}

#[test]
fn a_node_that_admits_a_later_sequence_takes_a_write_within_a_lease() {
    breaks(NOTHING_MISSED, Sabotage::LaterSequenceIsSafe, put(&["ab+1"], ONE_ACCUSATION));
}

#[test]
fn a_deposed_primary_that_can_commit_passes_a_returning_node_by() {
    breaks(NOTHING_MISSED, Sabotage::DeposedPrimaryCommits, put(&["abc+2"], ONE_ACCUSATION));
}

#[test]
fn catching_up_erases_a_write_that_its_primary_has_yet_to_store() {
    breaks(NOTHING_MISSED, Sabotage::PrimaryStoresLast, put(&["ab+1"], ONE_ACCUSATION));
}

#[test]
fn a_primary_that_never_outbids_loses_to_its_predecessors_failed_write() {
    breaks(NOTHING_MISSED, Sabotage::PrimaryNeverOutbids, two_puts("abc+2"));
}

#[test]
fn a_retry_that_runs_afresh_is_applied_twice() {
    breaks(AT_MOST_ONCE, Sabotage::RetryRunsAfresh, two_puts("ab+1"));
}

#[test]
fn without_the_repair_a_failover_leaves_the_other_two_different() {
    breaks(CONVERGENT, Sabotage::NoRepair, put(&["abc+2"], ONE_ACCUSATION));
}

#[test]
fn a_returning_node_that_gets_no_new_writes_is_admitted_without_one() {
    breaks(NOTHING_MISSED, Sabotage::NoWritesToReturning, put(&["ab+1"], ONE_ACCUSATION));
}

#[test]
fn so_is_one_that_does_not_catch_up() {
    breaks(NOTHING_MISSED, Sabotage::NoCatchUp, put(&["ab+1"], ONE_ACCUSATION));
}

#[test]
fn catching_up_by_a_merge_brings_a_deleted_key_back() {
    breaks(
        NOTHING_MISSED,
        Sabotage::CatchUpMerges,
        Scope::new(KeyRange, &["ab+1"], Budget { waits: 1, ..ONE_ACCUSATION })
            .asking(&[Delete], &[]),
    );
}

#[test]
fn a_copy_from_a_stale_holder_lacks_a_write() {
    breaks(
        NOTHING_MISSED,
        Sabotage::CopiesFromStale,
        put(&["ab+1", "bc+1"], Budget { edits: 1, ..ONE_ACCUSATION }).accusing(&[0]),
    );
}

#[test]
fn leaving_out_the_last_holder_in_sync_needs_a_person() {
    breaks(SETTLES, Sabotage::SparesAnyNode, put(&["a|ab+1"], ONE_ACCUSATION));
}

#[test]
fn turning_replication_off_too_soon_serves_a_stale_copy() {
    breaks(
        NOTHING_MISSED,
        Sabotage::TurnsOffAtOnce,
        put(&["ab+1", "ab"], Budget { edits: 1, ..ONE_ACCUSATION }),
    );
}

#[test]
fn so_does_going_on_by_itself_when_the_last_copy_in_sync_is_lost() {
    breaks(
        NOTHING_MISSED,
        Sabotage::ServesStaleCopy,
        put(&["ab+1"], Budget { losses: 1, ..ONE_ACCUSATION }).accusing(&[1]),
    );
}

#[test]
fn so_does_an_adoption_that_forgets_who_was_out_of_sync() {
    breaks(
        NOTHING_MISSED,
        Sabotage::AdoptsAsInSync,
        put(&["ab+1"], Budget { recreations: 1, ..ONE_ACCUSATION }),
    );
}
