//! The agendas of a node that must not serve. It stops, outlasts its leases, and then says why.

use std::sync::Arc;

use super::{FilterTask, Item, Map, Reconciler, Task, release};
use crate::engine::{
    Span,
    protocol::{
        View,
        node::{
            Standing,
            custody::{Clearance, Stance},
        },
    },
    status::{Cause, Held, Quarantine},
};

const DIVERGED: &str = "its store holds data that this ShardMap's status does not describe";
const QUIESCED: &str = "it has stopped serving while the ShardMap adopts what its nodes hold";
const WRONG_STORE: &str = "its store is not the one that the ShardMap expects";

/// Why a node does not serve, as it will report it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Stopped {
    held: Option<Held>,
    quarantine: Option<Quarantine>,
    message: String,
}

/// A store that is not trusted.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Suspect {
    found: Quarantine,
    /// The view to empty the store under, unless it turns out to have a last copy.
    clear_under: Option<Arc<View>>,
}

impl Reconciler {
    /// For a store that is trusted, but that the status does not describe or has no use for.
    pub(super) fn stand_aside(&mut self, map: &Map, stance: Stance, has_records: bool) {
        let state = self.custody.state();
        let held = || state.map_or_else(|| Held::new(&map.uid, 0, ""), |state| state.held());
        let (held, message) = match stance {
            Stance::Trusted(Standing::Estranged) => (Some(held()), DIVERGED.into()),
            Stance::Trusted(Standing::Witness) => {
                (Some(Held { agrees: true, ..held() }), QUIESCED.into())
            }
            Stance::Unusable(cause) => (None, cause.to_string()),
            _ => (None, WRONG_STORE.into()),
        };
        // If the map does not adopt another map's data, a person may still want it.
        let is_other_maps = held.is_some() && state.is_some_and(|state| state.uid != map.uid);
        let found =
            is_other_maps.then(|| self.custody.quarantine(&map.uid, &map.status, has_records));
        let why = Item::ReportStopped(Box::new(Stopped { held, quarantine: found, message }));
        self.do_next(stop_serving().into_iter().chain([why]));
    }

    /// For a store that is not trusted. It stays as it is, unless others have all its positions.
    pub(super) fn quarantine(&mut self, map: &Map, has_records: bool) {
        let Map { uid, status, discards, .. } = map;
        let clearance = self.custody.clearance(uid, discards, status, has_records);
        let mut found = self.custody.quarantine(uid, status, has_records);
        found.blocks = clearance != Clearance::NotNeeded;

        let (mut agenda, mut clear_under) = (stop_serving().to_vec(), None);
        if let Clearance::Unless(last_copies) = clearance {
            agenda.push(Task::FindRecord(last_copies).into());
            clear_under = Some(map.view());
        }
        agenda.push(Item::Quarantine(Box::new(Suspect { found, clear_under })));
        self.do_next(agenda);
    }

    pub(super) fn report_quarantine(&mut self, suspect: Suspect, has_last_copy: bool) {
        let Suspect { mut found, clear_under } = suspect;
        if let Some(view) = clear_under.filter(|_| !has_last_copy) {
            found.blocks = false;
            let log = Task::Log("emptied the store, as other nodes hold its positions").into();
            let empty = release::of(&view, Span::ALL.into());
            self.do_next([empty, Item::StartAfresh, log, Task::ReadMap.into()]);
        } else if found.cause == Cause::Renamed {
            // A store that looks unused may belong to a node that is only restarting.
            let look_again = [Task::Pause, Task::ListUnusedStores].map(Item::from);
            self.do_next(look_again.into_iter().chain([Item::Offer, Task::ReadMap.into()]));
        }
        let message = format!("its store {}, so it serves nothing", found.cause.phrase());
        self.report_stopped(Stopped { held: None, quarantine: Some(found), message });
    }

    pub(super) fn report_stopped(&mut self, Stopped { held, quarantine, message }: Stopped) {
        self.report(|report| {
            (report.sequence, report.held, report.quarantine) = (0, held, quarantine);
            (report.heard_sequence, report.message) = (0, Some(message));
        });
    }
}

/// Afterwards no request is under way, and no router believes the node's filters.
fn stop_serving() -> [Item; 3] {
    [Task::Admit(None).into(), FilterTask::Close.into(), Task::AwaitSubscribers.into()]
}
