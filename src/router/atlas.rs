//! The router's view of the map and its links to the nodes, from the API server or from refusals.

use std::{collections::HashMap, sync::Arc, time::Duration};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};

use super::{Config, Error, link::Link};
use crate::{
    api::{
        ShardMap,
        clock::Clock,
        follow::{Followed, addresses},
    },
    engine::{
        clock::Now,
        protocol::View,
        spec::{Mode, Placement},
        status::Status,
    },
    wire::{
        proto::{CatchUp, Reply, Request},
        security::Security,
    },
};

const PROBE_INTERVAL: Duration = Duration::from_millis(500);
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

pub(super) struct Atlas {
    view: watch::Sender<Arc<View>>,
    links: ArcSwap<HashMap<String, Arc<Link>>>,
    /// Orders changes to `links`.
    relinking: Mutex<()>,
    pub(super) security: Security,
    pub(super) clock: Clock,
}

/// Who says where a node is.
enum Source {
    ApiServer,
    /// Another node, whose watch may lag. It is believed only of a link that fails, and the two
    /// addresses then take turns until one answers.
    Hearsay,
}

impl Atlas {
    pub(super) async fn first(
        followed: &mut Followed,
        config: &Config,
        clock: Clock,
    ) -> Result<Arc<Self>, Error> {
        tracing::info!(map = ?config.map, "waiting for the ShardMap");
        let seen = followed.map.wait_for(Option::is_some).await.ok().and_then(|map| map.clone());
        let map = seen.unwrap_or_default();
        if map.spec.migration.mode != Mode::Acknowledged {
            return Err(Error::Immediate);
        }
        let atlas = Arc::new(Self {
            view: watch::Sender::new(Arc::new(View::new(
                "",
                map.spec.placement,
                &Status::default(),
            ))),
            links: ArcSwap::default(),
            relinking: Mutex::default(),
            security: config.security.clone(),
            clock,
        });
        atlas.see_map(&map);
        Ok(atlas)
    }

    pub(super) async fn follow(self: Arc<Self>, mut followed: Followed) {
        followed.members.mark_changed();
        let mut probes = tokio::time::interval(PROBE_INTERVAL);
        probes.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                Ok(()) = followed.map.changed() => {
                    let map = followed.map.borrow_and_update().clone();
                    map.inspect(|map| self.see_map(map));
                }
                Ok(()) = followed.members.changed() => {
                    self.relink(addresses(&followed.members.borrow_and_update()), Source::ApiServer);
                }
                _ = probes.tick() => self.probe(),
            }
        }
    }

    pub(super) fn view(&self) -> Arc<View> {
        self.view.borrow().clone()
    }

    pub(super) fn now(&self) -> Now {
        self.clock.now()
    }

    pub(super) fn views(&self) -> watch::Receiver<Arc<View>> {
        self.view.subscribe()
    }

    pub(super) fn link(&self, node: &str) -> Result<Arc<Link>, Error> {
        let link = self.links.load().get(node).cloned();
        link.ok_or_else(|| Error::node(node, "it has reported no address"))
    }

    /// Ranks holders: those that answer come first, then those that failed longest ago.
    pub(super) fn cost(&self, node: &str) -> Option<Instant> {
        self.links.load().get(node).map_or_else(|| Some(Instant::now()), |link| link.failed_at())
    }

    /// Sends a request to `node` under `view`'s fence. Any reply but success is an error.
    pub(super) async fn call(
        self: &Arc<Self>,
        view: &View,
        node: &str,
        request: Request,
        deadline: Instant,
    ) -> Result<Reply, Error> {
        let link = self.link(node)?;
        let request = Request { fence: view.fence(node).map(Into::into), ..request };
        let (cause, is_our_fault) = match timeout_at(deadline, link.call(self, request)).await {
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

    /// Waits before another try, but no longer than `view` is the latest. False if it is too late.
    pub(super) async fn pause(&self, view: &Arc<View>, tries: u32, deadline: Instant) -> bool {
        let pause = FIRST_PAUSE.saturating_mul(1 << tries.min(16)).min(LONGEST_PAUSE);
        let end = Instant::now() + pause;
        // A try needs time of its own, or its time-out would hide the real cause.
        if end + pause >= deadline {
            return false;
        }
        let _ = timeout_at(end, self.views().wait_for(|now| !Arc::ptr_eq(now, view))).await;
        true
    }

    /// Only the API server can say that the map is another one now.
    pub(super) fn catch_up(&self, news: &CatchUp) {
        let view = self.view();
        if news.shard_map_uid == view.uid() {
            match serde_json::from_slice(&news.status) {
                Ok(status) => self.see(view.uid(), view.placement(), &status, false),
                Err(error) => tracing::warn!(%error, "cannot read the status in a refusal"),
            }
            self.relink(&news.addresses, Source::Hearsay);
        }
    }

    fn see_map(&self, map: &ShardMap) {
        let uid = map.metadata.uid.as_deref().unwrap_or_default();
        self.see(uid, map.spec.placement, map.status.as_ref().unwrap_or(&Status::default()), true);
    }

    fn see(&self, uid: &str, placement: Placement, status: &Status, may_change_map: bool) {
        let is_news = |view: &View| {
            if view.uid() == uid { view.sequence() < status.sequence } else { may_change_map }
        };
        if let Err(error) = status.check() {
            tracing::warn!(%error, "ignoring a status");
        } else if is_news(&self.view()) {
            let unfolded = Arc::new(View::new(uid, placement, status));
            self.view.send_if_modified(|view| is_news(view).then(|| *view = unfolded).is_some());
            tracing::debug!(sequence = status.sequence, "caught up");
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
                (Some(old), Source::Hearsay) => {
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

    /// Reads avoid a node that has failed, so something else must find out that it is back.
    fn probe(self: &Arc<Self>) {
        let (view, links) = (self.view(), self.links.load_full());
        let failed: Vec<_> = view.nodes().filter(|node| self.cost(node).is_some()).collect();
        for (node, link) in links.iter() {
            self.relink(link.alternative().iter().map(|other| (node, other)), Source::Hearsay);
        }
        for node in failed {
            let (atlas, view, node) = (self.clone(), view.clone(), node.to_owned());
            let deadline = Instant::now() + PROBE_INTERVAL;
            tokio::spawn(
                async move { atlas.call(&view, &node, Request::default(), deadline).await },
            );
        }
    }
}
