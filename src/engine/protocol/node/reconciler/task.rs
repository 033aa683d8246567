//! What a [`Reconciler`](super::Reconciler) asks of the code that drives it.

use std::sync::Arc;

use crate::engine::{
    Span, SpanSet,
    layout::{Holders, Name},
    protocol::{
        View,
        node::{Admission, State},
    },
    status::Report,
};

/// One piece of I/O. Try it until it works, unless it says otherwise, and answer [`Outcome::Done`]
/// unless it names another outcome.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Task {
    /// Give the latest map to [`handle_map`](super::Reconciler::handle_map). It has no outcome.
    ReadMap,
    /// Tell people.
    Log(&'static str),

    /// Find the store's first record at these positions: [`Outcome::Found`].
    FindRecord(SpanSet),
    /// List the stores that lie beside the node's own: [`Outcome::UnusedStores`].
    ListUnusedStores,
    /// Ask the store how many changes it has had: [`Outcome::Changes`].
    CountChanges,
    /// Make another name's records this node's.
    TakeOver,
    /// Store this durably.
    Save(State),
    /// The same, but only one try: a store without room must still serve reads.
    TrySave(State),
    /// Let a few seconds pass.
    Pause,

    /// Have the node's ShardMember say this. Its address, progress, failure, suspects and answer to
    /// a roll call are left to the driver.
    Report(Report),
    /// Wait until the API server has the watermark of the last report.
    FlushReport,

    /// Wait for the requests under way, and then serve on these terms, or not at all.
    Admit(Option<Admission>),
    /// Change the node's [`Publisher`](crate::engine::protocol::node::Publisher).
    Filters(FilterTask),
    /// Wait while [`Waiter::Report`](crate::engine::protocol::node::Waiter::Report) is held.
    AwaitSubscribers,
    /// Tell the node's peers that it has no more use for their leases. One try is enough.
    HandBackLeases,
    /// Wait until [`Leases`](crate::engine::protocol::replication::Leases) lets writes leave out
    /// the nodes that are out of sync.
    AwaitPeerLeases,
    /// Collect dead records, rebuild stale filters and repair replicas, beside later tasks and until
    /// the next map.
    StartUpkeep(Arc<View>),

    /// Wait until one of `holders` answers for `position`: [`Outcome::Answered`].
    AskKeeper {
        /// What to ask under.
        view: Arc<View>,
        /// A position that the node is about to clear.
        position: i64,
        /// The other nodes that hold it.
        holders: Holders,
    },
    /// Delete every record at these positions.
    Clear(SpanSet),
    /// Copy each range from any one of the nodes beside it.
    Copy(Arc<View>, Vec<(Span, Holders)>),
    /// If the store is full, delete from each range the keys that are gone on the node beside it.
    MakeRoom(Arc<View>, Vec<(Span, Holders)>),
    /// Make each range equal to what the node beside it has.
    CatchUp(Arc<View>, Vec<(Span, Holders)>),
}

/// A change to a node's filters or their leases.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum FilterTask {
    /// Hold writes and reports for one lease.
    WaitOutEarlierLeases,
    /// Wait until no router's lease ends later than the node's own right to answer.
    OutlastLeases,
    /// Tell subscribers this sequence.
    Announce(u64),
    /// Build a filter over each of these that has none.
    Build {
        /// The positions of each.
        wanted: Vec<SpanSet>,
        /// Whether routers are doing without them meanwhile.
        is_urgent: bool,
    },
    /// Drop every other filter.
    KeepOnly(Vec<SpanSet>),
    /// Drop them all, and end every subscription.
    Close,
}

/// How a [`Task`] has ended.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    /// It has worked.
    Done,
    /// Its only try has not.
    Failed,
    /// The position of the first record, if there is one.
    Found(Option<i64>),
    /// The owners of the unused stores, and the state of the only one.
    UnusedStores(Vec<String>, Option<Box<State>>),
    /// The store's count of its changes, if it keeps one.
    Changes(Option<u64>),
    /// This holder has answered.
    Answered(Name),
}
