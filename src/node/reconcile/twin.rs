//! Keeps a process on a copy of the store from serving while the original still does.
//!
//! Routers could not tell the two apart, so each would get writes that the other lacks.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use crate::{
    engine::{protocol::Fence, status::Report},
    node::{Error, Node},
    wire::{self, proto::InspectRequest},
};

/// An address that has gone may be silent, and delays the start by this much.
const DEADLINE: Duration = Duration::from_secs(1);
/// The other process may be about to stop.
const PATIENCE: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_millis(250);

/// Fails if the process that reported `last` still serves the store of this id. One whose very store
/// this node has just opened cannot.
pub(super) async fn rule_out(node: &Node, store_id: &str, last: &Report) -> Result<(), Error> {
    let is_elsewhere = last.address != node.report.borrow().address;
    let Some(address) = last.address.clone().filter(|_| is_elsewhere && last.store_id == store_id)
    else {
        return Ok(());
    };
    let began = Instant::now();
    while serves(node, &address, last).await {
        if began.elapsed() > PATIENCE {
            let (node, store) = (node.config.name.clone(), store_id.to_owned());
            return Err(Error::NameTaken { node, address, store });
        }
        sleep(PAUSE).await;
    }
    Ok(())
}

async fn serves(node: &Node, address: &str, report: &Report) -> bool {
    let Ok(mut client) = wire::client(&node.config.security, address) else { return false };
    let fence =
        Fence { uid: &report.shard_map_uid, sequence: u64::MAX, store_id: &report.store_id };
    let request = InspectRequest { fence: Some(fence.into()), ..InspectRequest::default() };
    matches!(timeout(DEADLINE, client.inspect(request)).await, Ok(Ok(_)))
}
