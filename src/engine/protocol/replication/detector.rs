//! Which nodes a node probes, and which of them it reports as silent or failing.
//!
//! Time is counted in ticks, so a node that was frozen itself accuses nobody when it wakes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use itertools::Itertools;

use crate::engine::{layout::Name, protocol::View, status::Suspects};

/// How often to call [`Detector::handle_tick`].
pub const PROBE_INTERVAL: Duration = Duration::from_millis(250);

/// The ticks after which a node is silent, if writes are waiting for that.
const PATIENCE: u32 = 5;
/// The same without replication, where it is only for people. Probes are rarer there too.
const PATIENCE_UNREPLICATED: u32 = 12;
const TICKS_PER_PROBE_UNREPLICATED: u32 = 4;
/// Added for each sign that it is this node which is cut off, so that the others speak first.
const SELF_DOUBT: u32 = 2;
/// The next nodes by name that it watches too, so that one with no peer is not overlooked.
const NEIGHBOURS: usize = 2;
const LISTED_SUSPECTS: usize = 100;
const CAUSE_BYTES: usize = 160;

/// What a probe has shown, if not that all is well.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Trouble {
    /// No answer, or one from a node that does not serve. It may pass.
    Silent(String),
    /// The node says that it is failing.
    Failing(String),
}

/// One node's opinion of the others.
#[derive(Debug, Default)]
pub struct Detector {
    node: String,
    view: Option<Arc<View>>,
    /// With replication, the nodes that it shares positions with. They probe it in turn.
    peers: BTreeSet<Name>,
    watched: BTreeMap<Name, Watched>,
    ticks: u32,
    /// The ticks since a router last sent anything.
    unasked: u32,
}

#[derive(Debug, Default)]
struct Watched {
    /// The ticks since it last answered, and since it last probed.
    unanswered: u32,
    unheard: u32,
    trouble: Option<Trouble>,
    /// It stays the same while the node is suspect, as each change is a write to the API server.
    accusation: Option<String>,
}

impl Detector {
    /// For the node of this name.
    pub fn new(node: &str) -> Self {
        Self { node: node.to_owned(), ..Self::default() }
    }

    /// The node serves under this view from now on, or not at all.
    pub fn handle_view(&mut self, view: Option<Arc<View>>) {
        self.view = view.filter(|view| view.fence(&self.node).is_some());
        let replicated = self.view.as_ref().filter(|view| view.is_replicated());
        let peers = replicated.map(|view| view.peers(&self.node)).unwrap_or_default();
        for (_, new) in self.watched.iter_mut().filter(|(node, _)| !self.peers.contains(*node)) {
            new.unheard = 0;
        }
        self.peers = peers;
        self.choose_watched();
    }

    /// Returns whether it is time to probe the [`watched`](Self::watched) nodes.
    pub fn handle_tick(&mut self, has_heard_a_router: bool) -> bool {
        let is_replicated = self.view.as_ref().is_some_and(|view| view.is_replicated());
        self.ticks = self.ticks.wrapping_add(1);
        self.unasked = if has_heard_a_router { 0 } else { self.unasked.saturating_add(1) };
        for watched in self.watched.values_mut() {
            watched.unanswered = watched.unanswered.saturating_add(1);
            watched.unheard = watched.unheard.saturating_add(1);
        }
        let patience = if is_replicated { self.patience() } else { PATIENCE_UNREPLICATED };
        for (node, watched) in &mut self.watched {
            watched.judge(patience, self.peers.contains(node));
        }
        self.choose_watched();
        is_replicated || self.ticks.is_multiple_of(TICKS_PER_PROBE_UNREPLICATED)
    }

    /// Takes the outcome of a probe of `node`.
    pub fn handle_answer(&mut self, node: &str, trouble: Option<Trouble>) {
        let Some(watched) = self.watched.get_mut(node) else { return };
        if !matches!(trouble, Some(Trouble::Silent(_))) {
            watched.unanswered = 0;
        }
        watched.trouble = trouble;
    }

    /// `node` has sent a probe.
    pub fn handle_probe(&mut self, node: &str) {
        self.watched.get_mut(node).into_iter().for_each(|watched| watched.unheard = 0);
    }

    /// The nodes to probe.
    pub fn watched(&self) -> impl Iterator<Item = &Name> {
        self.watched.keys()
    }

    /// Whether `node` has long been silent, so that no write to it should be begun.
    pub fn is_silent(&self, node: &str) -> bool {
        self.watched.get(node).is_some_and(|it| it.accusation.is_some() && it.unanswered > PATIENCE)
    }

    /// What the node reports. Those that writes still wait for come first.
    pub fn suspects(&self) -> Option<Suspects> {
        let view = self.view.as_ref()?;
        let accused = (self.watched.iter())
            .filter_map(|(node, watched)| Some((node.to_string(), watched.accusation.clone()?)));
        let nodes: BTreeMap<_, _> = accused
            .sorted_by_key(|(node, _)| view.is_left_out(node))
            .take(LISTED_SUSPECTS)
            .collect();
        (!nodes.is_empty()).then(|| Suspects::new(view.sequence(), nodes))
    }

    fn patience(&self) -> u32 {
        if self.watched.values().any(|watched| watched.unanswered < PATIENCE) {
            return PATIENCE;
        }
        let signs = u32::from(self.watched.len() > 1) + u32::from(self.unasked >= PATIENCE);
        PATIENCE + signs * SELF_DOUBT
    }

    /// The peers, and the next nodes by name up to the second that answers.
    fn choose_watched(&mut self) {
        let mut wanted = self.peers.clone();
        let all = self.view.iter().flat_map(|view| view.nodes());
        let (after, before): (Vec<_>, Vec<_>) =
            all.filter(|&node| node != self.node).partition(|&node| node > &*self.node);
        let mut answering = 0;
        for node in after.into_iter().chain(before) {
            wanted.insert(node.into());
            answering +=
                usize::from(self.watched.get(node).is_none_or(|it| it.accusation.is_none()));
            if answering == NEIGHBOURS {
                break;
            }
        }
        self.watched.retain(|node, _| wanted.contains(node));
        for node in wanted {
            self.watched.entry(node).or_default();
        }
    }
}

impl Watched {
    /// A peer that answers but sends no probes cannot reach this node. Its own word would only
    /// get this one left out, so this one speaks up too, a little later.
    fn judge(&mut self, patience: u32, is_peer: bool) {
        let patience = if self.accusation.is_some() { PATIENCE } else { patience };
        let cause = match &self.trouble {
            Some(Trouble::Failing(cause)) => Some(&**cause),
            Some(Trouble::Silent(cause)) if self.unanswered > patience => Some(&**cause),
            None if self.unanswered > patience => Some("it does not answer"),
            _ if is_peer && self.unheard > patience + SELF_DOUBT => Some("it sends no probes"),
            _ => None,
        };
        let cause = cause.map(|cause| cause[..cause.floor_char_boundary(CAUSE_BYTES)].to_owned());
        self.accusation = cause.map(|cause| self.accusation.take().unwrap_or(cause));
    }
}
