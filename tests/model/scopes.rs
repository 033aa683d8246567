//! The scopes in which no promise may break.

use std::ops::Range;

use shardmap::engine::spec::Placement::{ExplicitRange, KeyRange, Ring, TimeRange};

use crate::{
    clock::{
        Clock::{ApiServer, Node, Router},
        Skew::{self, Ahead, Behind},
    },
    landmarks::Landmark::{self, *},
    scope::{
        Budget,
        Request::{Delete, Expiring, Get, Put, Set},
        Scope,
    },
    search,
};

/// No promise breaks, although the search comes across each of `reached`.
pub fn holds(reached: &[Landmark], scope: Scope) {
    println!("{} states", search::exhaust(scope, reached).unwrap());
}

#[test]
fn a_replica_moves_while_one_router_puts_and_the_other_deletes() {
    holds(
        &[Migrated, Copied, Cleared, Fenced, Outbid, Acknowledged],
        Scope::new(KeyRange, &["ab", "bc"], Budget::ONE_EDIT).asking(&[Put(0)], &[Delete]),
    );
}

#[test]
fn a_move_is_reverted_at_any_step() {
    holds(
        &[RolledBack, Migrated, Cleared, Acknowledged],
        Scope::new(KeyRange, &["a", "b"], Budget::TWO_EDITS).asking(&[Put(0)], &[Delete]),
    );
}

#[test]
fn a_move_is_redirected_at_any_step() {
    holds(
        &[RolledBack, Migrated, Acknowledged],
        Scope::new(KeyRange, &["a", "b", "c"], Budget::TWO_EDITS).asking(&[Put(0)], &[]),
    );
}

#[test]
fn a_node_restarts_at_any_step() {
    let budget = Budget { restarts: 1, ..Budget::ONE_EDIT };
    holds(
        &[Migrated, Acknowledged],
        Scope::new(KeyRange, &["ab", "bc"], budget).asking(&[Put(0)], &[]),
    );
}

#[test]
fn a_store_is_wiped_or_lost_at_any_step() {
    holds(
        &[Struck, Migrated, Copied],
        Scope::new(KeyRange, &["ab", "bc"], Budget { losses: 1, ..Budget::ONE_EDIT }),
    );
}

#[test]
fn the_only_holder_misses_its_disk_at_any_step_and_gets_it_back() {
    holds(
        &[Quarantined, Migrated],
        Scope::new(KeyRange, &["a", "b"], Budget { swaps: 2, ..Budget::ONE_EDIT }),
    );
}

#[test]
fn replicas_miss_their_disks_in_any_order() {
    holds(
        &[Struck, Quarantined, Copied],
        Scope::new(KeyRange, &["ab"], Budget { swaps: 2, ..Budget::NONE }),
    );
}

#[test]
fn a_replica_is_restored_from_any_moment_of_a_delete() {
    let budget = Budget { backups: 1, swaps: 1, recoveries: 1, ..Budget::NONE };
    holds(
        &[Quarantined, Struck, Acknowledged],
        Scope::new(KeyRange, &["ab"], budget).asking(&[Delete], &[]),
    );
}

#[test]
fn all_replicas_are_restored_from_different_moments_and_recovered() {
    let budget = Budget { backups: 2, swaps: 1, recoveries: 1, ..Budget::NONE };
    holds(
        &[Recovered, Copied],
        Scope::new(KeyRange, &["ab"], budget).asking(&[Delete], &[]).swapping_together(),
    );
}

#[test]
fn a_store_is_restored_and_recovered_at_any_step_of_a_move() {
    let budget = Budget { backups: 1, swaps: 1, recoveries: 1, ..Budget::ONE_EDIT };
    holds(&[Recovered, Migrated], Scope::new(KeyRange, &["a", "b"], budget));
}

#[test]
fn the_map_is_made_again_at_any_step() {
    let budget = Budget { recreations: 1, ..Budget::ONE_EDIT };
    holds(
        &[Adopted, Acknowledged],
        Scope::new(KeyRange, &["ab", "bc"], budget).asking(&[Put(0)], &[]),
    );
}

#[test]
fn an_older_status_is_restored_at_any_step() {
    let budget = Budget { restores: 1, ..Budget::ONE_EDIT };
    holds(
        &[Adopted, Acknowledged],
        Scope::new(KeyRange, &["ab", "bc"], budget).asking(&[Put(0)], &[]),
    );
}

#[test]
fn a_shard_is_removed_with_and_without_leave_to_discard_it() {
    holds(
        &[Discarded, RolledBack],
        Scope::new(KeyRange, &["a|b", "!|b", "-|b"], Budget::TWO_EDITS).asking(&[Put(0)], &[]),
    );
}

#[test]
fn writes_fail_halfway_while_tombstones_are_purged() {
    let budget = Budget { failures: 1, waits: 1, ..Budget::NONE };
    holds(
        &[ArrivedLate, Purged],
        Scope::new(KeyRange, &["ab"], budget).asking(&[Delete, Put(0)], &[Put(0)]),
    );
}

#[test]
fn tombstones_are_purged_at_any_step_of_a_move_beside_them() {
    let budget = Budget { waits: 1, ..Budget::ONE_EDIT };
    holds(
        &[Purged, Migrated],
        Scope::new(ExplicitRange, &["a|b", "a|c"], budget).asking(&[Delete, Put(1)], &[]),
    );
}

/// A node that is behind only collects later.
pub const SKEWS: [Skew; 5] =
    [Ahead(Router(0)), Behind(Router(0)), Ahead(Node(0)), Ahead(ApiServer), Behind(ApiServer)];

#[test]
fn any_one_clock_jumps_while_values_expire() {
    let budget = Budget { waits: 1, jumps: 2, ..Budget::NONE };
    let scope = Scope::new(ExplicitRange, &["a"], budget).without_key().with_skews(&SKEWS);
    holds(&[Buried, Purged, Acknowledged], scope.asking(&[Expiring(0), Delete], &[Put(1)]));
}

#[test]
fn a_put_fails_halfway_while_filters_come_from_one_holder() {
    let budget = Budget { failures: 1, waits: 1, ..Budget::NONE };
    let scope = Scope::new(ExplicitRange, &["ab"], budget).without_key().with_subscribers(1);
    holds(&[RuledOut, Surveyed, ArrivedLate, Purged], scope.asking(&[Put(0), Put(1)], &[]));
}

#[test]
fn an_expiring_put_races_with_a_delete_and_a_put_at_another_position() {
    let scope = Scope::new(ExplicitRange, &["a"], Budget { waits: 1, ..Budget::NONE });
    holds(&[Buried, Purged], scope.asking(&[Delete, Put(0)], &[Expiring(1)]));
}

fn racing_positions(budget: Budget) -> Scope {
    Scope::new(ExplicitRange, &["a|b"], budget).without_key().asking(&[Put(0), Delete], &[Put(1)])
}

#[test]
fn two_subscribers_put_one_key_at_two_positions() {
    holds(&[RuledOut, Held, Acknowledged], racing_positions(Budget::NONE).with_subscribers(2));
}

#[test]
fn a_put_is_retried_while_another_names_a_different_position() {
    let budget = Budget { failures: 1, waits: 1, ..Budget::NONE };
    holds(&[ArrivedLate, Acknowledged, Purged], racing_positions(budget));
}

#[test]
fn two_subscribers_follow_filters_through_a_move() {
    let scope = Scope::new(ExplicitRange, &["a", "b"], Budget::ONE_EDIT);
    holds(
        &[RuledOut, Held, Migrated],
        scope.without_key().asking(&[Put(0)], &[]).with_subscribers(2),
    );
}

#[test]
fn leases_lapse_when_links_are_cut_and_nodes_restart() {
    let budget = Budget { cuts: 1, restarts: 1, ..Budget::NONE };
    let scope = Scope::new(ExplicitRange, &["a"], budget);
    holds(
        &[Lapsed, Held, Acknowledged],
        scope.without_key().asking(&[Put(0)], &[]).with_subscribers(2),
    );
}

#[test]
fn a_node_joins_a_ring_and_the_edit_is_reverted_at_any_step() {
    let scope = Scope::new(Ring, &["ab/1", "abc/1"], Budget::TWO_EDITS).asking(&[Put(0)], &[]);
    holds(&[Copied, Cleared, Migrated, RolledBack, Acknowledged], scope);
}

#[test]
fn anything_comes_between_any_two_tasks_of_a_node_in_a_filtered_move() {
    let scope = Scope::new(ExplicitRange, &["a", "b"], Budget::ONE_EDIT).step_by_step();
    holds(
        &[RuledOut, Held, Migrated],
        scope.without_key().asking(&[], &[Put(0)]).with_subscribers(1),
    );
}

#[test]
fn a_put_overtakes_the_scan_for_a_filter() {
    let scope = Scope::new(ExplicitRange, &["a"], Budget { rebuilds: 1, ..Budget::NONE });
    holds(&[Overtaken, RuledOut], scope.without_key().asking(&[], &[Put(0)]).with_subscribers(1));
}

#[test]
fn a_key_is_deleted_and_its_grace_ends_while_it_is_copied() {
    let scope = Scope::new(KeyRange, &["a", "b"], Budget { waits: 1, ..Budget::ONE_EDIT });
    holds(&[Copied, Purged, Migrated], scope.asking(&[Delete], &[]));
}

#[test]
fn the_clock_gives_a_new_key_its_position_while_a_put_is_retried() {
    let scope = Scope::new(TimeRange, &["a|b"], Budget { failures: 1, waits: 1, ..Budget::NONE });
    holds(&[ArrivedLate, Acknowledged], scope.without_key().asking(&[Set, Delete], &[Set]));
}

/// Everything at once, which has too many states to visit.
fn walk_through_every_fault(seeds: Range<u64>) {
    let budget = Budget {
        edits: 3,
        failures: 2,
        restarts: 1,
        losses: 1,
        cuts: 1,
        rebuilds: 1,
        waits: 3,
        jumps: 2,
        recreations: 1,
        restores: 1,
        ..Budget::NONE
    };
    let by_key = Scope::new(KeyRange, &["ab", "bc", "a|c"], budget)
        .asking(&[Put(0), Delete, Get], &[Expiring(0), Get])
        .with_skews(&SKEWS);
    let by_filter = Scope::new(ExplicitRange, &["ab|bc", "ac", "a|c"], budget)
        .asking(&[Put(0), Delete, Put(1)], &[Expiring(1), Get, Put(0)])
        .with_skews(&SKEWS)
        .with_subscribers(2);
    let disks =
        Budget { edits: 2, restarts: 1, backups: 2, swaps: 4, recoveries: 2, ..Budget::NONE };
    let with_disks = |scope: &Scope| Scope { budget: disks, ..scope.clone() };
    let (on_disks, elsewhere) =
        (&[Quarantined, Recovered][..], &[Struck, Adopted, RolledBack, Purged][..]);
    for (scope, reached) in [
        (with_disks(&by_key), on_disks),
        (with_disks(&by_filter), on_disks),
        (by_key, elsewhere),
        (by_filter, elsewhere),
    ] {
        println!("{} steps", search::walk(scope, seeds.clone(), reached).unwrap());
    }
}

#[test]
fn random_walks_meet_every_fault_at_once() {
    walk_through_every_fault(0..400);
}

/// `cargo test --test model -- --ignored --nocapture`
mod large {
    use super::*;

    const WALKS: u64 = 1500;

    #[test]
    #[ignore = "takes minutes"]
    fn a_store_is_lost_at_any_step_of_a_move_under_a_put() {
        let budget = Budget { losses: 1, ..Budget::ONE_EDIT };
        holds(
            &[Struck, Acknowledged],
            Scope::new(KeyRange, &["ab", "bc"], budget).asking(&[Put(0)], &[]),
        );
    }

    #[test]
    #[ignore = "takes minutes"]
    fn a_store_is_lost_at_any_step_of_a_move_and_its_revert() {
        holds(
            &[Struck, RolledBack],
            Scope::new(KeyRange, &["ab", "bc"], Budget { losses: 1, ..Budget::TWO_EDITS }),
        );
    }

    #[test]
    #[ignore = "takes minutes"]
    fn a_link_is_cut_and_a_node_restarts_at_any_step_of_a_filtered_move() {
        let budget = Budget { cuts: 1, restarts: 1, ..Budget::ONE_EDIT };
        let scope = Scope::new(ExplicitRange, &["a", "b"], budget);
        holds(&[Lapsed, Migrated], scope.without_key().asking(&[], &[Put(0)]).with_subscribers(1));
    }

    #[test]
    #[ignore = "takes minutes"]
    fn a_shard_moves_while_two_routers_put_one_key_at_two_positions() {
        let scope = Scope::new(ExplicitRange, &["a|b", "c|b"], Budget::ONE_EDIT);
        holds(&[Migrated, Acknowledged], scope.without_key().asking(&[Put(0)], &[Put(1)]));
    }

    #[test]
    #[ignore = "takes minutes"]
    fn a_put_fails_halfway_at_any_step_of_a_move_and_is_deleted() {
        let budget = Budget { failures: 1, ..Budget::ONE_EDIT };
        let scope = Scope::new(ExplicitRange, &["a", "ab"], budget);
        holds(&[ArrivedLate, Migrated], scope.without_key().asking(&[Put(0), Delete], &[]));
    }

    #[test]
    #[ignore = "takes minutes"]
    fn many_random_walks_meet_every_fault_at_once() {
        // Every state of a machine that a walk meets stays in memory, which limits one run.
        let seed: u64 = std::env::var("SEED").map_or(0, |seed| seed.parse().unwrap());
        walk_through_every_fault(seed * WALKS..(seed + 1) * WALKS);
    }
}
