//! Asks nodes for the time, so that a router whose own clock is wrong still gives exact TTLs.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use rand::seq::IteratorRandom;
use tokio::time::{Instant, sleep, timeout};

use super::{Pool, RoutingTable};
use crate::{api::clock::Clock, retry::Backoff, wire::proto::Request};

const NODES_ASKED: usize = 5;
const DEADLINE: Duration = Duration::from_secs(2);
const TICK: Duration = Duration::from_secs(1);
const REFRESH: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub(in crate::router) struct Timekeeper {
    pub(in crate::router) clock: Arc<Clock>,
    pub(in crate::router) table: Arc<RoutingTable>,
    pub(in crate::router) pool: Arc<Pool>,
}

impl Timekeeper {
    /// Gives the nodes a moment to settle a doubt, before the first key gets too long a life from it.
    pub(in crate::router) async fn settle(&self) {
        let mut backoff = Backoff::new(Duration::from_millis(50), Duration::from_millis(200));
        let asking = async {
            while self.is_in_doubt() && !self.ask().await {
                backoff.wait().await;
            }
        };
        let _ = timeout(DEADLINE, asking).await;
    }

    /// Keeps the readings of the API server's clock and of the nodes' fresh.
    pub(in crate::router) async fn run(self, client: kube::Client) {
        tokio::select! {
            never = self.clock.keep(&client) => match never {},
            () = self.keep_asking() => {}
        }
    }

    /// Asks now and then even while all is well, so that a jump of the router's clock costs nothing.
    async fn keep_asking(&self) {
        let mut heard: Option<Instant> = None;
        loop {
            sleep(TICK).await;
            let is_due = self.is_in_doubt() || heard.is_none_or(|at| at.elapsed() > REFRESH);
            if is_due && self.ask().await {
                heard = Some(Instant::now());
            }
        }
    }

    fn is_in_doubt(&self) -> bool {
        let now = self.clock.now();
        now.earliest != now.latest
    }

    /// Returns whether any of the nodes agrees with the API server, or else with the router.
    async fn ask(&self) -> bool {
        let (view, deadline) = (&self.table.view(), Instant::now() + DEADLINE);
        let nodes = view.nodes().sample(&mut rand::rng(), NODES_ASKED);
        let times = nodes.into_iter().map(|node| async move {
            let reply = self.pool.call(view, node, Request::default(), deadline).await.ok()?;
            Some((reply.clock?, Instant::now().into_std()))
        });
        self.clock.hear(join_all(times).await.into_iter().flatten())
    }
}
