//! Asks nodes for the time, so that a router whose own clock is wrong still gives exact TTLs.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use rand::seq::IteratorRandom;
use tokio::time::{Instant, sleep, timeout};

use super::atlas::Atlas;
use crate::wire::proto::Request;

const NODES_ASKED: usize = 5;
const DEADLINE: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_millis(100);
const TICK: Duration = Duration::from_secs(1);
const REFRESH: Duration = Duration::from_secs(60);

/// Gives the nodes a moment to settle a doubt, before the first key gets too long a life from it.
pub(super) async fn settle(atlas: &Arc<Atlas>) {
    let asking = async {
        while is_in_doubt(atlas) && !ask(atlas).await {
            sleep(RETRY).await;
        }
    };
    let _ = timeout(DEADLINE, asking).await;
}

/// Keeps the readings of the API server's clock and of the nodes' fresh.
pub(super) async fn run(atlas: Arc<Atlas>, client: kube::Client) {
    tokio::select! {
        never = atlas.clock.keep(&client) => match never {},
        () = keep_asking(&atlas) => {}
    }
}

/// Asks now and then even while all is well, so that a jump of the router's clock costs nothing.
async fn keep_asking(atlas: &Arc<Atlas>) {
    let mut heard: Option<Instant> = None;
    loop {
        sleep(TICK).await;
        let is_due = is_in_doubt(atlas) || heard.is_none_or(|at| at.elapsed() > REFRESH);
        if is_due && ask(atlas).await {
            heard = Some(Instant::now());
        }
    }
}

fn is_in_doubt(atlas: &Atlas) -> bool {
    let now = atlas.now();
    now.earliest != now.latest
}

/// Returns whether any of the nodes agrees with the API server, or else with the router.
async fn ask(atlas: &Arc<Atlas>) -> bool {
    let (view, deadline) = (&atlas.view(), Instant::now() + DEADLINE);
    let nodes = view.nodes().sample(&mut rand::rng(), NODES_ASKED);
    let times = nodes.into_iter().map(|node| async move {
        let reply = atlas.call(view, node, Request::default(), deadline).await.ok()?;
        Some((reply.clock?, Instant::now().into_std()))
    });
    atlas.clock.hear(join_all(times).await.into_iter().flatten())
}
