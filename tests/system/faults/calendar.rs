//! A calendar under traffic, with days that pass in seconds for the controller and the API server.

use std::{
    sync::atomic::{AtomicI64, Ordering::SeqCst},
    time::Duration,
};

use jiff::Timestamp;
use redis::aio::MultiplexedConnection;
use serde_json::{Value, json};

use super::skew::{Skew, reports_skew};
use crate::controller::relay::Relay;
use crate::harness::deployment::{Deployment, StoreKind, holds, ring};
use crate::harness::{Process, eventually};
use crate::traffic::{call, call_all};

const DAY: i64 = 86_400;
const KEPT: i64 = 2;
const ROLLS: i64 = 5;

#[tokio::test]
async fn rolls_under_traffic_retire_the_old_days_and_a_jump_of_the_clock_retires_none() {
    let spec = json!({
        "placement": "TimeRange",
        "partitions": {"every": "1d", "ahead": 2, "keep": KEPT},
        "ring": ring(0..3, 2),
        "replication": {},
    });
    let mut store = Deployment::start(StoreKind::Valkey, 3, &spec).await;
    let first = store.in_sync().await["shards"][0]["start"].as_i64().unwrap();
    let routers = [store.routers[0].client().await, store.routers[1].client().await];
    let (relay, skew, today) =
        (Relay::new(&store.namespace).await, Skew::new(0), AtomicI64::new(0));

    let days = async {
        for day in 1..=ROLLS {
            let ahead = first + day * DAY + DAY / 2 - Timestamp::now().as_second();
            store.controller = None;
            skew.set(ahead);
            relay.set_clock_ahead(ahead);
            today.store(day, SeqCst);
            let args = ["controller", "--watch-namespace", &store.namespace.name, &relay.flag()];
            let mut controller = store.namespace.daemon_command(&args);
            store.controller = Some(Process::spawn(controller.env("LD_PRELOAD", &skew.library)));

            let window = (first + (day - KEPT).max(0) * DAY, first + (day + 3) * DAY - 1);
            store.status_when("the roll", |it| holds(it, "Ready") && covered(it) == window).await;
        }
        today.store(-1, SeqCst);
    };
    let ((), days_of_keys) = tokio::join!(days, traffic(&routers, first, &today));

    let kept = days_of_keys.iter().map(|&day| Some(day).filter(|day| *day >= ROLLS - KEPT));
    let kept = Vec::from_iter(kept);
    assert!(kept.contains(&None) && kept.contains(&Some(ROLLS)));
    let reads = || (0..kept.len()).map(|key| format!("GET {key}"));
    assert_eq!(call_all::<Option<i64>>(&routers[0], reads()).await, kept);
    eventually("the nodes to hold only the days that are kept", async || {
        let members = store.namespace.members().list(&Default::default()).await.unwrap();
        let keys = members.into_iter().map(|member| Some(member.status?.usage?.keys as usize));
        (keys.sum::<Option<usize>>()? == 2 * kept.iter().flatten().count()).then_some(())
    })
    .await;

    let before = covered(&store.settled().await);
    skew.set(400 * DAY);
    reports_skew(store.controller.as_ref().unwrap(), true).await;
    let mut woken = spec.clone();
    woken["migration"] = json!({"progressDeadlineSeconds": 600});
    let status = store.migrate(&woken).await;
    assert_eq!(covered(&status), before);
    assert!(status["summary"].to_string().contains("retired late"), "{}", status["summary"]);
}

fn covered(status: &Value) -> (i64, i64) {
    let shards = status["shards"].as_array().unwrap();
    (shards[0]["start"].as_i64().unwrap(), shards[shards.len() - 1]["end"].as_i64().unwrap())
}

/// Writes keys 0, 1, … into today's partition through one router, and reads them and those of
/// yesterday through the other. Returns the day of each.
async fn traffic(routers: &[MultiplexedConnection; 2], first: i64, today: &AtomicI64) -> Vec<i64> {
    let mut days = Vec::new();
    while let day @ 0.. = today.load(SeqCst) {
        let key = days.len();
        let write = format!("SHARDMAP.SETAT {} {key} {day}", first + day * DAY);
        call::<()>(&routers[key % 2], &write).await.expect(&write);
        days.push(day);
        for read in [key, days.partition_point(|&it| it < day - 1)] {
            let found = call(&routers[1 - key % 2], &format!("GET {read}")).await;
            assert_eq!(found, Ok(Some(days[read])), "key {read} on day {day}");
        }
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    days
}
