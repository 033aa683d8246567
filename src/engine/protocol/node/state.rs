//! What a node keeps with its data, and what it makes of a status in the light of that.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::engine::{
    arrangement::Arrangement,
    spec::Placement,
    status::{Calendar, Held, HeldHandover, Side, Status, Step, is_false, is_zero},
};

/// The highest version of the [`State`] that this release reads. It writes the lowest that an
/// earlier release can go on from.
pub const STATE_FORMAT_VERSION: u32 = 4;

/// The latest status that a node has acted on. It is stored as JSON, before the node acts.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct State {
    /// The version of this format.
    pub format_version: u32,
    /// The node's name.
    pub node: String,
    /// The UID of the map.
    #[serde(rename = "shardMapUID")]
    pub uid: String,
    /// How its records got their positions.
    pub placement: Placement,
    /// The map's status.
    pub status: Status,
    /// Whether its duty is done.
    pub finished: bool,
    /// The id that the node reports, where that is not the one that its store gives.
    #[serde(rename = "storeID", default, skip_serializing_if = "Option::is_none")]
    pub store_id: Option<String>,
    /// Rises each time that the node starts to serve, or stops.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub epoch: u64,
    /// Whether the node saved this as it stopped, after its last write.
    #[serde(default, skip_serializing_if = "is_false")]
    pub stopped: bool,
}

/// How a node stands to a status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Standing {
    /// It is the one that the node acts on already.
    Current,
    /// The node must store it and act on it.
    Behind,
    /// The map expects another store. The node serves nothing and reports only its store's id.
    WrongStore,
    /// The status does not describe the node's data. The node serves nothing, deletes nothing and
    /// reports what it holds.
    Estranged,
    /// Another node is estranged. This one stops and reports too, so that the map can adopt.
    Witness,
}

impl Standing {
    /// How `node`, with this store and state, stands to the status of the map with this UID.
    pub fn of(
        node: &str,
        store_id: &str,
        state: Option<&State>,
        uid: &str,
        status: &Status,
    ) -> Self {
        let recorded = status.store_id(node);
        let struck = status.node(node).and_then(|node| node.lost_store_id.as_deref());
        if struck == Some(store_id) {
            Self::WrongStore
        } else if state.is_some_and(|state| state.contradicts(store_id, uid, status)) {
            Self::Estranged
        } else if status.adopting {
            Self::Witness
        } else if recorded.is_some_and(|recorded| recorded != store_id) {
            Self::WrongStore
        } else if state.is_some_and(|own| own.uid == uid && own.status.sequence == status.sequence)
        {
            Self::Current
        } else {
            Self::Behind
        }
    }
}

impl State {
    /// The state of `node` as it starts to act on a status.
    pub fn new(node: &str, uid: &str, placement: Placement, status: &Status) -> Self {
        // Of a calendar, a node needs to know only that there is one.
        let calendar = status.calendar.as_ref().map(|_| Calendar::default());
        Self {
            format_version: status.lowest_format(),
            node: node.to_owned(),
            uid: uid.to_owned(),
            placement,
            status: Status {
                conditions: Vec::new(),
                summary: Vec::new(),
                calendar,
                ..status.clone()
            },
            finished: false,
            store_id: None,
            epoch: 0,
            stopped: false,
        }
    }

    /// What the node reports while it is [`Standing::Estranged`] or a [`Standing::Witness`].
    pub fn held(&self) -> Held {
        let status = &self.status;
        let digest = match &status.migration {
            Some(migration) if migration.reads == Side::New => &migration.target_digest,
            _ => &status.digest,
        };
        let (read, mut readers) = (status.arrangement(), self.possible_readers());
        if status.is_exclusive() && status.step() == Some(Step::DoubleWritesEnabled) {
            // A target may have begun to copy, and must be told to drop that.
            readers.extend(status.holders());
        }
        let store = |node: String| Some((node.clone(), status.store_id(&node)?.to_owned()));
        let handover = status.migration.as_ref().filter(|it| {
            status.is_exclusive() && (it.step.has_two_copies() || it.step == Step::TargetsReleased)
        });
        let handover = handover.and_then(|it| {
            Some(HeldHandover { step: it.step, other: it.source.clone().or(it.target.clone())? })
        });
        let is_spelt_out =
            read.digest() != *digest || status.calendar.is_some() || status.is_exclusive();
        Held {
            handover,
            placement: Some(self.placement),
            reported_sequence: status.reported_sequence,
            stores: readers.into_iter().filter_map(store).collect(),
            recovery: status.recovery.clone(),
            min_in_sync: status.replication.map(|replication| replication.min_in_sync),
            out_of_sync: status.out_of_sync.clone(),
            patch: (!status.is_exclusive()).then(|| read.patch()),
            layout: is_spelt_out.then_some(read),
            ..Held::new(&self.uid, status.sequence, digest)
        }
    }

    /// Whether both ask the same work of the node, since only other nodes have left or returned.
    pub(super) fn has_duty_of(&self, other: &Self) -> bool {
        let duty = |state: &Self| {
            let replication = state.status.replication?;
            let is_in_sync = !state.status.is_out_of_sync(&state.node);
            is_in_sync.then(|| (state.uid.clone(), replication.duty_sequence))
        };
        duty(self).is_some() && duty(self) == duty(other)
    }

    /// Whether a node that acted on `status` could hide or delete what this state describes.
    ///
    /// Say that a node has stored sequence 12 of the map, at which it holds shard `a`:
    ///
    /// | It then reads | Contradicts | Because |
    /// |---|---|---|
    /// | Sequence 13 | no | The map has moved on. |
    /// | Sequence 9 | yes | etcd was restored, and at 9 `a` may be on a node that has released it. |
    /// | Sequence 12, with another layout | yes | The same, and the controller has counted up again. |
    /// | A map with another UID | yes | The map was made again, and knows nothing of `a`. |
    /// | A map that has adopted this store at 12 | no | It has taken `a` over. |
    fn contradicts(&self, store_id: &str, uid: &str, status: &Status) -> bool {
        let own = &self.status;
        if status.adopted.as_ref().is_some_and(|adopted| adopted.covers(store_id, own.sequence)) {
            false
        } else if self.uid != uid {
            let readers = self.possible_readers();
            // A map that starts from nothing must hear of the data even if other nodes hold it,
            // or it would answer "not found" for every key.
            let unheard_of = !readers.is_empty() && !status.has_stores();
            unheard_of
                || readers.contains(&self.node)
                || status.store_id(&self.node) == Some(store_id)
        } else if status.sequence == own.sequence {
            // A controller that runs on from a backup may give a used sequence a new meaning.
            meaning(status) != meaning(own)
        } else {
            status.sequence < own.sequence
        }
    }

    /// The nodes that may be serving reads, or a recovery, while any node is at this status.
    fn possible_readers(&self) -> BTreeSet<String> {
        let status = &self.status;
        // An Exclusive handover does not wait for every node, so any may be two steps ahead.
        let is_both = |step: Step| {
            step.both_sides_are_whole() || status.is_exclusive() && step.has_two_copies()
        };
        let mut readers: BTreeSet<String> = if status.step().is_some_and(is_both) {
            status.holders().into_iter().collect()
        } else {
            status.arrangement().nodes().into_iter().map(str::to_owned).collect()
        };
        readers.extend(status.recovery.iter().flat_map(|it| &it.displaced).cloned());
        readers
    }
}

fn meaning(status: &Status) -> impl PartialEq + use<> {
    let arrangements = <[Arrangement; 2]>::from(status.arrangements());
    let min_in_sync = status.replication.map(|replication| replication.min_in_sync);
    let out_of_sync: Vec<_> =
        status.out_of_sync.iter().map(|it| (it.node.clone(), it.returning_sequence)).collect();
    (status.step(), arrangements.map(|arrangement| arrangement.digest()), min_in_sync, out_of_sync)
}
