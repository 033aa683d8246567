//! A link to each node, and which of them have failed lately.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};

use super::{
    RoutingTable,
    link::{Dialer, Link},
};
use crate::{
    engine::protocol::View,
    router::Error,
    wire::{
        self,
        proto::{CatchUp, Reply, Request},
        security::Security,
    },
};

pub(in crate::router) struct Pool {
    table: Arc<RoutingTable>,
    links: ArcSwap<HashMap<String, Arc<Link>>>,
    /// Orders changes to `links`.
    relinking: Mutex<()>,
    dialer: Dialer,
}

/// Who says where a node is.
enum Source {
    ApiServer,
    /// Another node, whose watch may lag. It is believed only about a link that fails, and the two
    /// addresses then take turns until one answers.
    Peer,
}

impl Pool {
    pub(in crate::router) fn new(table: Arc<RoutingTable>, security: Security) -> Arc<Self> {
        Arc::new_cyclic(|pool: &Weak<Self>| {
            let pool = pool.clone();
            let on_catch_up = Arc::new(move |news: &CatchUp| {
                pool.upgrade().inspect(|pool| pool.catch_up(news));
            });
            let (links, relinking) = Default::default();
            Self { table, links, relinking, dialer: Dialer { security, on_catch_up } }
        })
    }

    /// When a node last failed, unless it has answered since. As a rank, that puts the nodes that
    /// answer first, and then those that failed longest ago.
    pub(in crate::router) fn failed_at(&self, node: &str) -> Option<Instant> {
        self.links.load().get(node).map_or_else(|| Some(Instant::now()), |link| link.failed_at())
    }

    /// Sends a request to `node` under `view`'s fence. Any reply but success is an error.
    pub(in crate::router) async fn call(
        &self,
        view: &View,
        node: &str,
        request: Request,
        deadline: Instant,
    ) -> Result<Reply, Error> {
        let link = self.link(node)?;
        let request = Request { fence: view.fence(node).map(Into::into), ..request };
        let (cause, is_our_fault) =
            match timeout_at(deadline, link.call(&self.dialer, request)).await {
                Ok(Ok(Reply { failure: Some(failure), .. })) => (failure.message, failure.stale),
                Ok(Ok(reply)) => {
                    link.note_success();
                    return Ok(reply);
                }
                Ok(Err(cause)) => (cause, false),
                Err(_) => ("timed out".to_owned(), false),
            };
        if !is_our_fault {
            link.note_failure();
        }
        Err(Error::node(node, cause))
    }

    /// A client of `node` with a connection of its own, so that no lookup queues behind it.
    pub(in crate::router) fn dedicated_client(&self, node: &str) -> Result<wire::Client, Error> {
        let client = wire::client(&self.dialer.security, &self.link(node)?.address);
        client.map_err(|error| Error::node(node, error.to_string()))
    }

    pub(super) fn see_addresses<'a>(
        &self,
        addresses: impl Iterator<Item = (&'a String, &'a String)>,
    ) {
        self.relink(addresses, Source::ApiServer);
    }

    /// Reads avoid a node that has failed, so something else must find out that it is back.
    pub(super) fn probe(self: &Arc<Self>, patience: Duration) {
        let (view, links) = (self.table.view(), self.links.load_full());
        let failed: Vec<_> = view.nodes().filter(|node| self.failed_at(node).is_some()).collect();
        for (node, link) in links.iter() {
            self.relink(link.alternative().iter().map(|other| (node, other)), Source::Peer);
        }
        for node in failed {
            let (pool, view, node) = (self.clone(), view.clone(), node.to_owned());
            let deadline = Instant::now() + patience;
            tokio::spawn(
                async move { pool.call(&view, &node, Request::default(), deadline).await },
            );
        }
    }

    fn link(&self, node: &str) -> Result<Arc<Link>, Error> {
        let link = self.links.load().get(node).cloned();
        link.ok_or_else(|| Error::node(node, "it has reported no address"))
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
                (None, _) | (_, Source::ApiServer) => Link::new(address, None),
                (Some(old), Source::Peer) => {
                    old.failed_at().map(|_| Link::new(address, Some(&old.address)))?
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
