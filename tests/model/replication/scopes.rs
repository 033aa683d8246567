//! The scopes with replication in which no promise may break.

use std::ops::Range;

use shardmap::engine::spec::Placement::{ExplicitRange, KeyRange, Ring};

use crate::{
    landmarks::Landmark::*,
    scope::{
        Budget,
        Request::{Delete, Expiring, Get, Put},
        Scope,
    },
    scopes::{SKEWS, holds},
    search,
};

pub const ONE_ACCUSATION: Budget = Budget { accusations: 1, ..Budget::NONE };

#[test]
fn either_of_two_is_left_out_and_returns_while_a_put_races_with_a_delete() {
    let scope = Scope::new(KeyRange, &["ab+1"], Budget { failures: 1, ..ONE_ACCUSATION });
    holds(
        &[WroteWithoutOne, CaughtUp, PurgedStale, Admitted, Deduplicated],
        scope.asking(&[Put(0)], &[Delete]),
    );
}

#[test]
fn a_node_returns_after_the_tombstone_that_it_missed_was_purged() {
    let scope = Scope::new(KeyRange, &["ab+1"], Budget { waits: 1, ..ONE_ACCUSATION });
    holds(&[Purged, PurgedStale, Admitted], scope.asking(&[Delete, Put(0)], &[]));
}

#[test]
fn replication_is_turned_on_and_off_under_a_put() {
    let scope =
        Scope::new(KeyRange, &["ab", "ab+1"], Budget { edits: 2, failures: 1, ..ONE_ACCUSATION });
    holds(&[TurnedOn, TurnedOff, WroteWithoutOne, Repaired], scope.asking(&[Put(0)], &[]));
}

#[test]
fn min_in_sync_is_lowered_and_raised() {
    let scope = Scope::new(KeyRange, &["ab+2", "ab+1"], Budget { edits: 2, ..ONE_ACCUSATION });
    holds(&[WroteWithoutOne, Admitted], scope.asking(&[Put(0)], &[]));
}

#[test]
fn the_map_is_made_again_or_restored_while_a_node_is_out_of_sync() {
    for budget in
        [Budget { recreations: 1, ..ONE_ACCUSATION }, Budget { restores: 1, ..ONE_ACCUSATION }]
    {
        holds(
            &[WroteWithoutOne, Adopted, Admitted],
            Scope::new(KeyRange, &["ab+1"], budget).asking(&[Put(0)], &[]),
        );
    }
}

#[test]
fn a_filtered_put_fails_halfway_in_a_failover_and_is_deleted() {
    let scope = Scope::new(ExplicitRange, &["ab+1"], Budget { failures: 1, ..ONE_ACCUSATION })
        .without_key();
    holds(&[Surveyed, WroteWithoutOne, PurgedStale], scope.asking(&[Put(0), Delete], &[]));
}

#[test]
fn two_of_three_are_left_out() {
    let scope = Scope::new(KeyRange, &["abc+1"], Budget { accusations: 2, ..Budget::NONE });
    holds(&[WroteWithoutOne, Admitted], scope.asking(&[Put(0)], &[]).accusing(&[0, 1]));
}

#[test]
fn a_move_away_from_a_dead_node_is_reverted_at_any_step() {
    let scope = Scope::new(KeyRange, &["ab+1", "bc+1"], Budget { edits: 2, ..ONE_ACCUSATION });
    holds(&[Copied, Migrated, RolledBack], scope.accusing(&[0]));
}

#[test]
fn a_store_is_lost_and_recovered_while_a_node_is_out_of_sync() {
    let scope =
        Scope::new(KeyRange, &["ab+1"], Budget { losses: 1, recoveries: 1, ..ONE_ACCUSATION });
    holds(&[WroteWithoutOne, Struck, Recovered], scope.asking(&[Put(0)], &[]).accusing(&[1]));
}

/// Everything at once, which has too many states to visit.
fn walk_through_every_fault(seeds: Range<u64>) {
    let budget = Budget {
        edits: 3,
        accusations: 4,
        failures: 3,
        restarts: 2,
        losses: 1,
        cuts: 1,
        waits: 3,
        jumps: 2,
        recreations: 1,
        restores: 1,
        ..Budget::NONE
    };
    let by_key = Scope::new(KeyRange, &["abc+2", "ab+1", "bc+1", "cab+1", "ca"], budget)
        .asking(&[Put(0), Delete, Get], &[Expiring(0), Put(0), Get])
        .with_skews(&SKEWS);
    let by_filter = Scope::new(ExplicitRange, &["ab|bc+1", "cab+2", "ac+1", "ab|ac"], budget)
        .asking(&[Put(0), Delete, Put(1)], &[Expiring(1), Get, Put(0)])
        .with_skews(&SKEWS)
        .with_subscribers(2);
    let disks =
        Budget { edits: 2, accusations: 3, backups: 2, swaps: 3, recoveries: 2, ..Budget::NONE };
    let reached =
        &[WroteWithoutOne, CaughtUp, Admitted, Struck, Adopted, RolledBack, TurnedOff][..];
    for (scope, reached) in [
        (Scope { budget: disks, ..by_key.clone() }, &[Quarantined, Recovered, Admitted][..]),
        (by_key, reached),
        (by_filter, reached),
    ] {
        println!("{} steps", search::walk(scope, seeds.clone(), reached).unwrap());
    }
}

#[test]
fn random_walks_meet_every_fault_at_once() {
    walk_through_every_fault(0..20);
}

/// `cargo test --test model -- --ignored --nocapture`
mod large {
    use super::*;

    const WALKS: u64 = 200;

    #[test]
    #[ignore = "takes minutes"]
    fn a_node_that_supplies_filters_is_left_out() {
        let scope = Scope::new(ExplicitRange, &["ab+1"], Budget { cuts: 1, ..ONE_ACCUSATION })
            .without_key();
        holds(
            &[RuledOut, WroteWithoutOne, Admitted],
            scope.asking(&[], &[Put(0)]).with_subscribers(1),
        );
    }

    #[test]
    #[ignore = "takes minutes"]
    fn the_two_are_left_out_in_turn_and_one_restarts() {
        let scope =
            Scope::new(KeyRange, &["ab+1"], Budget { accusations: 2, restarts: 1, ..Budget::NONE });
        holds(&[WroteWithoutOne, CaughtUp, Admitted, Repaired], scope.asking(&[Put(0)], &[]));
    }

    #[test]
    #[ignore = "takes minutes"]
    fn a_primary_of_three_is_deposed_halfway_through_a_write() {
        let scope = Scope::new(KeyRange, &["abc+2"], ONE_ACCUSATION);
        holds(&[WroteWithoutOne, Repaired, Outbid], scope.asking(&[Put(0)], &[Put(0)]));
    }

    #[test]
    #[ignore = "takes minutes"]
    fn any_node_is_left_out_and_returns_at_any_step_of_a_move() {
        let scope = Scope::new(KeyRange, &["ab+1", "bc+1"], Budget { edits: 1, ..ONE_ACCUSATION });
        holds(&[Migrated, CaughtUp, Admitted], scope);
    }

    #[test]
    #[ignore = "takes minutes"]
    fn a_node_joins_a_ring_while_another_is_dead() {
        let scope = Scope::new(Ring, &["ab/2+1", "abc/2+1"], Budget { edits: 1, ..ONE_ACCUSATION });
        holds(&[Migrated, WroteWithoutOne], scope.asking(&[Put(0)], &[]).accusing(&[0]));
    }

    #[test]
    #[ignore = "takes minutes"]
    fn many_random_walks_meet_every_fault_at_once() {
        let seed: u64 = std::env::var("SEED").map_or(0, |seed| seed.parse().unwrap());
        walk_through_every_fault(seed * WALKS..(seed + 1) * WALKS);
    }
}
