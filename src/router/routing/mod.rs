//! Where requests go: the latest view of the map, and the connections to each node.

mod health;
mod lane;
mod link;
mod pool;
mod table;
pub(super) mod timekeeper;

use std::{sync::Arc, time::Duration};

use tokio::time::{MissedTickBehavior, interval};

pub(super) use self::{
    health::Rank,
    lane::Kind,
    pool::Pool,
    table::{RoutingTable, position_of},
};
use crate::api::follow::{Followed, addresses};

const PROBE_INTERVAL: Duration = Duration::from_millis(500);

/// Keeps both up to date with the API server.
pub(super) async fn follow(table: Arc<RoutingTable>, pool: Arc<Pool>, mut followed: Followed) {
    followed.members.mark_changed();
    let mut probes = interval(PROBE_INTERVAL);
    probes.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            Ok(()) = followed.map.changed() => {
                let map = followed.map.borrow_and_update().clone();
                if let Some(map) = map {
                    table.see_map(map).await;
                }
            }
            Ok(()) = followed.members.changed() => {
                pool.see_addresses(addresses(&followed.members.borrow_and_update()));
            }
            _ = probes.tick() => pool.probe(),
        }
    }
}
