//! What the node's ShardMember says: the engine's report, and beside it how the calls are going.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::sync::watch;

use super::hooks;
use crate::engine::{
    protocol::agent::{Call, Hook},
    status::{Progress, Report},
};

/// A service may word each answer anew, and every change is a write to etcd.
const QUIET: Duration = Duration::from_secs(2);

pub(super) struct Voice<'a> {
    report: &'a watch::Sender<Report>,
    spoke_at: Option<Instant>,
    /// The call that the message is about.
    failing: Option<Arc<Call>>,
    /// The map's sequence, and each copy under it.
    sequence: u64,
    copies: HashMap<Arc<Call>, hooks::Progress>,
}

impl<'a> Voice<'a> {
    pub(super) fn new(report: &'a watch::Sender<Report>) -> Self {
        Self { report, spoke_at: None, failing: None, sequence: 0, copies: HashMap::new() }
    }

    pub(super) fn start_over(&mut self, sequence: u64) {
        (self.sequence, self.spoke_at) = (sequence, None);
        self.copies.clear();
    }

    pub(super) fn report(&mut self, new: Report) {
        self.failing = None;
        self.report.send_modify(|old| {
            *old = Report { address: old.address.take(), progress: self.progress(), ..new };
        });
    }

    /// Says what holds the node up.
    pub(super) fn complain(&mut self, message: String) {
        self.say(message, false);
    }

    /// While a freeze or an activation fails, ranges are out of service, so the map is Degraded.
    pub(super) fn note_failure(&mut self, call: &Arc<Call>, cause: &str) {
        if self.say(format!("its {} hook {cause}", call.hook), call.hook.is_urgent()) {
            self.failing = Some(call.clone());
        }
    }

    pub(super) fn note_answer(&mut self, call: &Arc<Call>, progress: Option<hooks::Progress>) {
        if self.failing.take_if(|failing| failing == call).is_some() {
            self.report.send_modify(|report| (report.message, report.failure) = (None, None));
        }
        if let Some(progress) = progress.filter(|_| call.hook == Hook::Copy) {
            self.copies.insert(call.clone(), progress);
            if self.may_speak() {
                self.report.send_modify(|report| report.progress = self.progress());
            }
        }
    }

    fn progress(&self) -> Option<Progress> {
        let sum = |bytes: fn(&hooks::Progress) -> u64| {
            // A ShardMember holds 64-bit signed integers, whatever a service says.
            self.copies.values().map(bytes).fold(0, u64::saturating_add).min(i64::MAX as u64)
        };
        let (done, total) = (sum(|it| it.bytes_done), sum(|it| it.bytes_total.max(it.bytes_done)));
        (!self.copies.is_empty()).then(|| Progress::new(self.sequence, done, total))
    }

    fn say(&mut self, message: String, is_failure: bool) -> bool {
        let said = self.report.borrow().message.clone();
        let is_due = said.as_ref() != Some(&message) && self.may_speak();
        if is_due {
            tracing::warn!(cause = ?message, "held up");
            let failure = is_failure.then(|| message.clone());
            self.report.send_modify(|it| (it.message, it.failure) = (Some(message), failure));
        }
        is_due
    }

    fn may_speak(&mut self) -> bool {
        let may = self.spoke_at.is_none_or(|at| at.elapsed() >= QUIET);
        if may {
            self.spoke_at = Some(Instant::now());
        }
        may
    }
}
