//! What a node has for replication: its [`Leases`], its [`Doubts`] and its [`Journal`].
//!
//! Their clock stands still. When a lease passes, all that they hold is over, and they start afresh.

use std::{
    fmt,
    sync::{Arc, LazyLock},
    time::{Duration, Instant},
};

use shardmap::engine::{
    Span,
    protocol::{
        View,
        replication::{Ask, Doubts, Journal, Leases, Link, PEER_LEASE, Proposal},
    },
    record::Version,
};

use crate::{
    controller::Map,
    memo::{Interned, Interner, Memo},
    published::{UIDS, indexes},
    scope::{NODES, POSITIONS, Sabotage},
    set::Set,
    store::{Records, Stored},
    world::System,
};

static NOW: LazyLock<Instant> = LazyLock::new(Instant::now);

pub type Peering = Interned<Peered>;

#[derive(Clone, PartialEq, Eq, Hash)]
struct Machines {
    node: usize,
    map: Option<Map>,
    leases: Leases,
    doubts: Doubts,
    hands_back: bool,
}

/// The machines, with the answers that the model needs of them most.
pub struct Peered {
    machines: Machines,
    pub holds_writes: bool,
    /// Whether it may answer for position 0, and for all of its positions.
    pub may_answer: bool,
    pub right: Option<Duration>,
    pub has_doubts: bool,
    /// Whether some of those need no later step to be settled.
    pub can_repair: bool,
    /// By position, the replicas that it would compare now.
    pub due: [Set; POSITIONS],
}

impl fmt::Debug for Peered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "right {:?}, holds writes {}, due {:?}", self.right, self.holds_writes, self.due)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Input {
    View(Option<Map>),
    HandBack,
    Timeout,
    /// Writes to these positions are unfinished.
    Doubt(Set),
    Repaired,
}

/// A proposal, the record that it follows, and the primary's sequence.
pub type Ordering = (Stored, bool, Option<Version>, Option<Stored>, u64);
/// The journal after it and, unless the outcome is unknown, the record with its link if it is new.
pub type Order = (Interned<Journal>, Option<(Stored, Option<Interned<Link>>)>);

#[derive(Default)]
pub struct Peerings {
    all: Memo<Machines, Peering>,
    starts: Memo<usize, Peering>,
    steps: Memo<(Peering, Input), Peering>,
    probes: Memo<[Peering; 2], [Peering; 2]>,
    pub journals: Interner<Journal>,
    links: Interner<Link>,
    orders: Memo<(Interned<Journal>, Ordering), Order>,
    notes: Memo<(Interned<Journal>, Interned<Link>), Interned<Journal>>,
}

impl System {
    pub fn start_peering(&self, node: usize) -> Peering {
        self.peerings.starts.get(node, |_| {
            let mut leases = Leases::new(NODES[node], *NOW);
            if self.is_sabotaged(Sabotage::ForgetsPeerLeases) {
                leases.handle_timeout(*NOW + PEER_LEASE);
            }
            self.peered(Machines {
                node,
                map: None,
                leases,
                doubts: Doubts::default(),
                hands_back: false,
            })
        })
    }

    pub fn peer(&self, peering: Peering, input: Input) -> Peering {
        self.peerings.steps.get((peering, input), |_| {
            let mut own = peering.machines.clone();
            match input {
                Input::View(map) => {
                    own.leases.handle_view(map.map(|map| self.view_for_leases(map)));
                    own.doubts
                        .handle_view(NODES[own.node], map.map(|map| Arc::new(map.view.clone())));
                    own.hands_back = self.is_sabotaged(Sabotage::HandsBackAtOnce)
                        && map.is_some_and(|map| !map.view.is_in_sync(NODES[own.node]));
                    own.map = map;
                }
                Input::HandBack => own.hands_back = true,
                Input::Timeout => own.leases.handle_timeout(*NOW + PEER_LEASE),
                Input::Doubt(at) => {
                    own.doubts.handle_unfinished(at.map(|at| Span::new(at as i64, at as i64)))
                }
                Input::Repaired => drop(own.doubts.take()),
            }
            self.peered(own)
        })
    }

    /// The first node probes the second, and gets its answer.
    pub fn probe(&self, both: [Peering; 2]) -> [Peering; 2] {
        self.peerings.probes.get(both, |_| {
            let [mut asker, mut asked] = both.map(|it| it.machines.clone());
            let (Some(map), Some(theirs)) = (asker.map, asked.map) else { return both };
            let [own, recorded] =
                [theirs, map].map(|it| it.fences[asked.node].map(|it| (it.uid, it.store_id)));
            if own.is_none() || own != recorded {
                return both;
            }
            let (ask, sequence) =
                (if asker.hands_back { Ask::HandBack } else { Ask::Lease }, map.status.sequence);
            if asked.leases.handle_probe(NODES[asker.node], sequence, ask, *NOW) {
                asker.leases.handle_grant(NODES[asked.node], sequence, *NOW);
            }
            [self.peered(asker), self.peered(asked)]
        })
    }

    pub fn order(&self, journal: Interned<Journal>, ordering: Ordering) -> Order {
        let Peerings { journals, links, orders, .. } = &self.peerings;
        orders.get((journal, ordering), |_| {
            let (record, is_retry, outbid_by, current, sequence) = ordering;
            let (mut journal, current) = (Journal::clone(&journal), current.map(|it| it.at(0)));
            let proposal = Proposal { record: record.at(0), is_retry, outbid_by };
            let ordered = journal.order(&proposal, current.as_ref(), sequence).ok();
            let ordered = ordered.map(|it| {
                (Records::of(&[it.record]).0[0].unwrap(), it.link.map(|it| links.get(it)))
            });
            (journals.get(journal), ordered)
        })
    }

    pub fn note_link(&self, journal: Interned<Journal>, link: Interned<Link>) -> Interned<Journal> {
        self.peerings.notes.get((journal, link), |_| {
            let mut journal = Journal::clone(&journal);
            journal.note(*link);
            self.peerings.journals.get(journal)
        })
    }

    fn view_for_leases(&self, map: Map) -> Arc<View> {
        let mut status = map.status.clone();
        if self.is_sabotaged(Sabotage::NoLeaseFromReturning) {
            status.out_of_sync.iter_mut().for_each(|listed| listed.returning_sequence = None);
        }
        Arc::new(View::new(UIDS[map.uid as usize], self.scope.placement, &status))
    }

    fn peered(&self, machines: Machines) -> Peering {
        self.peerings.all.get(machines, |machines| {
            let Machines { leases, doubts, .. } = machines;
            let mut later = doubts.clone();
            let ranges = later.take();
            let due = [0, 1].map(|position| {
                let holders = ranges.iter().filter(|(span, _)| span.contains(position));
                indexes(holders.flat_map(|(_, holders)| holders).map(|holder| &**holder))
            });
            Interned::new(Peered {
                holds_writes: leases.holds_writes_until(*NOW).is_some()
                    && !self.is_sabotaged(Sabotage::WritesWithinPeerLease),
                may_answer: leases.may_answer(0, *NOW),
                right: leases.right(*NOW),
                has_doubts: !doubts.is_empty(),
                can_repair: later != *doubts,
                due,
                machines: machines.clone(),
            })
        })
    }
}
