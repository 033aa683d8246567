//! Where the holders in sync may differ, because a write has reached only some of them.
//!
//! Such a write was never acknowledged, so either outcome is right, but all must have the same.

use std::sync::Arc;

use crate::engine::{
    Span, SpanSet,
    layout::{Holders, Name},
    protocol::View,
    status::{Side, Step},
};

/// Beyond this, it doubts everything in between too.
const MAX_SPANS: usize = 10_000;

/// The positions whose replicas one node has yet to compare and mend.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Doubts {
    /// Absent while the node does not serve.
    view: Option<Arc<View>>,
    positions: SpanSet,
}

impl Doubts {
    /// `node` serves under this view from now on, or not at all.
    pub fn handle_view(&mut self, node: &str, view: Option<Arc<View>>) {
        let last = std::mem::replace(&mut self.view, view.clone());
        // A node that is out of sync is made equal, and the others have taken its doubts over.
        let Some(view) = view.filter(|view| view.is_replicated() && view.is_in_sync(node)) else {
            self.positions = SpanSet::default();
            return;
        };
        let held = |view: &View, is_holder: &dyn Fn(&str) -> bool| {
            let [old, new] =
                [&*view.old, view.new_side()].map(|it| it.layout.held_by_any(is_holder));
            old.union(&new)
        };
        let own = || held(&view, &|holder| holder == node);
        let news = match last.filter(|last| last.is_replicated()) {
            // What a node was forwarding, and what it doubted, are gone with it.
            Some(last) => {
                let serves =
                    |view: &View, it: &str| view.is_in_sync(it) && view.fence(it).is_some();
                let gone: Vec<_> =
                    last.nodes().filter(|it| serves(&last, it) && !serves(&view, it)).collect();
                if gone.is_empty() {
                    return;
                }
                held(&last, &|holder| gone.contains(&holder)).intersection(&own())
            }
            // So it is with this node's last process. And without replication, no write is mended.
            None => own(),
        };
        self.positions = self.positions.union(&news);
    }

    /// Writes to these positions may not have reached every holder, or a comparison was cut short.
    pub fn handle_unfinished(&mut self, positions: impl IntoIterator<Item = Span>) {
        self.positions = self.positions.union(&positions.into_iter().collect());
        if let all @ [first, .., last] = self.positions.spans()
            && all.len() > MAX_SPANS
        {
            self.positions = Span::new(first.start, last.end).into();
        }
    }

    /// Whether there is nothing to compare, now or later.
    pub fn is_empty(&self) -> bool {
        self.positions.is_empty()
    }

    /// Takes out what to compare: ranges, each with its replicas. Hand back what is not done.
    pub fn take(&mut self) -> Vec<(Span, Holders)> {
        let is_due = |view: &&Arc<View>| view.recovery.is_none() && !self.positions.is_empty();
        let Some(view) = self.view.as_ref().filter(is_due) else { return Vec::new() };
        let later = self.positions.intersection(&unsettled(view));
        let now = self.positions.difference(&later);
        self.positions = later;
        view.replicas(&now)
    }
}

/// The positions that get writes on a node which cannot be compared yet: it is returning, or is a
/// target that lacks the rest. Nor can a position be mended while only one layout has it.
fn unsettled(view: &View) -> SpanSet {
    let is_returning = |node: &Name| !view.is_in_sync(node) && !view.is_left_out(node);
    let writes_both = view.step.map(Step::writes) == Some(Side::Both);
    let sides = view.old.layout.zip(&view.new_side().layout).filter(|&(_, old, new)| {
        let is_moving = writes_both && old != new && !(view.is_copied && old.and(new).is_some());
        is_moving || old.into_iter().chain(new).flatten().any(is_returning)
    });
    sides.map(|(span, ..)| span).collect()
}
