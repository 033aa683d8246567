//! Reads the keys of lookups from the store, and makes their replies.

use std::slice;

use bytes::Bytes;

use crate::{
    api::clock::wall_clock,
    engine::record::Record,
    node::{
        Node,
        store::{Error, Slot},
    },
    wire::proto::{Found, Reply, Request, Withheld},
};

/// One reply for each request. A key whose records exceed `max_bytes` is only named.
pub(super) async fn look_up(
    node: &Node,
    requests: &[Request],
    max_bytes: usize,
) -> Result<Vec<Reply>, Error> {
    let keys: Vec<Bytes> = requests.iter().flat_map(|request| &request.keys).cloned().collect();
    node.metrics.keys_read.inc_by(keys.len() as u64);
    let mut slots = node.read(&keys, max_bytes).await?.into_iter();
    meter(node, requests, slots.as_slice());
    let replies = requests.iter().map(|request| {
        let clock = request.keys.is_empty().then(wall_clock);
        let mut reply = Reply { id: request.id, clock, ..Reply::default() };
        for (key, slot) in (0..).zip(slots.by_ref().take(request.keys.len())) {
            match slot {
                Slot::Read(records) => reply.found.extend(found(request, key, records)),
                Slot::Withheld(bytes) => reply.withheld.push(Withheld { key, bytes: bytes as u64 }),
            }
        }
        reply
    });
    Ok(replies.collect())
}

/// A withheld key counts when it is asked for again. Collectors ask each other about dead keys, which
/// is no client's load.
fn meter(node: &Node, requests: &[Request], slots: &[Slot]) {
    let keys = requests.iter().flat_map(|it| it.keys.iter().map(|key| (key, it.without_values)));
    let mut meter = node.meter();
    for ((key, without_values), slot) in keys.zip(slots) {
        let Slot::Read(records) = slot else { continue };
        let found = records.iter().find(|record| record.value.is_some());
        if found.is_some() || !without_values {
            meter.handle_read(key, found.map(|record| record.position));
        }
    }
}

/// The memory that [`complete`] needs.
pub(super) fn cost_to_complete(request: &Request, reply: &Reply) -> usize {
    let sizes = reply.withheld.iter().map(|withheld| withheld.bytes as usize);
    2 * if request.without_values { sizes.max().unwrap_or(0) } else { sizes.sum() }
}

/// Reads the keys that `reply` withholds, for a caller that cannot ask for them itself.
pub(super) async fn complete(
    node: &Node,
    request: &Request,
    reply: &mut Reply,
) -> Result<(), Error> {
    for Withheld { key, .. } in std::mem::take(&mut reply.withheld) {
        let name = &request.keys[key as usize];
        let records = node.store.get(slice::from_ref(name)).await?.pop().unwrap_or_default();
        node.meter().handle_read(name, records.first().map(|record| record.position));
        reply.found.extend(found(request, key, records));
    }
    Ok(())
}

fn found(
    request: &Request,
    key: u32,
    records: impl IntoIterator<Item = Record>,
) -> impl Iterator<Item = Found> {
    let shown = |value| if request.without_values { Bytes::new() } else { value };
    records.into_iter().map(move |record| {
        let bare = Record { key: Bytes::new(), value: record.value.map(shown), ..record };
        Found { key, record: Some(bare.into()) }
    })
}
