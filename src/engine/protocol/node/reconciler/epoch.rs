//! Starting and stopping. Each leaves a watermark in the ShardMember, by which the next start tells
//! the store from an older copy of it.

use super::{FilterTask, Item, Outcome, Reconciler, Task};

impl Reconciler {
    /// The process is stopping, and acknowledges no more writes. Any of the tasks may fail.
    ///
    /// The stop is recorded in the store and in the member. Either is enough, so it does not matter
    /// whether the store's server or the API server has stopped first.
    pub fn handle_stop(&mut self) {
        self.replace_agenda([]);
        if self.has_begun {
            self.agenda.extend([Task::CountChanges.into(), Item::ReportChanges]);
            self.agenda.extend(self.save_next_epoch(true));
            self.agenda.extend([Item::ReportLastEpoch, Task::FlushReport.into()]);
        }
    }

    /// The store has failed, and must be opened again under a new machine.
    pub fn handle_store_failure(&mut self) {
        self.replace_agenda([Task::Admit(None).into(), FilterTask::Close.into()]);
        if self.has_begun {
            self.agenda.extend([Task::CountChanges.into(), Item::ReportChanges]);
        }
    }

    /// Whether the node may show that its store is still there. The controller waits for that before
    /// it gives up the store of another holder.
    pub fn answers_roll_calls(&self) -> bool {
        self.has_begun && self.decision.as_ref().is_some_and(|decision| decision.serves())
    }

    /// The watermark of the last stop must be gone before the store takes a write. Otherwise it
    /// would vouch for a copy of the store that lacks that write.
    pub(super) fn begin_epoch(&self) -> Vec<Item> {
        if self.has_begun {
            return Vec::new();
        }
        let publish = [Item::ReportEpoch, Task::FlushReport.into(), Item::Begin];
        self.save_next_epoch(false).into_iter().chain(publish).collect()
    }

    pub(super) fn report_epoch(&mut self) {
        let watermark = Some(self.custody.watermark(None));
        self.report(|report| (report.sequence, report.watermark) = (0, watermark));
    }

    /// If the store counts as many changes at the next start, it has lost none in between.
    pub(super) fn report_changes(&mut self, outcome: &Outcome) {
        let changes = if let Outcome::Changes(changes) = outcome { *changes } else { None };
        let watermark = Some(self.custody.watermark(changes));
        self.report(|report| report.watermark = watermark);
    }

    pub(super) fn report_last_epoch(&mut self) {
        let changes = self.report.watermark.as_ref().and_then(|watermark| watermark.changes);
        self.report_changes(&Outcome::Changes(changes));
    }

    fn save_next_epoch(&self, stopped: bool) -> Option<Item> {
        self.custody.next_epoch(stopped).map(|state| Task::TrySave(state).into())
    }
}
