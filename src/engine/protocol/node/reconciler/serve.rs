//! The agenda of a node whose store the status describes.

use std::{
    hash::{Hash, Hasher},
    sync::Arc,
};

use super::{FilterTask, Item, Reconciler, Task, release};
use crate::engine::{
    protocol::{
        View,
        node::{Admission, Duty, State},
    },
    status::Step,
};

/// The next view is quicker to make from it. It decides nothing, so all are equal.
#[derive(Clone, Debug, Default)]
pub(super) struct LastView(Option<Arc<View>>);

impl PartialEq for LastView {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for LastView {}

impl Hash for LastView {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

impl Reconciler {
    pub(super) fn serve(&mut self, state: &State) {
        let LastView(last) = &mut self.last_view;
        let view = View::after(last.as_deref(), &state.uid, state.placement, &state.status);
        let view = last.insert(Arc::new(view)).clone();
        let is_merging = view.is_merging(&self.node);
        let mut agenda = self.begin_epoch();

        if is_merging && view.placement().uses_filters() {
            // The process before this one may have served another store.
            agenda.push(FilterTask::WaitOutEarlierLeases.into());
        }
        let admission = Admission::new(view.clone(), state, self.custody.store_id());
        agenda.push(Task::Admit(Some(admission)).into());
        // No router may believe a node that is out of sync, even under the sequence that admits it,
        // before it has heard of every key that the node has caught up on.
        let announced = if view.is_in_sync(&self.node) { view.sequence() } else { u64::MAX };
        agenda.push(FilterTask::Announce(announced).into());
        agenda.push(Item::ReportServing);
        agenda.extend(self.settle_leases(&view));
        agenda.extend(self.match_filters(&view));
        // A recovery or a catch-up may yet copy in the old value that a tombstone is there to hide.
        if !is_merging && view.is_in_sync(&self.node) {
            agenda.push(Task::StartUpkeep(view.clone()).into());
        }
        // The map may have moved on since the duty was reported. Clearing a range again would then
        // delete the writes that it has taken since.
        if !state.finished {
            agenda.extend(self.duty(&view));
        }
        // The next step may take writes elsewhere, so no router may then believe these filters
        // under an earlier sequence.
        agenda.push(Task::AwaitSubscribers.into());
        agenda.push(Item::ReportSequence(view.sequence()));
        self.do_next(agenda);
    }

    /// With replication, ends the leases that this sequence has no room for, and then says so.
    fn settle_leases(&self, view: &View) -> Vec<Item> {
        let own_leases = match view.is_in_sync(&self.node) {
            _ if !view.is_replicated() => return Vec::new(),
            // This sequence may have cut its right to answer short, as when it has a new peer.
            true => [FilterTask::OutlastLeases.into(), Task::AwaitSubscribers.into()],
            false => [Task::AwaitSubscribers.into(), Task::HandBackLeases.into()],
        };
        let heard = [Task::AwaitPeerLeases.into(), Item::ReportHeard(view.sequence())];
        [own_leases, heard].concat()
    }

    /// New filters come before old ones go, so that a range is never without one.
    fn match_filters(&self, view: &View) -> [Item; 2] {
        let is_followed = view.placement().uses_filters();
        let wanted = if is_followed { view.filters(&self.node) } else { Vec::new() };
        // At any other step a filter is missing only because the node has just started.
        let is_urgent =
            !matches!(view.step, Some(Step::TargetFiltersUpdated | Step::SourceFiltersRebuilt));
        let build = FilterTask::Build { wanted: wanted.clone(), is_urgent };
        [build.into(), FilterTask::KeepOnly(wanted).into()]
    }

    fn duty(&self, view: &Arc<View>) -> Vec<Item> {
        let copy = |ranges| Task::Copy(view.clone(), ranges).into();
        match view.duty(&self.node) {
            Duty::Nothing => Vec::new(),
            Duty::Clear(positions) => vec![release::of(view, positions), Item::Finish],
            Duty::Copy(ranges) => vec![copy(ranges), Item::Finish],
            Duty::Recover { replace, merge } => {
                let replaced = replace.iter().map(|(span, _)| *span).collect();
                vec![release::of(view, replaced), copy([replace, merge].concat()), Item::Finish]
            }
            Duty::CatchUp { ranges, .. } if view.is_left_out(&self.node) => {
                vec![Task::MakeRoom(view.clone(), ranges).into()]
            }
            Duty::CatchUp { leftovers, ranges } => {
                let catch_up = Task::CatchUp(view.clone(), ranges).into();
                vec![release::of(view, leftovers), catch_up, Item::Finish]
            }
        }
    }

    pub(super) fn report_serving(&mut self) {
        self.report(|report| (report.held, report.quarantine, report.message) = (None, None, None));
    }

    pub(super) fn finish_duty(&mut self) {
        self.do_next(self.custody.finished().map(|state| Task::Save(state).into()));
    }
}
