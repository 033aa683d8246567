//! The order of a node's tasks, and whom it admits.

use shardmap::engine::{
    protocol::{
        Fence, Refusal, State,
        node::{
            Admission, Caller, FilterTask, Outcome, Reconciler, Rejected, Task, custody::Evidence,
        },
    },
    status::{Report, Step},
};

use super::filtered;
use crate::migration::map::{Map, pinned};

/// A node whose store has one record, at position 5.
struct Script {
    reconciler: Reconciler,
    saved: Option<State>,
    admission: Option<Admission>,
    report: Report,
}

impl Script {
    /// The node `name`, started on the store that `map` has left it.
    fn start(map: &Map, name: &str) -> Self {
        Self::on(&map.nodes[name].store_id, map.nodes[name].state.clone(), name)
    }

    fn on(store_id: &str, saved: Option<State>, name: &str) -> Self {
        let mut found = Evidence::default();
        (found.store_id, found.state) = (store_id.to_owned(), saved.clone());
        let reconciler = Reconciler::new(name, found, Report::default(), "nonce");
        let mut script = Self { reconciler, saved, admission: None, report: Report::default() };
        script.run();
        script
    }

    fn see(&mut self, map: &Map) -> String {
        self.reconciler.handle_map(&map.uid, &map.spec, &map.status);
        self.run()
    }

    /// Does every task, and returns their names.
    fn run(&mut self) -> String {
        let mut names = Vec::new();
        while let Some(task) =
            self.reconciler.poll_task().filter(|it| **it != Task::ReadMap).cloned()
        {
            let name = match &task {
                Task::Filters(task) => format!("{task:?}"),
                task => format!("{task:?}"),
            };
            names.push(name.split(['(', ' ']).next().unwrap().to_owned());
            let mut outcome = Outcome::Done;
            match task {
                Task::FindRecord(positions) => {
                    outcome = Outcome::Found(positions.contains(5).then_some(5))
                }
                Task::AskKeeper { holders, .. } => outcome = Outcome::Answered(holders[0].clone()),
                Task::CountChanges => outcome = Outcome::Changes(Some(42)),
                Task::Save(state) | Task::TrySave(state) => self.saved = Some(state),
                Task::Admit(admission) => self.admission = admission,
                Task::Report(report) => self.report = report,
                _ => {}
            }
            self.reconciler.handle_outcome(outcome);
        }
        names.join(" ")
    }

    fn is_outdated_by(&self, map: &Map) -> bool {
        self.reconciler.is_outdated_by(&map.uid, &map.spec, &map.status)
    }
}

/// A node of a move from `a` to `b`, which has acted on every step before `step`.
fn moving(name: &str, step: Step) -> (Map, Script) {
    let before = Step::ALL.into_iter().take_while(|&it| it != step).last().unwrap();
    let mut map = filtered(&["a"]);
    map.edit(pinned(&["b"])).run_to(before).report_all();
    let mut node = Script::start(&map, name);
    node.see(&map);
    assert!(!node.is_outdated_by(&map));
    map.run_to(step);
    assert!(node.is_outdated_by(&map));
    (map, node)
}

const SERVE: &str = "Admit Announce Report Build KeepOnly StartUpkeep";

#[test]
fn a_target_saves_fences_copies_and_only_then_reports() {
    let (map, mut b) = moving("b", Step::DataCopied);
    assert_eq!(b.see(&map), format!("Save {SERVE} Copy Save AwaitSubscribers Report"));
    assert_eq!((b.report.sequence, b.saved.unwrap().finished), (map.status.sequence, true));
}

#[test]
fn a_source_hears_from_the_new_holder_before_it_clears() {
    let (map, mut a) = moving("a", Step::SourcesReleased);
    let release = "FindRecord AskKeeper Clear";
    assert_eq!(a.see(&map), format!("Save {SERVE} {release} Save AwaitSubscribers Report"));
}

#[test]
fn after_a_restart_it_waits_out_leases_starts_an_epoch_and_does_not_repeat_its_duty() {
    let (map, mut a) = moving("a", Step::SourcesReleased);
    a.see(&map);
    let tasks = Script::on("a-store", a.saved, "a").see(&map);
    let epoch = "TrySave Report FlushReport";
    assert_eq!(tasks, format!("WaitOutEarlierLeases {epoch} {SERVE} AwaitSubscribers Report"));
}

#[test]
fn where_keys_tell_their_positions_it_builds_no_filter() {
    let map = Map::settled(&["a"]);
    let mut a = Script::start(&map, "a");
    a.reconciler.handle_map(&map.uid, &map.spec, &map.status);
    while !matches!(a.reconciler.poll_task().unwrap(), Task::Filters(FilterTask::Build { .. })) {
        a.reconciler.handle_outcome(Outcome::Done);
    }
    let nothing = FilterTask::Build { wanted: Vec::new(), is_urgent: true };
    assert_eq!(a.reconciler.poll_task(), Some(&Task::Filters(nothing)));
}

#[test]
fn under_a_map_that_was_made_again_it_stops_and_outlasts_its_leases_before_it_says_so() {
    let mut map = filtered(&["a"]);
    let mut a = Script::start(&map, "a");
    a.see(&map);
    assert!(a.reconciler.answers_roll_calls());
    map.recreate().reconcile();
    assert_eq!(a.see(&map), "FindRecord Admit Close AwaitSubscribers Report");
    assert!(a.admission.is_none() && a.report.held.is_some() && !a.reconciler.answers_roll_calls());
}

#[test]
fn a_store_that_the_map_does_not_know_is_left_as_it_is() {
    let map = Map::settled(&["a"]);
    let mut a = Script::on("another", None, "a");
    assert_eq!(a.see(&map), "FindRecord Admit Close AwaitSubscribers Report");
    assert!(a.report.quarantine.is_some() && a.saved.is_none());
}

#[test]
fn a_stop_is_recorded_in_the_store_and_in_the_member() {
    let map = Map::settled(&["a"]);
    let mut a = Script::start(&map, "a");
    a.reconciler.handle_stop();
    assert_eq!(a.run(), "", "a node that has not served leaves the last watermark alone");
    a.see(&map);
    a.reconciler.handle_stop();
    assert_eq!(a.run(), "CountChanges Report TrySave Report FlushReport");
    let (state, watermark) = (a.saved.unwrap(), a.report.watermark.unwrap());
    assert_eq!(
        (state.stopped, state.epoch, watermark.epoch, watermark.changes),
        (true, 2, 2, Some(42))
    );
}

#[test]
fn only_a_subscriber_may_be_behind_and_nobody_may_expect_another_store() {
    let map = Map::settled(&["a"]);
    let mut a = Script::start(&map, "a");
    a.see(&map);
    let (admission, view) = (a.admission.unwrap(), map.view());
    let verdicts = |fence| {
        [Caller::Router, Caller::Peer, Caller::Subscriber]
            .map(|it| admission.admit(it, fence).err())
    };
    let (fence, stale) = (view.fence("a").unwrap(), Some(Rejected::Refused(Refusal::Stale)));
    assert_eq!(verdicts(fence), [None; 3]);
    assert_eq!(verdicts(Fence { sequence: 1, ..fence }), [stale, stale, None]);
    assert_eq!(
        verdicts(Fence { store_id: "other", ..fence }),
        [Some(Refusal::OtherStore.into()); 3]
    );
}

#[test]
fn when_its_store_fails_it_stops_serving_before_it_counts_the_changes() {
    let map = Map::settled(&["a"]);
    let mut a = Script::start(&map, "a");
    a.see(&map);
    a.reconciler.handle_store_failure();
    assert_eq!(a.run(), "Admit Close CountChanges Report");
    assert_eq!((a.admission, a.report.watermark.unwrap().changes), (None, Some(42)));
}
