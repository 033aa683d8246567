//! A link to each node, and how they rank for reads.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    RoutingTable,
    health::{Health, Rank},
    lane::Dialer,
    link::Link,
};
use crate::{
    engine::protocol::View,
    router::{Error, metrics::Metrics},
    wire::{
        self,
        proto::{CatchUp, Failure, ProbeRequest, Reply, Request},
        security::{Channel, Security},
    },
};

const PROBE_DEADLINE: Duration = Duration::from_secs(2);

pub(in crate::router) struct Pool {
    table: Arc<RoutingTable>,
    links: ArcSwap<HashMap<String, Arc<Link>>>,
    /// Orders changes to `links`.
    relinking: Mutex<()>,
    dialer: Dialer,
    metrics: Metrics,
}

/// Who says where a node is.
enum Source {
    ApiServer,
    /// Another node, whose watch may lag. It is believed only about a link that fails, and the two
    /// addresses then take turns until one answers.
    Peer,
}

impl Pool {
    pub(in crate::router) fn new(
        table: Arc<RoutingTable>,
        security: Security,
        metrics: Metrics,
    ) -> Arc<Self> {
        Arc::new_cyclic(|pool: &Weak<Self>| {
            let pool = pool.clone();
            let on_catch_up = Arc::new(move |news: CatchUp| {
                pool.upgrade().inspect(|pool| pool.catch_up(&news));
            });
            let (links, relinking) = Default::default();
            Self { table, links, relinking, dialer: Dialer { security, on_catch_up }, metrics }
        })
    }

    pub(in crate::router) fn rank(&self, node: &str) -> Rank {
        let unknown = || Rank { failed_at: Some(Instant::now()), ..Rank::default() };
        self.links.load().get(node).map_or_else(unknown, |link| link.health.rank())
    }

    /// These many keys have waited for `node` for so long that another holder was asked.
    pub(in crate::router) fn note_hedged(&self, node: &str, keys: usize, waited: Duration) {
        self.links.load().get(node).inspect(|link| link.health.note_hedged(keys, waited));
    }

    /// Sends a request to `node` under `view`'s fence. Any reply but success is an error.
    pub(in crate::router) async fn call(
        &self,
        view: &View,
        node: &str,
        request: Request,
        deadline: Instant,
    ) -> Result<Reply, Error> {
        let reply = self.exchange(view, node, request, deadline).await;
        reply.map_err(|failure| Error::node(node, failure.message))
    }

    /// The same, with all that is known of a failure.
    pub(in crate::router) async fn exchange(
        &self,
        view: &View,
        node: &str,
        request: Request,
        deadline: Instant,
    ) -> Result<Reply, Failure> {
        let link = self.link(node).map_err(|it| Failure { untouched: true, ..it.into() })?;
        let request = Request { fence: view.fence(node).map(Into::into), ..request };
        link.call(&self.dialer, request, deadline).await
    }

    /// A client of `node` with a connection of its own, so that no lookup queues behind it.
    pub(in crate::router) fn dedicated_client(&self, node: &str) -> Result<wire::Client, Error> {
        self.dedicated_channel(node).map(wire::node_client)
    }

    pub(in crate::router) fn dedicated_channel(&self, node: &str) -> Result<Channel, Error> {
        let link = self.link(node).map_err(|cause| Error::node(node, cause))?;
        let channel = self.dialer.security.channel(&link.address);
        channel.map_err(|error| Error::node(node, error.to_string()))
    }

    pub(super) fn see_addresses<'a>(
        &self,
        addresses: impl Iterator<Item = (&'a String, &'a String)>,
    ) {
        self.relink(addresses, Source::ApiServer);
    }

    /// Reads avoid a node that has failed or is slow, so something else must find out that it is back.
    ///
    /// With replication it probes them all. That is how a router with no API server hears that a
    /// frozen primary was left out, and how a node tells that it is not the one that is cut off.
    pub(super) fn probe(self: &Arc<Self>) {
        let (view, links) = (self.table.view(), self.links.load_full());
        let is_due = |node: &&str| match view.is_replicated() {
            true => view.is_in_sync(node),
            false => self.rank(node) > Rank::default(),
        };
        let due: Vec<_> = view.nodes().filter(is_due).collect();
        for (node, link) in links.iter() {
            self.relink(link.alternative().iter().map(|other| (node, other)), Source::Peer);
            if link.was_behind() {
                self.send_status(&view, node);
            }
        }
        for node in due {
            let (pool, view, node) = (self.clone(), view.clone(), node.to_owned());
            let deadline = Instant::now() + PROBE_DEADLINE;
            tokio::spawn(
                async move { pool.call(&view, &node, Request::default(), deadline).await },
            );
        }
    }

    /// This router may be the only one to have heard of it before the API server went down.
    fn send_status(&self, view: &View, node: &str) {
        let Ok(channel) = self.dedicated_channel(node) else { return };
        let (fence, catch_up) = (view.fence(node).map(Into::into), self.table.status());
        let request = ProbeRequest { fence, catch_up, ..ProbeRequest::default() };
        tokio::spawn(async move {
            wire::within(PROBE_DEADLINE, wire::replica_client(channel).probe(request)).await
        });
    }

    fn link(&self, node: &str) -> Result<Arc<Link>, String> {
        self.links.load().get(node).cloned().ok_or_else(|| "it has reported no address".to_owned())
    }

    fn catch_up(&self, news: &CatchUp) {
        if self.table.catch_up(&news.shard_map_uid, &news.status) {
            self.relink(&news.addresses, Source::Peer);
        }
    }

    /// Links to the nodes that have no link, and to those that moved.
    fn relink<'a>(
        &self,
        addresses: impl IntoIterator<Item = (&'a String, &'a String)>,
        source: Source,
    ) {
        let _one_at_a_time = self.relinking.lock();
        let links = self.links.load_full();
        let relinked = |(node, address): (&String, &String)| {
            let link = match (links.get(node), &source) {
                (Some(old), _) if old.address == *address => return None,
                (None, _) => Link::new(
                    address,
                    None,
                    Arc::new(Health::new(node, self.metrics.of_node(node))),
                ),
                (Some(old), Source::ApiServer) => Link::new(address, None, old.health.clone()),
                (Some(old), Source::Peer) => {
                    old.health.rank().failed_at?;
                    Link::new(address, Some(&old.address), old.health.clone())
                }
            };
            Some((node.clone(), Arc::new(link)))
        };
        let news: Vec<_> = addresses.into_iter().filter_map(relinked).collect();
        if !news.is_empty() {
            self.links.store(Arc::new(HashMap::clone(&links).into_iter().chain(news).collect()));
        }
    }
}
