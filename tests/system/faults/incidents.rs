//! Ways in which other sharded stores have lost keys or got stuck.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use nix::sys::signal::Signal;
use shardmap::engine::spec::Placement;
use shardmap::engine::status::{Condition, Outcome, Status, Step};

use super::fault::{Fault, freeze, set_full};
use super::link::Flow;
use super::rig::{Daemon, MAP, Rig};
use super::shape::{Shape, held, node_name};
use crate::controller::relay::Relay;
use crate::harness::eventually;

/// Lets one controller after another take the map to its next sequence, and then kills it with
/// every node and router. Returns the steps that were cut short, once the map is as `wanted`.
async fn kill_all_at_each_step(rig: &mut Rig, wanted: impl Fn(&Status) -> bool) -> Vec<Step> {
    let (relay, mut steps) = (Relay::new(&rig.namespace).await, Vec::new());
    loop {
        let before = rig.status().await;
        if wanted(&before) {
            return steps;
        }
        let has_written = Arc::new(AtomicBool::new(false));
        relay.pass_only(move |request| {
            !(request.starts_with("PUT ") && has_written.swap(true, Relaxed))
        });
        let controller = relay.controller(&rig.namespace, &[]);
        let changed = async || Some(rig.status().await).filter(|status| *status != before);
        let after = eventually("a status write", changed).await;
        drop(controller);
        if after.sequence != before.sequence {
            steps.extend(after.step());
            let nodes = rig.nodes.iter_mut().map(|node| &mut node.daemon);
            let mut daemons: Vec<&mut Daemon> = nodes.chain(&mut rig.routers).collect();
            daemons.iter_mut().for_each(|daemon| daemon.kill());
            daemons.iter_mut().for_each(|daemon| daemon.revive());
            rig.clients.are_served().await;
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn everything_may_die_at_once_in_each_step_of_a_migration_and_of_a_rollback() {
    let shape = Shape::new(Placement::HashRange, 1);
    let mut rig = Rig::start(shape, &shape.rotated(0), 1).await;
    let has_ended = |outcome| {
        move |status: &Status| {
            status.step().is_none() && status.last_migration.as_ref().unwrap().outcome == outcome
        }
    };

    rig.namespace.put(MAP, &held(shape.rotated(1))).await;
    rig.namespace.status_where(MAP, |status| status.is(Step::RoutingSwitched.name())).await;
    rig.controller.kill();
    rig.namespace.put(MAP, &shape.rotated(0)).await;
    let steps = kill_all_at_each_step(&mut rig, has_ended(Outcome::RolledBack)).await;
    assert_eq!(steps, [Step::RoutingRestored, Step::TargetsReleased]);

    rig.namespace.put(MAP, &shape.rotated(2)).await;
    assert_eq!(kill_all_at_each_step(&mut rig, has_ended(Outcome::Completed)).await, Step::ALL);
    rig.controller.revive();
    rig.finish().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_frozen_router_blocks_no_move_and_wakes_to_distrust_its_filters() {
    let shape = Shape::new(Placement::ExplicitRange, 1);
    let rig = Rig::start(shape, &shape.rotated(0), 3).await;
    let router = rig.routers[0].process();
    let is_subscribed = async || router.metric("shardmap_router_filters_loaded").await == 4.0;
    eventually("its filters", async || is_subscribed().await.then_some(())).await;

    rig.routers[0].api.set(Flow::Cut);
    freeze(router).await;
    rig.namespace.put(MAP, &shape.rotated(1)).await;
    rig.namespace.ready(MAP).await;
    router.signal(Signal::SIGCONT);
    rig.clients.are_served().await;
    assert!(router.metric("shardmap_router_lapsed_leases").await > 0.0);
    rig.finish().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_target_without_room_is_named_with_its_cause_and_costs_no_source_its_data() {
    let shape = Shape::new(Placement::KeyRange, 1);
    let rig = Rig::start(shape, &shape.rotated(0), 4).await;
    let cause = set_full(&rig, 1, true).await;
    let mut spec = shape.rotated(1);
    spec["migration"]["progressDeadlineSeconds"] = 1.into();
    rig.namespace.put(MAP, &spec).await;

    let is_explained = |status: &Status| {
        let explains = |line: &String| line.contains(&node_name(1)) && line.contains(cause);
        status.is(Condition::STALLED) && status.summary.iter().any(explains)
    };
    let stalled = rig.namespace.status_where(MAP, is_explained).await;
    assert!(stalled.step().unwrap().can_roll_back());
    set_full(&rig, 1, false).await;
    rig.finish().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_dead_node_keeps_its_place_and_a_move_waits_for_it() {
    let shape = Shape::new(Placement::HashRange, 2);
    let mut rig = Rig::start(shape, &shape.rotated(0), 5).await;
    let before = rig.status().await;
    rig.nodes[2].daemon.kill();
    let mut spec = shape.rotated(1);
    spec["migration"]["progressDeadlineSeconds"] = 2.into();
    rig.namespace.put(MAP, &spec).await;

    let is_alone = |status: &Status| {
        let waiting_for = status.migration.as_ref().map(|migration| &migration.waiting_for[..]);
        status.is(Condition::STALLED) && waiting_for == Some(&[node_name(2)])
    };
    assert_eq!(rig.namespace.status_where(MAP, is_alone).await.shards, before.shards);
    rig.nodes[2].daemon.revive();
    rig.finish().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_node_takes_no_write_that_leaves_out_a_holder_until_it_has_heard_of_the_strike() {
    let shape = Shape::new(Placement::HashRange, 2);
    let mut rig = Rig::start(shape, &shape.rotated(0), 6).await;
    let lost = rig.report(1).await.unwrap().store_id;
    rig.nodes[0].daemon.api.set(Flow::Cut);
    Fault::DeclareLost.cause(&mut rig, 1).await;
    let is_refused = async || rig.clients.were_told("yet to hear").then_some(());
    eventually("a write to be refused", is_refused).await;

    rig.nodes[0].daemon.api.mend();
    Fault::DeclareLost.mend(&mut rig, 1, &lost).await;
    rig.finish().await;
}
