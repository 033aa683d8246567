//! Checks the requests that arrive together, and sorts them into groups that share a call to the store.

use tonic::Status;

use crate::{
    budget::Share,
    engine::{
        record::{MAX_KEY_BYTES, MAX_VALUE_BYTES},
        spec::limits::{MAX_NAME_BYTES, MAX_NODES},
    },
    node::{
        Node,
        budget::Budget,
        store::{PAGE_BYTES, SMALL_BYTES},
    },
    wire::{
        self, MAX_BATCH,
        proto::{Record, Request, Route},
    },
};

/// Lookups reserve room for each key, so a group of them stops growing here.
const KEYS_IN_GROUP: usize = 512;
/// Every node of both layouts of a migration.
const MAX_WRITERS: usize = 2 * MAX_NODES;

pub(super) struct Group {
    pub(super) kind: Kind,
    pub(super) requests: Vec<Request>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    /// Lookups that take up to this many bytes for each key.
    Lookups(usize),
    /// One lookup that takes whatever there is.
    Unlimited,
    Writes,
    /// Writes that this node is the primary of, with the same followers.
    Led,
    /// One transaction that it is the primary of.
    Transaction,
    /// One page of keys.
    Listing,
}

impl Kind {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Lookups(..=SMALL_BYTES) | Self::Unlimited => "lookup",
            Self::Lookups(_) => "value",
            Self::Writes | Self::Led => "write",
            Self::Transaction => "transaction",
            Self::Listing => "listing",
        }
    }
}

impl Group {
    /// The memory that it needs before it may start, and from which share.
    pub(super) fn cost<'a>(&self, budget: &'a Budget) -> (&'a Share, usize) {
        let keys = self.requests.iter().map(|request| request.keys.len()).sum::<usize>();
        match self.kind {
            Kind::Lookups(..=SMALL_BYTES) | Kind::Unlimited => {
                (&budget.lookups, keys * SMALL_BYTES)
            }
            // Once as it comes from the store, and once as it goes on the wire.
            Kind::Lookups(max_bytes) => (&budget.values, 2 * keys * max_bytes),
            Kind::Writes => (&budget.writes, self.requests.iter().map(wire::write_bytes).sum()),
            Kind::Led => (&budget.led, self.requests.iter().map(wire::write_bytes).sum()),
            // Room for its records and for its reply.
            Kind::Transaction => {
                let bytes = self.requests.iter().map(|it| wire::write_bytes(it) + 2 * it.room());
                (&budget.led, bytes.sum())
            }
            // A page may end with the largest value.
            Kind::Listing => (&budget.scans, PAGE_BYTES + MAX_VALUE_BYTES),
        }
    }

    /// The sizes of the values that it writes and that will expire.
    pub(super) fn expiring_sizes(&self) -> impl Iterator<Item = usize> {
        self.requests.iter().flat_map(expiring_sizes)
    }
}

pub(super) fn sort(
    node: &Node,
    arrived: Vec<Result<Request, Status>>,
) -> Result<Vec<Group>, Status> {
    let (mut groups, mut lookups, mut writes) = (Vec::new(), Vec::new(), Vec::new());
    for request in arrived {
        match check(request?)? {
            request if request.transaction.is_some() => {
                groups.push(Group { kind: Kind::Transaction, requests: vec![request] });
            }
            request if request.listing.is_some() => {
                groups.push(Group { kind: Kind::Listing, requests: vec![request] });
            }
            request if request.writes.is_empty() => lookups.push(request),
            request => writes.push(request),
        }
    }
    groups.extend(group_lookups(lookups));
    let (direct, led) = writes.into_iter().partition(|request| request.route() == Route::Direct);
    let led = group_led(led).into_iter().map(|requests| (Kind::Led, requests));
    for (kind, writes) in [(Kind::Writes, direct)].into_iter().chain(led) {
        let parts = part_writes(node, writes).into_iter().filter(|requests| !requests.is_empty());
        groups.extend(parts.map(|requests| Group { kind, requests }));
    }
    Ok(groups)
}

/// A group is answered as one, and a follower that fails must hold up no write that it has no part
/// in. A retry goes alone, since it may have to load a value.
fn group_led(writes: Vec<Request>) -> Vec<Vec<Request>> {
    let mut groups = Vec::<Vec<Request>>::new();
    for request in writes {
        let is_alike = |other: &Request| {
            (other.route, &other.writers) == (request.route, &request.writers)
                && other.route() != Route::Retry
        };
        match groups.iter_mut().find(|group| is_alike(&group[0])) {
            Some(group) => group.push(request),
            None => groups.push(vec![request]),
        }
    }
    groups
}

fn group_lookups(lookups: Vec<Request>) -> Vec<Group> {
    let mut groups = Vec::<Group>::new();
    let mut keys = 0;
    for request in lookups {
        let kind = match request.max_bytes.min(u32::MAX.into()) as usize {
            0 => Kind::Unlimited,
            max_bytes => Kind::Lookups(max_bytes.max(SMALL_BYTES)),
        };
        keys += request.keys.len();
        let is_small = kind == Kind::Lookups(SMALL_BYTES);
        match groups.last_mut() {
            Some(last) if is_small && last.kind == kind && keys <= KEYS_IN_GROUP => {
                last.requests.push(request);
            }
            _ => {
                keys = request.keys.len();
                groups.push(Group { kind, requests: vec![request] });
            }
        }
    }
    groups
}

/// Deletes go apart because a full store still takes them, and expiring values because they may have
/// to wait for the collector.
fn part_writes(node: &Node, writes: Vec<Request>) -> Vec<Vec<Request>> {
    let (mut deletes, puts): (Vec<_>, Vec<_>) = (writes.into_iter())
        .partition(|request| request.writes.iter().all(|record| record.value.is_none()));
    let (expiring, lasting) =
        puts.into_iter().partition(|request| expiring_sizes(request).next().is_some());
    let mut parts = Vec::new();
    // A full store may refuse the delete of an absent key, which must not take the others with it.
    if deletes.len() > 1 && node.collector.pressure.may_be_full() {
        parts.extend(deletes.drain(..).map(|delete| vec![delete]));
    }
    parts.extend([deletes, lasting, expiring]);
    parts
}

fn expiring_sizes(request: &Request) -> impl Iterator<Item = usize> {
    let expiring = request.writes.iter().filter(|record| record.expires_at.is_some());
    expiring.filter_map(|record| Some(record.key.len() + record.value.as_ref()?.len()))
}

fn check(request: Request) -> Result<Request, Status> {
    let Request { keys, writes, writers, route, transaction, listing, .. } = &request;
    let parts = [!keys.is_empty(), !writes.is_empty(), transaction.is_some(), listing.is_some()];
    check_records(writes)?;
    let problem = if keys.len().max(writes.len()) > MAX_BATCH {
        format!("a request has more than {MAX_BATCH} keys or writes")
    } else if !keys.is_empty() && !writes.is_empty() {
        "a request has both keys and writes".to_owned()
    } else if parts.into_iter().filter(|&is_there| is_there).count() > 1 {
        "a request has a transaction or a listing, and more".to_owned()
    } else if keys.iter().any(|key| key.len() > MAX_KEY_BYTES) {
        format!("a key is longer than {MAX_KEY_BYTES} bytes")
    } else if writers.len() > MAX_WRITERS || writers.iter().any(|it| it.len() > MAX_NAME_BYTES) {
        format!("writers has more than {MAX_WRITERS} names, or one of over {MAX_NAME_BYTES} bytes")
    } else if Route::try_from(*route).is_err() {
        format!("route {route} is not known to this release")
    } else {
        return Ok(request);
    };
    Err(Status::invalid_argument(problem))
}

pub(super) fn check_records(records: &[Record]) -> Result<(), Status> {
    let mut values = records.iter().filter_map(|record| record.value.as_ref());
    let problem = if records.iter().any(|record| record.key.len() > MAX_KEY_BYTES) {
        format!("a key is longer than {MAX_KEY_BYTES} bytes")
    } else if values.any(|value| value.len() > MAX_VALUE_BYTES) {
        format!("a value is longer than {MAX_VALUE_BYTES} bytes")
    } else {
        return Ok(());
    };
    Err(Status::invalid_argument(problem))
}
