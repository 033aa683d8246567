//! The one way in which a node deletes a range: after a node that keeps it has answered for it.
//!
//! The status alone is not enough. The holder that it names may have died with its disk.

use std::{collections::BTreeSet, sync::Arc};

use super::{Item, Outcome, Reconciler, Task};
use crate::engine::{
    Span, SpanSet,
    layout::Name,
    protocol::{View, node::Keepers},
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Release {
    view: Arc<View>,
    positions: SpanSet,
    /// The positions that may still have a record which nobody has answered for, the lowest last.
    unchecked: Vec<Span>,
    answered: BTreeSet<Name>,
    is_finding: bool,
}

/// The item that clears `positions`.
pub(super) fn of(view: &Arc<View>, positions: SpanSet) -> Item {
    let (view, answered) = (view.clone(), BTreeSet::new());
    let unchecked = positions.spans().iter().rev().copied().collect();
    Item::Release(Box::new(Release { view, positions, unchecked, answered, is_finding: false }))
}

impl Reconciler {
    pub(super) fn continue_release(&mut self, mut release: Release, outcome: &Outcome) {
        if let Outcome::Answered(keeper) = outcome {
            release.answered.insert(keeper.clone());
        }
        if std::mem::take(&mut release.is_finding)
            && let Some(searched) = release.unchecked.pop()
            && let &Outcome::Found(Some(position)) = outcome
        {
            let (last, keepers) = release.view.keepers(&self.node, position);
            release
                .unchecked
                .extend((last < searched.end).then(|| Span::new(last + 1, searched.end)));
            match keepers {
                // The status that ends the recovery brings a new agenda.
                Keepers::Recovering => return self.agenda.clear(),
                Keepers::AnyOf(holders)
                    if !holders.iter().any(|it| release.answered.contains(it)) =>
                {
                    let ask = Task::AskKeeper { view: release.view.clone(), position, holders };
                    return self.do_next([ask.into(), Item::Release(Box::new(release))]);
                }
                Keepers::AnyOf(_) | Keepers::Nobody => {}
            }
        }
        match release.unchecked.last() {
            Some(&span) => {
                let release = Box::new(Release { is_finding: true, ..release });
                self.do_next([Task::FindRecord(span.into()).into(), Item::Release(release)]);
            }
            None => self.do_next([Task::Clear(release.positions).into()]),
        }
    }
}
